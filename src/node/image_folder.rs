//! Copies one folder out of an image. The engine reads it, because the sandbox's user may not be able to.

use super::{files::make_folder, job::Job};
use crate::{
    engine::Engine,
    error::{Doing, ErrorKind, Result},
    protocol::{FOLDER_IS_ABSENT, HELPER},
    task::blocking,
    workspace::{
        DiskFloor, Modules, Owner, Workspace,
        archive::{Flavor, Limit, Limits},
    },
};
use futures::TryStreamExt;
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};
use tokio_util::io::{StreamReader, SyncIoBridge};

pub(super) struct FolderCopy<'a> {
    pub engine: &'a dyn Engine,
    /// The folder's path in the image.
    pub path: &'a str,
    pub destination: PathBuf,
    pub owner: Owner,
    pub max_bytes: Limit,
    pub floor: DiskFloor,
}

impl FolderCopy<'_> {
    pub async fn run_in(self, job: &mut Job) -> Result<()> {
        // The lockdown would hide a folder that the image declares as a volume.
        job.spec.image.volumes.clear();
        job.start().await?;
        // A link on the way could make the engine mount the copy over anything.
        let problem = job.run(&[HELPER, "check-folder", self.path]).await?;
        if problem.trim() == FOLDER_IS_ABSENT {
            return make_folder(&self.destination, 0o755, Some(self.owner));
        }
        if !problem.is_empty() {
            let message = format!(
                "invalid writable: {} {:.300}",
                self.path,
                problem.trim().escape_debug().to_string()
            );
            return Err(ErrorKind::Invalid.error(message));
        }
        let staging = job.folders.private.join("folder");
        make_folder(&staging, 0o755, Some(self.owner))?;
        let staged = Workspace::open(&staging, self.owner, Modules::Plain)?;
        let limits = Limits {
            entries: Limit {
                max: self.max_bytes.max / 4096,
                ..self.max_bytes
            },
            bytes: self.max_bytes,
            floor: self.floor,
            ..Limits::NONE
        };
        let archive = self.engine.read_folder(&job.spec.name, self.path);
        let archive = SyncIoBridge::new(StreamReader::new(archive.map_err(io::Error::other)));
        // The archive's entries start with the folder's own name.
        let folder = staging.join(Path::new(self.path).file_name().unwrap_or_default());
        let destination = self.destination;
        let unpack = move || {
            staged.unpack(archive, Flavor::Image, &limits)?;
            // It is synced before it gets its name, so that a power cut can't leave half a folder.
            let keep = || {
                rustix::fs::syncfs(File::open(&staging)?)?;
                if !folder.symlink_metadata()?.is_dir() {
                    return Err(io::ErrorKind::NotADirectory.into());
                }
                fs::rename(&folder, &destination)
            };
            keep().doing("keep the copy")
        };
        let copied = blocking(unpack).await;
        copied.map_err(|error| error.context(format_args!("can't copy {} out of the image", self.path)))
    }
}
