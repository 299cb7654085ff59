//! Fills a new instance with a live sandbox's workspace, as it is at one instant.

use crate::{
    engine::WritableFolder,
    error::{ErrorKind, Result},
    instance::Instance,
    sandbox::Sandbox,
    task::blocking,
    workspace::{
        DiskFloor, Modules, Owner, Usage, Workspace,
        fork::{self, Allowance, Uppers},
    },
};
use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};
use tokio::time::sleep;

const ATTEMPTS_WITHOUT_PAUSE: usize = 5;
/// The clock that gives files their times lags by less than this.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

pub async fn copy_workspace(source: &Sandbox, target: &Instance, floor: DiskFloor) -> Result<()> {
    let mut lease = source.activity().lease()?;
    lease.count_as_activity();
    // The disk limit is sampled, so the source may be somewhat past it.
    let limits = source.disk().limits;
    let usage = Usage {
        bytes: limits.bytes.saturating_add(limits.bytes / 4),
        files: limits.files.saturating_add(limits.files / 4),
    };
    let instance = source.instance();
    let copy = |workspace: Arc<Workspace>| {
        let source_spec = instance.spec.clone();
        let target_folders = target.spec.writable.clone();
        let owner = instance.owner;
        let ended = source.activity().ended.clone();
        target.with_workspace(move |target| {
            let mut allowance = Allowance { usage, floor };
            let must_stop = || ended.is_cancelled();
            let uppers = Uppers {
                of_modules: source_spec.overlay.as_ref().map(|overlay| &*overlay.upper),
                of_whole_folder: None,
            };
            fork::copy_tree(&workspace, target, uppers, &mut allowance, &must_stop)?;
            for (from, to) in source_spec.writable.iter().zip(&target_folders) {
                let uppers = Uppers {
                    of_modules: None,
                    of_whole_folder: (!from.is_copy).then_some(&*from.layers.upper),
                };
                let from_folder = open_writable(&workspace, from, owner)?;
                let to_folder = open_writable(target, to, owner)?;
                let copied = fork::copy_tree(&from_folder, &to_folder, uppers, &mut allowance, &must_stop);
                copied.map_err(|error| error.context(&from.path))?;
            }
            Ok(())
        })
    };
    let copy_at_one_instant = |workspace: Arc<Workspace>, is_frozen: bool| async move {
        if is_frozen {
            return copy(workspace).await;
        }
        // A copy during which nothing changed is as good as one that was made at one instant.
        for _ in 0..ATTEMPTS_WITHOUT_PAUSE {
            let started = SystemTime::now();
            sleep(FILE_CLOCK_LAG).await;
            let copied = copy(workspace.clone()).await;
            if !has_changed_since(instance, started).await? {
                return copied;
            }
        }
        Err(ErrorKind::Conflict
            .error("this engine can't pause a container, and the source's commands keep changing its files"))
    };
    instance.while_paused(copy_at_one_instant).await
}

fn open_writable(workspace: &Workspace, folder: &WritableFolder, owner: Owner) -> Result<Workspace> {
    if folder.is_copy {
        Workspace::open(&folder.layers.upper, owner, Modules::Plain)
    } else {
        workspace.image_folder(&folder.path)
    }
}

async fn has_changed_since(instance: &Instance, time: SystemTime) -> Result<bool> {
    let folders = instance.written_folders();
    blocking(move || {
        for folder in folders {
            if fork::has_changed_since(&folder, time)? {
                return Ok(true);
            }
        }
        Ok(false)
    })
    .await
}
