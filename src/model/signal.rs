use crate::error::{ErrorKind, Result};

/// Linux's signals on amd64 and arm64, from number 1 on.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

/// Takes a name in any letter case, with or without `SIG`. Numbers are refused, because they differ between systems.
pub fn signal_number(name: &str) -> Result<u8> {
    let name = name.trim().to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    match NAMES.iter().position(|known| *known == name) {
        Some(index) => Ok(index as u8 + 1),
        None => Err(ErrorKind::Invalid.error("invalid signal: use a name such as SIGINT, SIGTERM or SIGKILL")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_the_kernels_numbers() {
        for (name, number) in [
            ("SIGHUP", libc::SIGHUP),
            ("int", libc::SIGINT),
            (" SigTerm ", libc::SIGTERM),
            ("SIGCONT", libc::SIGCONT),
            ("SIGWINCH", libc::SIGWINCH),
            ("SIGSYS", libc::SIGSYS),
        ] {
            assert_eq!(i32::from(signal_number(name).unwrap()), number, "{name}");
        }
        for name in ["", "SIG", "9", "SIGSIGINT"] {
            assert!(signal_number(name).is_err(), "{name}");
        }
    }
}
