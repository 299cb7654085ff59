//! `run.json`: what is on disk about a run, so that a later daemon can save its workspace or adopt it.
//!
//! A workspace counts as somebody's work exactly as long as its manifest exists. So the manifest is
//! written once the workspace is complete, and removed before any of its files. It holds no secret.

use crate::{
    egress::{Rule, SecretRule},
    engine::Image,
    error::{Doing, ErrorKind, Result},
    model::{AtTimeLimit, ContainerPath, ExecutionId, Labels, Pause, RequestedLimits, WritableFolders},
    node::{Folders, sync_parent, write_atomically},
    store::{SaveName, Version},
};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::{
    fs, io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub execution_id: ExecutionId,
    pub created_at: SystemTime,
    /// When the run's time limit is reached.
    pub ends_at: Option<SystemTime>,
    /// The time limit that a resume starts anew.
    #[serde(default)]
    pub time_limit: Option<Duration>,
    #[serde(default)]
    pub at_time_limit: AtTimeLimit,
    #[serde(default)]
    pub ignores_idleness: bool,
    #[serde(default)]
    pub pause: Option<Pause>,
    pub image: String,
    pub image_id: String,
    pub image_digest: String,
    /// Whether `node_modules` is an overlay.
    pub overlay: bool,
    #[serde(default)]
    pub writable: WritableFolders,
    /// Whether those are whole copies, and not overlays.
    #[serde(default)]
    pub copies_writable: bool,
    /// Where commands start.
    #[serde(default)]
    pub workdir: ContainerPath,
    pub limits: RequestedLimits,
    pub egress: Option<Vec<Rule>>,
    #[serde(default)]
    pub denied_ranges: Vec<IpNet>,
    /// They are without their values.
    #[serde(default)]
    pub secrets: Vec<SecretRule>,
    /// The commit that the checkout began at.
    pub commit: Option<String>,
    /// The `ref` that it was made with, in this run or in one whose work this has.
    #[serde(default)]
    pub checkout_ref: Option<String>,
    #[serde(default)]
    pub checkout: Option<CheckoutNote>,
    /// The names in its `env`. Manifests of earlier releases do not say.
    #[serde(default)]
    pub env_names: Option<Vec<String>>,
    pub key: Option<String>,
    /// Whether the workspace is also saved under the execution id, for `SANDBOX_RETAIN`.
    pub retain: bool,
    /// The version that this run's save will have.
    pub version: Version,
    /// The save that it began from, or the lowest version if there was none. Manifests of the first release do not say.
    #[serde(default)]
    pub restored: Option<Version>,
    #[serde(default)]
    pub labels: Labels,
    pub inject_token: bool,
    /// SHA-256 of each run token.
    pub token_hashes: Vec<String>,
    /// Whether its caller has ended the run, or it has expired. A run that the daemon's stop cuts off has not ended.
    pub ended: bool,
}

/// Which repository is where in a workspace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckoutNote {
    pub url: String,
    pub dir: String,
}

/// A manifest that has been read from disk.
pub struct StoredManifest {
    pub manifest: Manifest,
    /// The file's modification time.
    pub last_activity: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    run: T,
}

impl Manifest {
    /// The names that the workspace is saved under, if its container goes now.
    pub fn save_names(&self) -> Vec<SaveName> {
        let is_kept_by_id = self.retain || !self.ended;
        SaveName::all_of(self.key.as_deref(), is_kept_by_id.then_some(self.execution_id))
    }

    pub fn began_from_a_save(&self) -> bool {
        self.restored != Some(Version::default())
    }

    /// Enough of the run's image to find its folders in the cache, even if the engine no longer has it.
    pub fn image_by_id(&self) -> Image {
        Image {
            id: self.image_id.clone(),
            name: self.image.clone(),
            ..Image::default()
        }
    }

    pub fn read(folders: &Folders) -> Result<Option<StoredManifest>> {
        let file = match fs::File::open(path(folders)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.doing("open a run's manifest")?,
        };
        let stored: Versioned<Self> =
            serde_json::from_reader(io::BufReader::new(&file)).doing("read a run's manifest")?;
        if stored.format != FORMAT {
            let message = format!("a run's manifest has format {}: upgrade this daemon", stored.format);
            return Err(ErrorKind::Failed.error(message));
        }
        let last_activity = file
            .metadata()
            .and_then(|metadata| metadata.modified())
            .doing("read a run's manifest")?;
        Ok(Some(StoredManifest {
            manifest: stored.run,
            last_activity,
        }))
    }

    pub fn write(&self, folders: &Folders) -> Result<()> {
        let json = serde_json::to_vec(&Versioned {
            format: FORMAT,
            run: self,
        })
        .doing("write a manifest")?;
        write_atomically(&path(folders), &json, 0o600)
    }

    /// A failure is harmless: an adopted run would only count as idle for somewhat longer.
    pub fn set_last_activity(folders: &Folders, time: SystemTime) {
        let _ = fs::File::open(path(folders)).and_then(|file| file.set_modified(time));
    }

    pub fn remove(folders: &Folders) -> Result<()> {
        match fs::remove_file(path(folders)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed
                .and_then(|()| sync_parent(&path(folders)))
                .doing("remove a run's manifest"),
        }
    }
}

fn path(folders: &Folders) -> PathBuf {
    folders.private.join("run.json")
}
