//! What the container's control group says about its limits.

use crate::wire::Cause;
use std::{fs, path::Path};

/// The first of the named control-group files that exists: version 2's, then version 1's.
pub fn file(names: [&str; 2]) -> Option<String> {
    names.iter().find_map(|name| fs::read_to_string(Path::new("/sys/fs/cgroup").join(name)).ok())
}

fn counter(files: [&str; 2], name: &str) -> Option<u64> {
    file(files)?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// How often each limit has struck. An exit status does not prove that one did; these counters do.
pub struct LimitCounters {
    oom_kills: Option<u64>,
    refused_forks: Option<u64>,
}

impl LimitCounters {
    pub fn read() -> Self {
        Self {
            oom_kills: counter(["memory.events", "memory/memory.oom_control"], "oom_kill"),
            refused_forks: counter(["pids.events", "pids/pids.events"], "max"),
        }
    }

    /// Why a command has failed that started when these counters were read.
    pub fn cause_of_failure(&self) -> Cause {
        let now = Self::read();
        if now.oom_kills > self.oom_kills {
            Cause::OutOfMemory
        } else if now.refused_forks > self.refused_forks {
            Cause::ProcessLimit
        } else {
            Cause::Exited
        }
    }
}
