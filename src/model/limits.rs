use crate::error::{ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// What one container may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub memory: Size,
    pub cpus: f64,
    pub pids: u32,
    pub shm: Size,
    /// The size of `/tmp`, and also that of `/var/tmp`.
    pub scratch: Size,
}

impl Limits {
    /// The engine's own threads count while it starts a runner.
    pub const LEAST_PIDS: u32 = 16;
    const LEAST_MEMORY: Size = Size(16 << 20);

    /// These limits, but for those that `asked` has lower.
    pub fn lowered(self, asked: RequestedLimits) -> Self {
        Self {
            memory: asked.memory.map_or(self.memory, |bytes| Size(bytes).min(self.memory)),
            cpus: asked.cpus.map_or(self.cpus, |cpus| cpus.min(self.cpus)),
            pids: asked.pids.map_or(self.pids, |pids| pids.min(self.pids)),
            ..self
        }
    }

    pub fn check(self, asked: RequestedLimits) -> Result<()> {
        fn within<T: PartialOrd + fmt::Display>(name: &str, asked: Option<T>, least: T, most: T) -> Result<()> {
            match asked {
                Some(asked) if asked > most => {
                    Err(ErrorKind::Forbidden.error(format!("limits.{name} may be at most {most}")))
                }
                Some(asked) if asked < least => {
                    Err(ErrorKind::Invalid.error(format!("limits.{name} must be at least {least}")))
                }
                _ => Ok(()),
            }
        }
        within("memory", asked.memory.map(Size), Self::LEAST_MEMORY, self.memory)?;
        within("cpus", asked.cpus, 0.01, self.cpus)?;
        within("pids", asked.pids, Self::LEAST_PIDS, self.pids)
    }
}

/// The limits that a run asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestedLimits {
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
}

/// A number of bytes, written as Docker writes it: `2g` is 2 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
        bytes
            .filter(|bytes| (1..1 << 62).contains(bytes))
            .map(Self)
            .ok_or("a size above zero, such as 512m or 2g")
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [(30, 'g'), (20, 'm'), (10, 'k')]
            .into_iter()
            .find(|(bits, _)| self.0.trailing_zeros() >= *bits)
        {
            Some((bits, unit)) => write!(formatter, "{}{unit}", self.0 >> bits),
            None => write!(formatter, "{}", self.0),
        }
    }
}
