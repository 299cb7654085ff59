//! Saves workspaces to the store, and restores them from it.

use super::{
    ledger::{KeyClaim, SaveLedger},
    manifest::Manifest,
    save_note::SaveNote,
};
use crate::{
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    instance::Instance,
    metrics::Metrics,
    model::{ExecutionId, Size},
    node::Folders,
    store::{self, SaveKind, SaveName, Store, Stored, Version},
    task::blocking,
    workspace::{
        DiskFloor, Modules, Owner, Workspace,
        archive::{Flavor, Limit, Limits, read_note},
    },
};
use futures::{TryStreamExt, stream};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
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
    /// How long it is kept at least, if the daemon's stop or crash has ended the run.
    pub keep_interrupted: Duration,
    pub disk_limit_bytes: u64,
    pub limits: Limits,
}

pub struct SaveStore {
    pub store: Store,
    ledger: Option<Arc<dyn SaveLedger>>,
    owner: Owner,
    pub settings: SaveSettings,
    metrics: Arc<Metrics>,
    save_permits: Semaphore,
    restore_permits: Arc<Semaphore>,
}

pub struct RestoreRequest<'a> {
    pub execution_id: ExecutionId,
    pub key: Option<&'a str>,
    pub claim: Option<KeyClaim>,
}

/// What the store has for a new run.
pub struct FoundSaves {
    /// The key's save, or else the execution id's.
    pub to_restore: Option<Stored>,
    /// Whether the id has the save of an interrupted run, with other work than that.
    pub passes_over_interrupted_run: bool,
}

impl SaveStore {
    pub fn open(
        settings: &SaveSettings,
        owner: Owner,
        ledger: Option<Arc<dyn SaveLedger>>,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        Ok(Self {
            store: Store::open(&settings.store, settings.limits.floor)?,
            ledger,
            owner,
            settings: settings.clone(),
            metrics,
            save_permits: Semaphore::new(MAX_SAVES_AT_ONCE),
            restore_permits: Arc::new(Semaphore::new(MAX_RESTORES_AT_ONCE)),
        })
    }

    pub fn floor(&self) -> DiskFloor {
        self.settings.limits.floor
    }

    /// How long such a save under an execution id is kept. With none, it is another daemon's, and is left alone.
    pub fn lifetime_of(&self, kind: SaveKind) -> Option<Duration> {
        match kind {
            SaveKind::Ordinary => self.settings.retain,
            SaveKind::Interrupted => self.settings.retain.max(Some(self.settings.keep_interrupted)),
        }
    }

    fn is_current(&self, of_run: &Stored) -> bool {
        self.lifetime_of(of_run.kind)
            .is_some_and(|lifetime| !of_run.is_older_than(lifetime))
    }

    /// Deletes the saves under execution ids whose time is up.
    pub async fn delete_expired(&self) -> Result<()> {
        let mut runs = self.store.runs();
        while let Some((_, stored)) = runs.try_next().await? {
            if self.lifetime_of(stored.kind).is_none() || self.is_current(&stored) {
                continue;
            }
            // A daemon that retains nothing leaves alone what another daemon with the same store retains.
            if self.settings.retain.is_none() && self.read_note(&stored).await.is_ok_and(|note| note.is_retained) {
                continue;
            }
            self.report_failed_delete(self.store.delete_one(&stored).await);
        }
        Ok(())
    }

    /// Deletes what an interruption left under the id of a run that has gone on from there, and has now ended.
    pub async fn delete_interrupted(&self, manifest: &Manifest) {
        // A retained run's new save replaces it, and until then it is the newest that there is.
        if manifest.retain {
            return;
        }
        let name = SaveName::Run(manifest.execution_id);
        let is_outdated = |other| other == manifest.version || Some(other) == manifest.restored;
        self.report_failed_delete(self.store.delete(&name, is_outdated).await);
    }

    /// Deletes all saves of that name, and returns whether there were any.
    pub async fn delete_all(&self, name: &SaveName) -> Result<bool> {
        let saves = self.store.versions(name).await?;
        // A restart saves a run under its id too, and a create with that id would bring the deleted work back.
        let mut runs = self.store.runs();
        while let Some((_, of_run)) = runs.try_next().await? {
            if of_run.kind == SaveKind::Interrupted && saves.iter().any(|save| save.version == of_run.version) {
                self.store.delete_one(&of_run).await?;
            }
        }
        self.store.delete(name, |_| true).await?;
        Ok(!saves.is_empty())
    }

    /// No work is lost by such a failure, and a later save or expiry deletes the object again.
    fn report_failed_delete(&self, deleted: Result<()>) {
        if let Err(error) = deleted {
            self.metrics.delete_failures.inc();
            tracing::error!(%error, "can't delete an outdated save");
        }
    }

    /// The saves of up to `most` interrupted runs, by execution id.
    pub async fn interrupted_runs(&self, most: usize) -> Result<BTreeMap<String, Stored>> {
        let mut runs = self.store.runs();
        let mut interrupted = BTreeMap::new();
        while let Some((id, stored)) = runs.try_next().await? {
            if stored.kind == SaveKind::Interrupted && self.is_current(&stored) && interrupted.len() < most {
                interrupted.insert(id, stored);
            }
        }
        Ok(interrupted)
    }

    /// Returns the newest save of that name, unless it has expired.
    pub async fn latest(&self, name: &SaveName) -> Result<Option<Stored>> {
        let newest = self.store.versions(name).await?.pop();
        Ok(newest.filter(|stored| matches!(name, SaveName::Key(_)) || self.is_current(stored)))
    }

    pub async fn find_saves(&self, request: RestoreRequest<'_>) -> Result<FoundSaves> {
        let of_key = async {
            let Some(key) = request.key else { return Ok(None) };
            let in_store = self.latest(&SaveName::Key(key.into())).await?;
            // A fleet's record may be older than the store, since NATS can lose its last writes. It is never newer.
            let on_record = request.claim.and_then(|claim| claim.saved);
            if in_store.as_ref().map(|stored| stored.version) < on_record {
                let advice = "give all hosts one SANDBOX_STORE, or delete the workspace to begin anew";
                let message = format!("the key's last save is not in this host's store: {advice}");
                return Err(ErrorKind::Conflict.error(message));
            }
            Ok(in_store)
        };
        let run = SaveName::Run(request.execution_id);
        let (of_key, of_run) = tokio::try_join!(of_key, self.latest(&run))?;
        let interrupted = of_run.clone().filter(|stored| stored.kind == SaveKind::Interrupted);
        let both = of_key.as_ref().zip(interrupted);
        Ok(FoundSaves {
            passes_over_interrupted_run: both
                .is_some_and(|(of_key, interrupted)| of_key.version != interrupted.version),
            to_restore: of_key.or(of_run),
        })
    }

    /// Fills a new workspace with a save.
    pub async fn restore(&self, stored: &Stored, instance: &Instance) -> Result<SaveNote> {
        let note = self.read_note(stored).await?;
        // Whatever was saved must open under the same settings, if only so that files can be deleted from it. So only
        // a limit that has been lowered since can refuse it.
        let disk_limit = self.settings.disk_limit_bytes;
        let mut written_bytes = Limit::NONE;
        if note.disk_limit.is_some_and(|earlier| earlier > disk_limit) {
            written_bytes = Limit {
                max: disk_limit + disk_limit / 4,
                setting: "SANDBOX_DISK_LIMIT",
            };
        }
        match self.unpack(stored, instance.workspace_on_host()?, written_bytes).await {
            Ok(()) => Ok(note),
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

    async fn read_note(&self, stored: &Stored) -> Result<SaveNote> {
        let _permit = self.restore_permits.acquire().await;
        let archive = SyncIoBridge::new(StreamReader::new(self.store.read(stored).await?));
        let text = blocking(move || read_note(archive).doing("read the save")).await?;
        Ok(text
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default())
    }

    /// Replaces the workspace's files with those of a save.
    pub async fn unpack(&self, stored: &Stored, workspace: Workspace, written_bytes: Limit) -> Result<()> {
        let limits = Limits {
            written_bytes,
            floor: self.floor(),
            ..Limits::NONE
        };
        let permit = self.restore_permits.clone().acquire_owned().await;
        let archive = SyncIoBridge::new(StreamReader::new(self.store.read(stored).await?));
        let unpack = move || {
            let _permit = permit;
            workspace.prune(&Flavor::Save.into())?;
            workspace.unpack(archive, Flavor::Save, &limits).map(drop)
        };
        // The caller did not send this archive, so a damaged one is not a bad request.
        blocking(unpack).await.map_err(|error: Error| match error.kind() {
            ErrorKind::Invalid => ErrorKind::Failed.error(error),
            _ => error,
        })
    }

    /// Saves the workspace under each of the manifest's names. Its containers must be gone. It is safe to repeat.
    pub async fn save(&self, folders: &Folders, manifest: &Manifest) -> Result<()> {
        let version = manifest.version;
        let is_of_a_fleet = version.epoch > 0;
        for name in manifest.save_names() {
            let is_second_copy = matches!(name, SaveName::Run(_)) && manifest.key.is_some() && !manifest.retain;
            match self.pack(folders, &name, manifest).await {
                Err(error) if is_second_copy && error.kind() == ErrorKind::NoSpace => {
                    tracing::warn!(%error, "the interrupted run is saved under its key alone");
                }
                packed => packed?,
            }
            if let SaveName::Key(key) = &name
                && let Some(ledger) = &self.ledger
                && is_of_a_fleet
            {
                self.record_in_fleet(&**ledger, key, manifest).await?;
            } else {
                self.report_failed_delete(self.store.delete(&name, |other| other < version).await);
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
            self.report_failed_delete(self.store.delete(&name, |other| other < restored).await);
            return self
                .store
                .set_aside(key, |other| restored < other && other < saved)
                .await;
        }
        self.store
            .set_aside(key, |other| other < saved && other != restored)
            .await
    }

    async fn pack(&self, folders: &Folders, name: &SaveName, manifest: &Manifest) -> Result<()> {
        let note = serde_json::json!(SaveNote::of(manifest, self.settings.disk_limit_bytes)).to_string();
        let _permit = self.save_permits.acquire().await;
        let workspace = Workspace::open(&folders.workspace, self.owner, Modules::Plain)?;
        let limits = self.settings.limits;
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
        let kind = match name {
            SaveName::Run(_) if !manifest.ended => SaveKind::Interrupted,
            _ => SaveKind::Ordinary,
        };
        self.store.write(name, manifest.version, kind, pieces).await
    }
}
