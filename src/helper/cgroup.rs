//! What the container's control group says about its limits.

use crate::protocol::{Cause, Status};
use std::{fs, path::Path};

/// The first of the named control-group files that exists: version 2's, then version 1's.
pub fn file(names: [&str; 2]) -> Option<String> {
    names
        .iter()
        .find_map(|name| fs::read_to_string(Path::new("/sys/fs/cgroup").join(name)).ok())
}

/// Like [`file`], but returns `None` if the control group is the host's.
pub fn own_file(names: [&str; 2]) -> Option<String> {
    if is_the_hosts() { None } else { file(names) }
}

/// A rootless engine on version 1 gives a container no control groups, and shows it those of the host. A sandbox's
/// own group always has a memory limit, and version 1 writes "no limit" as a number near the largest there is.
fn is_the_hosts() -> bool {
    let limit = fs::read_to_string("/sys/fs/cgroup/memory/memory.limit_in_bytes").unwrap_or_default();
    limit.trim().parse::<u64>().is_ok_and(|bytes| bytes >= 1 << 62)
}

fn counter(files: [&str; 2], name: &str) -> Option<u64> {
    own_file(files)?
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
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

    /// The status of a failed command that started when these counters were read.
    pub fn explain_failure(&self, code: u8) -> Status {
        let now = Self::read();
        let cause = if now.refused_forks > self.refused_forks {
            Cause::ProcessLimit
        } else {
            Cause::Exited
        };
        let oom_kills = now
            .oom_kills
            .zip(self.oom_kills)
            .map_or(0, |(now, before)| now.saturating_sub(before));
        Status {
            oom_kills: oom_kills.try_into().unwrap_or(u8::MAX),
            ..Status::new(cause, code)
        }
    }
}
