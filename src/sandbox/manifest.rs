//! What is on disk about a run, so that a later daemon can save its workspace or take it over.
//!
//! A workspace counts as somebody's work exactly as long as its manifest exists. So that is written
//! once the workspace is whole, and removed before the first of its files is. It holds no secret.

use super::root::{Folders, replace, sync_parent};
use crate::{
    egress::Rule,
    error::{Doing, ErrorKind, Result},
    model::{ExecutionId, Lowered},
    store::{Name, Version},
};
use serde::{Deserialize, Serialize};
use std::{fs, io, path::PathBuf, time::SystemTime};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub execution_id: ExecutionId,
    pub created_at: SystemTime,
    pub ends_at: Option<SystemTime>,
    pub image: String,
    pub image_id: String,
    pub image_digest: String,
    pub overlay: bool,
    pub limits: Lowered,
    pub egress: Option<Vec<Rule>>,
    pub commit: Option<String>,
    pub key: Option<String>,
    pub retain: bool,
    pub version: Version,
    /// The save that it began from, or the lowest version if there was none. Manifests of the first release do not say.
    #[serde(default)]
    pub restored: Option<Version>,
    pub inject_token: bool,
    /// SHA-256 of each run token.
    pub token_hashes: Vec<String>,
    /// Whether its ending has begun, so that it is only waiting to be saved.
    pub ended: bool,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    run: T,
}

impl Manifest {
    /// The names that its workspace is saved under.
    pub fn names(&self) -> Vec<Name> {
        self.key.iter().cloned().map(Name::Key).chain(self.retain.then_some(Name::Run(self.execution_id))).collect()
    }

    /// With the time of the run's last activity, which is the file's own.
    pub fn read(folders: &Folders) -> Result<Option<(Self, SystemTime)>> {
        let file = match fs::File::open(path(folders)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.doing("open a run's manifest")?,
        };
        let stored: Versioned<Self> =
            serde_json::from_reader(io::BufReader::new(&file)).doing("read a run's manifest")?;
        if stored.format != FORMAT {
            return Err(
                ErrorKind::Failed.error(format!("a run's manifest has format {}: upgrade this daemon", stored.format))
            );
        }
        Ok(Some((stored.run, file.metadata().and_then(|metadata| metadata.modified()).doing("read a run's manifest")?)))
    }

    pub fn write(&self, folders: &Folders) -> Result<()> {
        replace(
            &path(folders),
            &serde_json::to_vec(&Versioned { format: FORMAT, run: self }).doing("write a manifest")?,
            0o600,
        )
    }

    pub fn note_activity(folders: &Folders, time: SystemTime) {
        let _ = fs::File::open(path(folders)).and_then(|file| file.set_modified(time));
    }

    pub fn remove(folders: &Folders) -> Result<()> {
        match fs::remove_file(path(folders)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| sync_parent(&path(folders))).doing("remove a run's manifest"),
        }
    }
}

fn path(folders: &Folders) -> PathBuf {
    folders.private.join("run.json")
}
