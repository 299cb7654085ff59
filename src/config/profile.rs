//! `SANDBOX_PROFILE`: a named set of defaults, which any other setting overrides.

use crate::{error::Result, vars::Vars};

pub struct Profile {
    /// The values of variables that are not set.
    pub defaults: &'static [(&'static str, &'static str)],
    /// Commands that are allowed beside the usual ones and `SANDBOX_EXEC_ALLOW`.
    pub commands: &'static [&'static str],
}

const NONE: Profile = Profile {
    defaults: &[],
    commands: &[],
};

/// How the Go service that this daemon replaces behaves today.
const REELBOLT: Profile = Profile {
    defaults: &[
        ("SANDBOX_BIND", "0.0.0.0"),
        ("SANDBOX_EXEC_MAX_TIMEOUT", "6h"),
        ("SANDBOX_TTL", "168h"),
        ("SANDBOX_RETAIN", "168h"),
        ("SANDBOX_STATUS_IS_ACTIVITY", "true"),
        ("SANDBOX_ON_RESTART", "adopt"),
    ],
    commands: &["node */check-layout.mjs"],
};

pub fn read(vars: &Vars) -> Result<&'static Profile> {
    vars.choice("SANDBOX_PROFILE", &[("none", &NONE), ("reelbolt", &REELBOLT)])
}
