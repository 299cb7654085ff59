//! Removes the scratch files that a killed render leaves in `TMPDIR`.

use crate::{
    disk::DiskAccount,
    error::Result,
    instance::Instance,
    model::{Exclusions, Exit, Outcome},
    remotion,
    workspace::{MAX_LISTED, TEMPORARY, Workspace},
};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

/// A higher exit code means that a signal ended the command.
const HIGHEST_NORMAL_EXIT_CODE: i32 = 128;

pub struct TempCleaner {
    instance: Arc<Instance>,
    disk: Arc<DiskAccount>,
    /// Whether a command has been killed since the last clean-up.
    is_needed: AtomicBool,
}

impl TempCleaner {
    pub fn new(instance: Arc<Instance>, disk: Arc<DiskAccount>) -> Arc<Self> {
        Arc::new(Self {
            instance,
            disk,
            is_needed: AtomicBool::new(false),
        })
    }

    /// Called for each command that ends, while it still holds its slot. The files are removed once
    /// no other command is running, because until then they may be in use.
    pub async fn clean_up_after(self: &Arc<Self>, result: &Result<Exit>) {
        let exited_by_itself =
            |exit: &Exit| exit.outcome == Outcome::Exited && exit.exit_code <= HIGHEST_NORMAL_EXIT_CODE;
        if !result.as_ref().is_ok_and(exited_by_itself) {
            self.is_needed.store(true, Ordering::Release);
        }
        if self.is_needed.load(Ordering::Acquire) {
            let cleaner = self.clone();
            // A failure costs only disk space, and must not change the command's result.
            let _ = self
                .instance
                .with_workspace(move |workspace| cleaner.remove_scratch_files(workspace))
                .await;
        }
    }

    fn remove_scratch_files(&self, workspace: &Arc<Workspace>) -> Result<()> {
        let entries = workspace.list(&TEMPORARY.parse()?, MAX_LISTED, &Exclusions::default());
        // This is checked after the listing, so that a command that starts later has no files in it.
        let is_only_command = self.instance.runners.running_commands() == 1;
        if is_only_command && self.is_needed.swap(false, Ordering::AcqRel) {
            for entry in entries?.iter().filter(|entry| remotion::is_scratch_file(&entry.name)) {
                workspace.remove(&entry.path.parse()?)?;
            }
            self.disk.note_files_changed();
        }
        Ok(())
    }
}
