//! Stored workspaces, as callers list, fetch and delete them.

use super::{Export, Sandboxes, keeper::Hold, manifest::Manifest, root::make_folder};
use crate::{
    error::{Error, ErrorKind, Result},
    model::{ExecutionId, check_label},
    store::{Name, Stored},
    task::blocking,
    workspace::{Modules, Workspace, archive::Limits},
};
use bytes::Bytes;
use futures::stream::BoxStream;
use std::{collections::BTreeMap, io, path::PathBuf};

const MAX_LISTED: usize = 100_000;

#[derive(Default)]
pub struct Saved {
    pub stored: Option<Stored>,
    pub hold: Option<Hold>,
    /// Where the work waits that is not saved yet.
    pub folder: Option<PathBuf>,
}

impl Sandboxes {
    /// By key. A retained workspace that is waiting to be saved is among them, under its execution id.
    pub(crate) async fn saved(&self) -> Result<BTreeMap<String, Saved>> {
        let (keeper, mut all) = (&self.host.keeper, BTreeMap::<String, Saved>::new());
        for (name, hold) in keeper.holds() {
            let folder =
                if let Hold::Unsaved { id, .. } = &hold { Some(self.host.ground.root.path.join(id)) } else { None };
            let key = match name {
                Name::Key(key) => key,
                Name::Run(id) if folder.is_some() => id.to_string(),
                Name::Run(_) => continue,
            };
            all.insert(key, Saved { stored: None, hold: Some(hold), folder });
        }
        for (key, stored) in keeper.store.keys(MAX_LISTED).await? {
            all.entry(key).or_default().stored = Some(stored);
        }
        Ok(all)
    }

    /// Its size and its bytes, as they were last saved.
    pub(crate) async fn read_saved(&self, key: &str) -> Result<(u64, BoxStream<'static, io::Result<Bytes>>)> {
        let stored = self.host.keeper.latest(&key_name(key)?).await?.ok_or_else(not_found)?;
        Ok((stored.size, self.host.keeper.store.read(&stored).await?))
    }

    /// Deletes what is stored, and what is waiting to be.
    pub(crate) async fn delete_saved(&self, key: &str) -> Result<()> {
        let sandboxes = self.clone();
        let key = key.to_owned();
        // Stopping halfway would leave the key held, or an older save in place of the deleted work.
        self.spawn_once(async move { sandboxes.delete_all_of(&key).await }).await
    }

    async fn delete_all_of(&self, key: &str) -> Result<()> {
        let (keeper, names) = (&self.host.keeper, [key_name(key)?]);
        let waiting = self.host.sweeper_turn().await;
        let holds = keeper.holds();
        let hold = holds.get(&names[0]).or_else(|| holds.get(&Name::Run(key.parse().ok()?)));
        let mut found = false;
        if let Some(Hold::Unsaved { id, .. }) = hold
            && let Some(folders) = self.host.ground.root.abandoned()?.into_iter().find(|folders| folders.id() == id)
        {
            let held = Manifest::read(&folders)?.map(|(manifest, _)| manifest.names()).unwrap_or_default();
            blocking(move || Manifest::remove(&folders)).await?;
            keeper.release(&held);
            found = true;
        }
        drop(waiting);
        keeper.hold(&names)?;
        let _held = Release(self, &names);
        found |= !keeper.store.versions(&names[0]).await?.is_empty();
        keeper.store.delete(&names[0], |_| true).await?;
        if found { Ok(()) } else { Err(not_found()) }
    }

    /// The workspace of a run that has ended, as [`Sandbox::export`](super::Sandbox::export) gave it.
    pub(crate) async fn export_retained(&self, id: ExecutionId) -> Result<Export> {
        let (host, name) = (self.host.clone(), Name::Run(id));
        self.settled(id).await;
        if let Some(hold @ Hold::Unsaved { .. }) = host.keeper.holds().get(&name) {
            return Err(hold.refusal());
        }
        let stored = host.keeper.latest(&name).await?.ok_or_else(Error::no_sandbox)?;
        host.space.check_floor()?;
        // A task of its own, so that the folders are not swept while they are still being filled.
        let unpack = async move {
            let folders = host.ground.root.new_folders();
            make_folder(&folders.private, 0o700, None)?;
            make_folder(&folders.workspace, 0o700, None)?;
            let open = || Workspace::open(&folders.workspace, host.owner, Modules::Plain);
            host.keeper.unpack(&stored, open()?, Limits::NONE).await?;
            Export::of_copy(open()?, folders, host.ground.settings.archive_limits).await
        };
        self.spawn_once(unpack).await
    }
}

/// Lets go of names, however the function that holds them returns.
struct Release<'a>(&'a Sandboxes, &'a [Name]);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.0.host.keeper.release(self.1);
    }
}

fn key_name(key: &str) -> Result<Name> {
    check_label("workspaceKey", key).map(|()| Name::Key(key.into()))
}

fn not_found() -> Error {
    ErrorKind::NotFound.error("workspace not found")
}
