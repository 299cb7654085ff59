//! Work that outlives its run: who holds which name, and the way to the store and back.

use super::{Settings, cell::Cell, manifest::Manifest, options::Options, root::Folders};
use crate::{
    error::{Error, ErrorCode, ErrorKind, Result},
    model::{ExecutionId, Size},
    store::{Name, Store, Stored, Version},
    task::{blocking, lock},
    workspace::{
        Modules, Owner, Workspace,
        archive::{Flavor, Limits},
    },
};
use async_trait::async_trait;
use futures::stream;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};
use tokio::sync::Semaphore;
use tokio_util::io::{StreamReader, SyncIoBridge};

/// A fleet's record of which save of a key counts.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// False if a later run has saved the key, so that this save is to be set aside.
    async fn record(&self, key: &str, version: Version) -> Result<bool>;
}

#[derive(Clone, Debug)]
pub enum Hold {
    /// By a run, from its create until its workspace is saved.
    Live,
    /// By a workspace that is waiting in these folders.
    Unsaved { id: String, cause: Error },
}

pub struct Keeper {
    pub store: Store,
    pub ledger: OnceLock<Arc<dyn Ledger>>,
    holds: Mutex<HashMap<Name, Hold>>,
    owner: Owner,
    limits: Limits,
    retain: Option<Duration>,
    /// Bounds the memory that saves take.
    save_permits: Semaphore,
    /// Bounds the threads that restores take.
    restore_permits: Arc<Semaphore>,
}

impl Keeper {
    pub fn new(settings: &Settings, owner: Owner) -> Result<Self> {
        Ok(Self {
            store: Store::open(&settings.store)?,
            ledger: OnceLock::new(),
            holds: Mutex::default(),
            owner,
            limits: settings.save_limits,
            retain: settings.retain,
            save_permits: Semaphore::new(4),
            restore_permits: Arc::new(Semaphore::new(8)),
        })
    }

    /// Takes all of the names or none.
    pub fn hold(&self, names: &[Name]) -> Result<()> {
        let mut holds = lock(&self.holds);
        match names.iter().find_map(|name| holds.get(name)) {
            Some(hold) => Err(hold.refusal()),
            None => {
                holds.extend(names.iter().map(|name| (name.clone(), Hold::Live)));
                Ok(())
            }
        }
    }

    pub fn set(&self, names: &[Name], hold: &Hold) {
        lock(&self.holds).extend(names.iter().map(|name| (name.clone(), hold.clone())));
    }

    pub fn release(&self, names: &[Name]) {
        lock(&self.holds).retain(|name, _| !names.contains(name));
    }

    pub fn holds(&self) -> HashMap<Name, Hold> {
        lock(&self.holds).clone()
    }

    pub async fn latest(&self, name: &Name) -> Result<Option<Stored>> {
        match (name, self.retain) {
            (Name::Key(_), _) => Ok(self.store.versions(name).await?.pop()),
            (Name::Run(_), Some(age)) => {
                Ok(self.store.versions(name).await?.pop().filter(|stored| !stored.is_older_than(age)))
            }
            (Name::Run(_), None) => Ok(None),
        }
    }

    /// Fills a cell in which nothing has run yet with the key's work or else the id's, if there is any.
    pub async fn restore(&self, cell: &Cell, id: ExecutionId, options: &Options) -> Result<Option<Version>> {
        let mut found = None;
        if let Some(key) = &options.key {
            // A fleet's record may be older than the store, since NATS can lose its last writes. It is never newer.
            let on_record = options.claim.and_then(|claim| claim.saved);
            found = self.latest(&Name::Key(key.clone())).await?;
            if found.as_ref().map(|stored| stored.version) < on_record {
                let advice = "give all hosts one SANDBOX_STORE, or delete the workspace to begin anew";
                return Err(
                    ErrorKind::Conflict.error(format!("the key's last save is not in this host's store: {advice}"))
                );
            }
        }
        if found.is_none() {
            found = self.latest(&Name::Run(id)).await?;
        }
        let Some(stored) = found else { return Ok(None) };
        // The disk limit is sampled, so a run may have ended somewhat past it. That work must still
        // open, if only so that files can be deleted from it.
        let disk_limit = cell.host.ground.settings.disk.bytes;
        let limits = Limits { written_bytes: (disk_limit + disk_limit / 4, ""), ..Limits::NONE };
        let too_large = || {
            let advice = "raise that, or download the save, which is kept";
            let why = format!("the saved work is larger than SANDBOX_DISK_LIMIT, {}: {advice}", Size(disk_limit));
            ErrorKind::NoSpace.error(why).with_code(ErrorCode::DiskLimit)
        };
        match self.unpack(&stored, cell.host_view()?, limits).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => Err(too_large()),
            unpacked => unpacked.map(|()| Some(stored.version)),
        }
    }

    pub async fn unpack(&self, stored: &Stored, into: Workspace, limits: Limits) -> Result<()> {
        let turn = self.restore_permits.clone().acquire_owned().await;
        let archive = SyncIoBridge::new(StreamReader::new(self.store.read(stored).await?));
        let unpack = move || {
            let _turn = turn;
            into.prune(Flavor::Save)?;
            into.unpack(archive, Flavor::Save, &limits)
        };
        match blocking(unpack).await {
            // It is not the caller's archive, so not the caller's fault.
            Err(error) if error.kind() == ErrorKind::Invalid => Err(ErrorKind::Failed.error(error)),
            unpacked => unpacked.map(drop),
        }
    }

    /// No container may be left on these folders. It can be repeated.
    pub async fn save(&self, folders: &Folders, manifest: &Manifest) -> Result<()> {
        let version = manifest.version;
        for name in manifest.names() {
            self.pack(folders, &name, version).await?;
            match (&name, self.ledger.get()) {
                (Name::Key(key), Some(ledger)) if version.epoch > 0 => {
                    // If NATS has lost the claim, only the store knows of a later save. That is looked for
                    // first, because the record frees the key for a run that begins from this save.
                    let is_latest = self.latest(&name).await?.is_none_or(|latest| latest.version <= version);
                    let counts = ledger.record(key, version).await? && is_latest;
                    if counts && let Some(restored) = manifest.restored {
                        self.tidy_fleet_saves(key, restored, version).await?;
                    } else if !counts {
                        self.store.set_aside(key, |other| other == version).await?;
                    }
                }
                // A failed delete is harmless: the next save removes old versions again.
                _ => drop(self.store.delete(&name, |other| other < version).await),
            }
        }
        Ok(())
    }

    /// Keeps the save that this run began from, because NATS may yet lose the record of the new one.
    /// Normally one older save is left, from which that one descends. Any other may be the only copy
    /// of a displaced run's work, so it is set aside.
    async fn tidy_fleet_saves(&self, key: &str, restored: Version, saved: Version) -> Result<()> {
        let name = Name::Key(key.into());
        if self.store.versions(&name).await?.iter().filter(|stored| stored.version < restored).count() == 1 {
            self.store.delete(&name, |other| other < restored).await?;
        }
        self.store.set_aside(key, |other| other < saved && other != restored).await
    }

    async fn pack(&self, folders: &Folders, name: &Name, version: Version) -> Result<()> {
        let _turn = self.save_permits.acquire().await;
        let (workspace, limits) = (Workspace::open(&folders.workspace, self.owner, Modules::Plain)?, self.limits);
        let begun =
            blocking(move || workspace.unlock().and_then(|()| Ok((workspace.pack(Flavor::Save, &limits)?, workspace))));
        let pieces = stream::try_unfold(begun.await?, |(mut packer, workspace)| {
            blocking(move || Ok(packer.piece(&workspace)?.map(|piece| (piece.into(), (packer, workspace)))))
        });
        self.store.write(name, version, pieces).await
    }
}

impl Hold {
    pub fn refusal(&self) -> Error {
        match self {
            Self::Live => {
                ErrorKind::Conflict.error("a live run has this workspace").with_code(ErrorCode::WorkspaceInUse)
            }
            Self::Unsaved { cause, .. } => ErrorKind::Conflict
                .error(format!("this workspace is not saved yet: {cause}"))
                .with_code(ErrorCode::SavePending),
        }
    }
}
