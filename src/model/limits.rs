use std::{fmt, str::FromStr};

/// What one container may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub memory: Size,
    pub cpus: f64,
    pub pids: u32,
    pub shm: Size,
}

impl Limits {
    /// The engine's own threads count while it starts a runner.
    pub const LEAST_PIDS: u32 = 16;
}

/// A number of bytes, written as Docker writes it: `2g` is 2 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
        bytes.filter(|bytes| (1..1 << 62).contains(bytes)).map(Self).ok_or("a size above zero, such as 512m or 2g")
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [(30, 'g'), (20, 'm'), (10, 'k')].into_iter().find(|(bits, _)| self.0.trailing_zeros() >= *bits) {
            Some((bits, unit)) => write!(formatter, "{}{unit}", self.0 >> bits),
            None => write!(formatter, "{}", self.0),
        }
    }
}
