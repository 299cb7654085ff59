//! One sandbox's watched folders. `helper/watch.rs` watches each inside the container.

use super::container_files::{ContainerFiles, Operation, garbled};
use crate::{
    activity::Activity,
    error::{Doing, Error, ErrorKind, Result},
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
    helper: tokio::sync::Mutex<Operation>,
    removed: CancellationToken,
}

impl Watches {
    /// Gives the watch's id, once every later change will be noticed.
    pub async fn add(&self, path: &str, is_recursive: bool) -> Result<String> {
        let mut lease = self.activity.lease()?;
        let verb = if is_recursive { "watch-tree" } else { "watch" };
        let mut helper = self
            .container
            .start(&[verb, self.workdir.join(path)?.as_str()], explain)?;
        read_changes(&mut helper).await?;
        lease.count_as_activity();
        let mut by_id = lock(&self.by_id);
        if by_id.len() == MAX_WATCHES {
            return Err(ErrorKind::Busy.error(format!("this sandbox already has {MAX_WATCHES} watches")));
        }
        let id = Uuid::new_v4().to_string();
        let watch = Watch {
            helper: helper.into(),
            removed: CancellationToken::new(),
        };
        by_id.insert(id.clone(), Arc::new(watch));
        Ok(id)
    }

    /// Gives the changes since the last call. A watch that has failed is removed.
    pub async fn take_changes(&self, id: &str, wait: Duration) -> Result<Vec<Change>> {
        self.activity.check_not_paused()?;
        let watch = lock(&self.by_id).get(id).cloned().ok_or_else(not_found)?;
        // It gets a task of its own, so that no answer is left half read for the next caller.
        let ask = async move {
            let exchange = async {
                let mut helper = watch.helper.lock().await;
                // If the helper has ended, its result says why.
                let _ = helper.send_line(wait.min(MAX_WAIT).as_millis()).await;
                read_changes(&mut helper).await
            };
            watch
                .removed
                .run_until_cancelled(exchange)
                .await
                .ok_or_else(not_found)?
        };
        let changes = tokio::spawn(ask).await.doing("read the changes")?;
        changes.inspect_err(|_| drop(self.remove(id)))
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        lock(&self.by_id).remove(id).ok_or_else(not_found)?.removed.cancel();
        Ok(())
    }
}

async fn read_changes(helper: &mut Operation) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    let mut bytes = 0;
    loop {
        let field = helper.next_field().await?.ok_or_else(garbled)?;
        let Some((letter, path)) = field.split_at_checked(1) else {
            return Ok(changes);
        };
        bytes += path.len();
        if changes.len() == MAX_WATCHED_CHANGES || bytes > MAX_BYTES_OF_PATHS {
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
        changes.push(Change {
            kind,
            path: path.into(),
        });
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
