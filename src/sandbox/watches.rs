//! One sandbox's watched folders. `helper/watch.rs` watches each inside the container.

use super::container_files::{ContainerFiles, Operation, garbled};
use crate::{
    activity::Activity,
    error::{Error, ErrorKind, Result},
    model::{Change, ChangeKind, ContainerPath},
    protocol::MAX_WATCHED_CHANGES,
    task::lock,
    workspace::refusal,
};
use rustix::io::Errno;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

/// Each counts as one of the sandbox's commands too.
const MAX_WATCHES: usize = 16;
const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_BYTES_OF_PATHS: usize = 16 << 20;

pub struct Watches {
    pub container: ContainerFiles,
    pub workdir: ContainerPath,
    pub activity: Arc<Activity>,
    pub by_id: Mutex<HashMap<String, Arc<Watch>>>,
}

pub struct Watch {
    exchange: tokio::sync::Mutex<Exchange>,
    removed: CancellationToken,
}

/// What has been read of an answer stays here, so that a caller who hangs up loses nothing for the next.
struct Exchange {
    helper: Operation,
    awaits_answer: bool,
    changes: Vec<Change>,
    bytes_of_paths: usize,
}

impl Watches {
    /// Gives the watch's id, once every later change will be noticed.
    pub async fn add(&self, path: &str, is_recursive: bool) -> Result<String> {
        let mut lease = self.activity.lease()?;
        let verb = if is_recursive { "watch-tree" } else { "watch" };
        let mut exchange = Exchange {
            helper: self
                .container
                .start(&[verb, self.workdir.join(path)?.as_str()], explain)?,
            awaits_answer: true,
            changes: Vec::new(),
            bytes_of_paths: 0,
        };
        exchange.ask(Duration::ZERO).await?;
        lease.count_as_activity();
        let mut by_id = lock(&self.by_id);
        if by_id.len() == MAX_WATCHES {
            by_id.retain(|_, watch| {
                !watch
                    .exchange
                    .try_lock()
                    .is_ok_and(|exchange| exchange.helper.has_ended())
            });
        }
        if by_id.len() == MAX_WATCHES {
            return Err(ErrorKind::Busy.error(format!("this sandbox already has {MAX_WATCHES} watches")));
        }
        let id = Uuid::new_v4().to_string();
        let watch = Watch {
            exchange: exchange.into(),
            removed: CancellationToken::new(),
        };
        by_id.insert(id.clone(), Arc::new(watch));
        Ok(id)
    }

    /// Gives the changes since the last call. A watch that has failed is removed.
    pub async fn take_changes(&self, id: &str, wait: Duration) -> Result<Vec<Change>> {
        self.activity.check_not_paused()?;
        let watch = lock(&self.by_id).get(id).cloned().ok_or_else(not_found)?;
        let ask = async { watch.exchange.lock().await.ask(wait.min(MAX_WAIT)).await };
        let changes = watch.removed.run_until_cancelled(ask).await.ok_or_else(not_found)?;
        changes.inspect_err(|_| drop(self.remove(id)))
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        lock(&self.by_id).remove(id).ok_or_else(not_found)?.removed.cancel();
        Ok(())
    }
}

impl Exchange {
    /// It is cancel-safe.
    async fn ask(&mut self, wait: Duration) -> Result<Vec<Change>> {
        if !self.awaits_answer {
            // If the helper has ended, its result says why.
            let _ = self.helper.send_line(wait.as_millis()).await;
            self.awaits_answer = true;
        }
        loop {
            let field = self.helper.next_field().await?.ok_or_else(garbled)?;
            let Some((letter, path)) = field.split_at_checked(1) else {
                self.awaits_answer = false;
                self.bytes_of_paths = 0;
                return Ok(std::mem::take(&mut self.changes));
            };
            self.bytes_of_paths += path.len();
            if self.changes.len() == MAX_WATCHED_CHANGES || self.bytes_of_paths > MAX_BYTES_OF_PATHS {
                return Err(explain(Errno::OVERFLOW));
            }
            let kind = match letter {
                "c" => ChangeKind::Created,
                "w" => ChangeKind::Written,
                "a" => ChangeKind::Attributes,
                "m" => ChangeKind::Moved,
                "d" => ChangeKind::Deleted,
                _ => return Err(garbled()),
            };
            self.changes.push(Change {
                kind,
                path: path.into(),
            });
        }
    }
}

fn explain(errno: Errno) -> Error {
    match errno {
        Errno::NOTDIR => ErrorKind::Invalid.error("only a folder can be watched"),
        Errno::OVERFLOW => {
            ErrorKind::Conflict.error("the watch has ended, since too many changes were waiting: ask more often")
        }
        Errno::NOSPC | Errno::MFILE => ErrorKind::TooLarge.error(
            "the watch has ended at 10,000 folders, or at the host's limits in fs.inotify: watch a smaller tree",
        ),
        errno => refusal(errno),
    }
}

fn not_found() -> Error {
    ErrorKind::NotFound.error("watch not found")
}
