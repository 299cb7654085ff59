//! Saves workspaces to the store, and restores them from it.

use super::{
    ledger::{KeyClaim, SaveLedger},
    manifest::Manifest,
    save_note::SaveNote,
};
use crate::{
    error::{ErrorCode, ErrorKind, Result},
    instance::Instance,
    model::{ExecutionId, Size},
    node::Folders,
    store::{self, SaveName, Store, Stored, Version},
    task::blocking,
    workspace::{
        Modules, Owner, Workspace,
        archive::{Flavor, Limit, Limits},
    },
};
use futures::stream;
use std::{sync::Arc, time::Duration};
use tokio::sync::Semaphore;
use tokio_util::io::{StreamReader, SyncIoBridge};

/// Bounds the memory that saves take.
const MAX_SAVES_AT_ONCE: usize = 4;
/// Bounds the threads that restores take.
const MAX_RESTORES_AT_ONCE: usize = 8;

#[derive(Clone, Debug)]
pub struct SaveSettings {
    pub store: store::Settings,
    /// How long every run's workspace is kept under its execution id, if at all.
    pub retain: Option<Duration>,
    pub limits: Limits,
}

pub struct SaveStore {
    pub store: Store,
    ledger: Option<Arc<dyn SaveLedger>>,
    owner: Owner,
    limits: Limits,
    retain: Option<Duration>,
    save_permits: Semaphore,
    restore_permits: Arc<Semaphore>,
}

pub struct RestoreRequest<'a> {
    pub execution_id: ExecutionId,
    pub key: Option<&'a str>,
    pub claim: Option<KeyClaim>,
    pub disk_limit_bytes: u64,
}

pub struct Restored {
    pub version: Version,
    pub note: SaveNote,
}

impl SaveStore {
    pub fn open(settings: &SaveSettings, owner: Owner, ledger: Option<Arc<dyn SaveLedger>>) -> Result<Self> {
        Ok(Self {
            store: Store::open(&settings.store)?,
            ledger,
            owner,
            limits: settings.limits,
            retain: settings.retain,
            save_permits: Semaphore::new(MAX_SAVES_AT_ONCE),
            restore_permits: Arc::new(Semaphore::new(MAX_RESTORES_AT_ONCE)),
        })
    }

    /// Whether every run's workspace is saved under its execution id.
    pub fn retains_runs(&self) -> bool {
        self.retain.is_some()
    }

    /// Deletes the saves under execution ids that are older than the retention time.
    pub async fn delete_expired(&self) -> Result<()> {
        match self.retain {
            Some(max_age) => self.store.expire_runs(max_age).await,
            None => Ok(()),
        }
    }

    /// Returns the newest save of that name, unless it has expired.
    pub async fn latest(&self, name: &SaveName) -> Result<Option<Stored>> {
        let max_age = match (name, self.retain) {
            (SaveName::Key(_), _) => None,
            (SaveName::Run(_), Some(max_age)) => Some(max_age),
            (SaveName::Run(_), None) => return Ok(None),
        };
        let newest = self.store.versions(name).await?.pop();
        Ok(newest.filter(|stored| max_age.is_none_or(|max_age| !stored.is_older_than(max_age))))
    }

    /// Fills a new workspace with the key's save, or else with the execution id's.
    /// Returns `None` if there is no save.
    pub async fn restore(&self, request: RestoreRequest<'_>, instance: &Instance) -> Result<Option<Restored>> {
        let Some(stored) = self.find_save_to_restore(&request).await? else {
            return Ok(None);
        };
        // The disk limit is sampled, so a run may have ended somewhat past it. That work must still
        // open, if only so that files can be deleted from it.
        let disk_limit = request.disk_limit_bytes;
        let limits = Limits {
            written_bytes: Limit {
                max: disk_limit + disk_limit / 4,
                setting: "SANDBOX_DISK_LIMIT",
            },
            ..Limits::NONE
        };
        match self.unpack(&stored, instance.workspace_on_host()?, limits).await {
            Ok(note) => Ok(Some(Restored {
                version: stored.version,
                note,
            })),
            Err(error) if error.kind() == ErrorKind::TooLarge => {
                let advice = "raise that, or download the save, which is kept";
                let message = format!(
                    "the saved work is larger than SANDBOX_DISK_LIMIT, {}: {advice}",
                    Size(disk_limit)
                );
                Err(ErrorKind::NoSpace.error(message).with_code(ErrorCode::DiskLimit))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn find_save_to_restore(&self, request: &RestoreRequest<'_>) -> Result<Option<Stored>> {
        if let Some(key) = request.key {
            let in_store = self.latest(&SaveName::Key(key.into())).await?;
            // A fleet's record may be older than the store, since NATS can lose its last writes. It is never newer.
            let on_record = request.claim.and_then(|claim| claim.saved);
            if in_store.as_ref().map(|stored| stored.version) < on_record {
                let advice = "give all hosts one SANDBOX_STORE, or delete the workspace to begin anew";
                let message = format!("the key's last save is not in this host's store: {advice}");
                return Err(ErrorKind::Conflict.error(message));
            }
            if in_store.is_some() {
                return Ok(in_store);
            }
        }
        self.latest(&SaveName::Run(request.execution_id)).await
    }

    /// Replaces the workspace's files with those of a save.
    pub async fn unpack(&self, stored: &Stored, workspace: Workspace, limits: Limits) -> Result<SaveNote> {
        let permit = self.restore_permits.clone().acquire_owned().await;
        let archive = SyncIoBridge::new(StreamReader::new(self.store.read(stored).await?));
        let unpack = move || {
            let _permit = permit;
            workspace.prune(&Flavor::Save.into())?;
            workspace.unpack_with_note(archive, Flavor::Save.into(), &limits)
        };
        match blocking(unpack).await {
            Ok(unpacked) => Ok(unpacked
                .note
                .and_then(|note| serde_json::from_str(&note).ok())
                .unwrap_or_default()),
            // The caller did not send this archive, so a damaged one is not a bad request.
            Err(error) if error.kind() == ErrorKind::Invalid => Err(ErrorKind::Failed.error(error)),
            Err(error) => Err(error),
        }
    }

    /// Saves the workspace under each of the manifest's names. Its containers must be gone. It is safe to repeat.
    pub async fn save(&self, folders: &Folders, manifest: &Manifest) -> Result<()> {
        let version = manifest.version;
        let is_of_a_fleet = version.epoch > 0;
        for name in manifest.save_names() {
            self.pack(folders, &name, manifest).await?;
            if let SaveName::Key(key) = &name
                && let Some(ledger) = &self.ledger
                && is_of_a_fleet
            {
                self.record_in_fleet(&**ledger, key, manifest).await?;
            } else {
                // A failed delete is harmless: the next save removes old versions again.
                let _ = self.store.delete(&name, |other| other < version).await;
            }
        }
        Ok(())
    }

    /// Tells the fleet of a new save, and sets that save aside if a later run has overtaken it.
    async fn record_in_fleet(&self, ledger: &dyn SaveLedger, key: &str, manifest: &Manifest) -> Result<()> {
        let version = manifest.version;
        // If NATS has lost the claim, only the store knows of a later save. The store is asked first,
        // because recording the save frees the key for a new run.
        let newest = self.latest(&SaveName::Key(key.into())).await?;
        let is_newest_in_store = newest.is_none_or(|newest| newest.version <= version);
        let is_accepted = ledger.record_save(key, version).await?;
        if !is_accepted || !is_newest_in_store {
            return self.store.set_aside(key, |other| other == version).await;
        }
        match manifest.restored {
            Some(restored) => self.remove_older_fleet_saves(key, restored, version).await,
            None => Ok(()),
        }
    }

    /// Keeps the save that this run began from, because NATS may yet lose the record of the new one.
    /// Normally there is one still older save, from which that one descends, and it is deleted. Any
    /// other may be the only copy of a displaced run's work, so it is set aside.
    async fn remove_older_fleet_saves(&self, key: &str, restored: Version, saved: Version) -> Result<()> {
        let name = SaveName::Key(key.into());
        let versions = self.store.versions(&name).await?;
        if versions.iter().filter(|stored| stored.version < restored).count() == 1 {
            self.store.delete(&name, |other| other < restored).await?;
        }
        self.store
            .set_aside(key, |other| other < saved && other != restored)
            .await
    }

    async fn pack(&self, folders: &Folders, name: &SaveName, manifest: &Manifest) -> Result<()> {
        let note = serde_json::json!(SaveNote::of(manifest)).to_string();
        let _permit = self.save_permits.acquire().await;
        let workspace = Workspace::open(&folders.workspace, self.owner, Modules::Plain)?;
        let limits = self.limits;
        let begin = move || {
            workspace.unlock()?;
            let mut packer = workspace.pack(Flavor::Save, &limits)?;
            packer.add_note(&note)?;
            Ok((packer, workspace))
        };
        let pieces = stream::try_unfold(blocking(begin).await?, |(mut packer, workspace)| {
            blocking(move || {
                let piece = packer.piece(&workspace)?;
                Ok(piece.map(|piece| (piece.into(), (packer, workspace))))
            })
        });
        self.store.write(name, manifest.version, pieces).await
    }
}
