//! Saved workspaces, as callers list, download and delete them.

use super::sweeper::Sweeper;
use crate::{
    disk::FreeSpace,
    error::{Error, ErrorKind, Result},
    model::{ExecutionId, check_label},
    node::{Root, make_folder},
    persist::{Manifest, Reservation, Reservations, SaveStore},
    sandbox::Export,
    store::{SaveKind, SaveName, Stored},
    task::{Tasks, blocking},
    workspace::{
        Modules, Owner, Workspace,
        archive::{Limit, Limits, Selection},
    },
};
use bytes::Bytes;
use futures::stream::BoxStream;
use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc, time::Duration};
use tokio::time::timeout;

const MAX_LISTED: usize = 100_000;
/// A 404 waits this long for the store, and then comes without its hint.
const MAX_WAIT_FOR_HINT: Duration = Duration::from_secs(2);

pub struct SavedWorkspaces {
    pub saves: Arc<SaveStore>,
    pub reservations: Arc<Reservations>,
    pub sweeper: Arc<Sweeper>,
    pub root: Arc<Root>,
    pub owner: Owner,
    pub free_space: Arc<FreeSpace>,
    pub archive_limits: Limits,
    pub tasks: Tasks,
}

/// What is known about one key.
#[derive(Default)]
pub struct SavedWorkspace {
    pub latest_save: Option<Stored>,
    pub reservation: Option<Reservation>,
    /// Where work that is not saved yet waits on this host.
    pub unsaved_folder: Option<PathBuf>,
}

/// A save as it is stored: a gzipped tar.
pub struct SaveContent {
    pub size: u64,
    pub bytes: BoxStream<'static, io::Result<Bytes>>,
}

impl SavedWorkspaces {
    /// Lists them by key. The work of an interrupted run, and a retained workspace that is waiting to be saved, are
    /// listed under their execution ids.
    pub async fn list(&self) -> Result<BTreeMap<String, SavedWorkspace>> {
        let mut by_key = BTreeMap::new();
        for (name, reservation) in self.reservations.all() {
            let unsaved_folder = match &reservation {
                Reservation::Unsaved { folders_id, .. } => Some(self.root.path.join(folders_id)),
                Reservation::Live { .. } => None,
            };
            let key = match name {
                SaveName::Key(key) => key,
                SaveName::Run(id) if reservation.is_unsaved() => id.to_string(),
                SaveName::Run(_) => continue,
            };
            by_key.insert(
                key,
                SavedWorkspace {
                    latest_save: None,
                    reservation: Some(reservation),
                    unsaved_folder,
                },
            );
        }
        for (id, stored) in self.saves.interrupted_runs(MAX_LISTED).await? {
            let workspace = by_key.entry(id.clone()).or_default();
            workspace.latest_save = Some(stored);
            workspace.reservation = id.parse().ok().and_then(|id| self.reservations.get(&SaveName::Run(id)));
        }
        for (key, stored) in self.saves.store.keys(MAX_LISTED).await? {
            by_key.entry(key).or_default().latest_save = Some(stored);
        }
        Ok(by_key)
    }

    /// What to tell a caller who asks for a run that a restart of the daemon has ended.
    pub async fn hint_for(&self, id: ExecutionId) -> Option<String> {
        if let Err(error) = self.check_retained_is_saved(id) {
            return Some(format!(
                "{error}; once it is, a create with the same id goes on from it"
            ));
        }
        let stored = timeout(MAX_WAIT_FOR_HINT, self.save_of_interrupted(id))
            .await
            .ok()?
            .ok()??;
        let until = humantime::format_rfc3339_seconds(stored.saved_at + self.saves.lifetime_of(stored.kind)?);
        Some(format!(
            "a restart of the daemon ended it; until {until}, a create with the same id goes on from its work"
        ))
    }

    async fn save_of_interrupted(&self, id: ExecutionId) -> Result<Option<Stored>> {
        let latest = self.saves.latest(&SaveName::Run(id)).await?;
        Ok(latest.filter(|stored| stored.kind == SaveKind::Interrupted))
    }

    /// Finds what a name in the list stands for. A key comes before an execution id with the same text.
    async fn name_in_store(&self, key: &str) -> Result<SaveName> {
        check_label("workspaceKey", key)?;
        let as_key = SaveName::Key(key.into());
        if let Ok(id) = key.parse()
            && self.reservations.get(&as_key).is_none()
            && self.saves.latest(&as_key).await?.is_none()
            && self.save_of_interrupted(id).await?.is_some()
        {
            return Ok(SaveName::Run(id));
        }
        Ok(as_key)
    }

    /// Reads the key's latest save.
    pub async fn read(&self, key: &str) -> Result<SaveContent> {
        let name = self.name_in_store(key).await?;
        let stored = self.saves.latest(&name).await?.ok_or_else(not_found)?;
        Ok(SaveContent {
            size: stored.size,
            bytes: self.saves.store.read(&stored).await?,
        })
    }

    /// Tells why no new run can have that key now, if that is so.
    pub fn reservation_of_key(&self, key: &str) -> Option<Reservation> {
        self.reservations.get(&SaveName::Key(key.into()))
    }

    /// Fails with the code `SavePending` if the retained workspace of that ended run is still waiting to be saved.
    pub fn check_retained_is_saved(&self, id: ExecutionId) -> Result<()> {
        match self.reservations.get(&SaveName::Run(id)) {
            Some(reservation) if reservation.is_unsaved() => Err(reservation.to_error()),
            _ => Ok(()),
        }
    }

    /// Deletes the key's saves, and its work that is waiting to be saved.
    pub async fn delete(self: &Arc<Self>, key: &str) -> Result<()> {
        let workspaces = self.clone();
        let key = key.to_owned();
        // Stopping halfway would leave the key reserved, or an older save in place of the deleted work.
        self.tasks
            .run_to_completion(async move { workspaces.delete_in_this_task(&key).await })
            .await
    }

    async fn delete_in_this_task(&self, key: &str) -> Result<()> {
        let name = self.name_in_store(key).await?;
        let had_unsaved_work = self.give_up_unsaved_work(key).await?;
        let _reserved = self.reservations.reserve_for_now(&name)?;
        let had_saves = self.saves.delete_all(&name).await?;
        if had_unsaved_work || had_saves {
            Ok(())
        } else {
            Err(not_found())
        }
    }

    /// Removes the manifest of work that is listed under that key, so that the sweeper deletes it
    /// instead of saving it. Returns whether there was such work.
    async fn give_up_unsaved_work(&self, key: &str) -> Result<bool> {
        let _paused = self.sweeper.pause().await;
        let of_retained_run = || self.reservations.get(&SaveName::Run(key.parse().ok()?));
        let reservation = self.reservation_of_key(key).or_else(of_retained_run);
        let Some(Reservation::Unsaved { folders_id, .. }) = reservation else {
            return Ok(false);
        };
        let found = self
            .root
            .take_abandoned_folders()?
            .into_iter()
            .find(|folders| folders.id() == folders_id);
        let Some(folders) = found else { return Ok(false) };
        let save_names = Manifest::read(&folders)?
            .map(|stored| stored.manifest.save_names())
            .unwrap_or_default();
        blocking(move || Manifest::remove(&folders)).await?;
        self.reservations.release(&save_names);
        Ok(true)
    }

    /// Packs the retained workspace of a run that has ended, just as it would have been packed while live.
    pub async fn export_retained(self: &Arc<Self>, id: ExecutionId, selection: Selection) -> Result<Export> {
        self.check_retained_is_saved(id)?;
        let stored = self
            .saves
            .latest(&SaveName::Run(id))
            .await?
            .ok_or_else(Error::no_sandbox)?;
        self.free_space.check_minimum()?;
        // If a caller's hang-up dropped this work, the sweeper would remove folders that are still being filled.
        self.tasks
            .run_to_completion(self.clone().unpack_for_export(stored, selection))
            .await
    }

    async fn unpack_for_export(self: Arc<Self>, stored: Stored, selection: Selection) -> Result<Export> {
        let folders = self.root.new_folders();
        make_folder(&folders.private, 0o700, None)?;
        make_folder(&folders.workspace, 0o700, None)?;
        let open = || Workspace::open(&folders.workspace, self.owner, Modules::Plain);
        self.saves.unpack(&stored, open()?, Limit::NONE).await?;
        Export::of_unpacked_save(open()?, folders, selection, self.archive_limits).await
    }
}

fn not_found() -> Error {
    ErrorKind::NotFound.error("workspace not found")
}
