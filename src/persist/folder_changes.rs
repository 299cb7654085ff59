//! Carries a run's changes to `node_modules` and to its image's writable folders into its save, and out of it again.
//!
//! They travel as a folder of the workspace, so a save keeps its format, and a run that can't apply them loses nothing.
//! `helper/changes.rs` does the work, because only a container can read an overlay's own records of what was removed.

use super::manifest::Manifest;
use crate::{
    engine::{Mount, Overlay, WritableFolder},
    error::{Doing, Error, ErrorKind, Result},
    instance::{Instance, Process, Role, WritablePlan},
    node::{Folders, Images, Job, Jobs, ProjectQuotas, Template, Templates, sync_parent},
    protocol::{HELPER, NO_ROOM, Request, WORKSPACE},
    task::{blocking, lock},
    workspace::{CHANGES, DiskFloor, MAX_LISTED, MODULES, Modules, Owner, Workspace},
};
use std::{
    collections::HashMap,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio_util::sync::CancellationToken;

const MAX_APPLY_TIME: Duration = Duration::from_secs(1800);
const LAYERS_IN_CONTAINER: &str = "/.sandbox/layers";
const MODULES_PATH: &str = "/workspace/node_modules";
/// Bundlers and test runners keep these in `node_modules`, and make them again.
const MODULE_CACHES: [&str; 4] = [".cache", ".vite", ".vite-temp", ".vitest"];

pub struct FolderChanges {
    pub images: Arc<Images>,
    pub templates: Arc<Templates>,
    pub jobs: Jobs,
    pub quotas: Option<Arc<ProjectQuotas>>,
    pub owner: Owner,
    pub floor: DiskFloor,
    /// What the changes of each unsaved run are measured against, by the id of its folders.
    pub held_originals: Mutex<HashMap<String, Vec<Arc<Template>>>>,
}

/// The folders for which a restored workspace had changes.
#[derive(Default)]
pub struct RestoredChanges {
    pub has_applied_modules: bool,
    /// These are not writable in this run, so their changes stay in the workspace.
    pub not_applied: Vec<String>,
}

/// The name of a writable folder's changes, in the workspace's folder for them.
fn name_of(path: &str) -> String {
    path.trim_start_matches('/').replace('/', "%2F")
}

/// With this file, a save that must be tried again needs no engine.
fn done_marker(folders: &Folders) -> PathBuf {
    folders.private.join("changes-kept")
}

impl FolderChanges {
    /// Keeps the cache from dropping what the run's save will need, until [`Self::release_originals`].
    pub fn hold_originals(&self, folders: &Folders, manifest: &Manifest) {
        let originals = self.templates.hold(&manifest.image_by_id(), manifest.writable.paths());
        lock(&self.held_originals).insert(folders.id().into(), originals);
    }

    pub fn release_originals(&self, folders: &Folders) {
        lock(&self.held_originals).remove(folders.id());
    }

    /// Puts a run's changes into its workspace. Its containers must be gone. It is safe to repeat.
    pub async fn keep(&self, folders: &Folders, manifest: &Manifest) -> Result<()> {
        let marker = done_marker(folders);
        if marker.exists() {
            return Ok(());
        }
        Workspace::open(&folders.workspace, self.owner, Modules::Plain)?.unlock()?;
        let changed = self.changed_folders(folders, manifest).await?;
        if changed.is_empty() {
            return Ok(());
        }
        if let Some(quotas) = &self.quotas {
            quotas.remove_limit(&folders.workspace)?;
        }
        let mut job = self.jobs.create(&self.images.local_default().await?)?;
        job.ignore_shutdown();
        let kept = self.keep_in(&mut job, folders, changed).await;
        let removed = job.remove_container().await;
        job.finish().await;
        removed?;
        if kept.is_err() {
            self.undo_keep(folders, manifest).await?;
            return kept;
        }
        blocking(move || {
            let mark = || {
                rustix::fs::syncfs(File::create(marker.with_extension("new"))?)?;
                fs::rename(marker.with_extension("new"), &marker)?;
                sync_parent(&marker)
            };
            mark().doing("note that the changes are kept")
        })
        .await
    }

    /// Removes what [`Self::keep`] has written, for a run that goes on or whose save lacks room. Its layers have it all.
    pub async fn undo_keep(&self, folders: &Folders, manifest: &Manifest) -> Result<()> {
        let marker = done_marker(folders);
        let workspace = Workspace::open(&folders.workspace, self.owner, Modules::Plain)?;
        let paths = manifest.writable.paths().iter().map(String::as_str);
        let names: Vec<String> = paths.chain([MODULES_PATH]).map(name_of).collect();
        blocking(move || {
            if marker.exists() {
                let removed = fs::remove_file(&marker).and_then(|()| sync_parent(&marker));
                removed.doing("note that the changes are no longer kept")?;
            }
            for name in names {
                // A copy that stays only takes room, and the next one replaces it.
                let _ = workspace.remove(&format!("{CHANGES}/{name}").parse()?);
            }
            Ok(())
        })
        .await
    }

    async fn changed_folders(&self, folders: &Folders, manifest: &Manifest) -> Result<Vec<WritableFolder>> {
        let image = manifest.image_by_id();
        let plan = WritablePlan {
            folders: manifest.writable.clone(),
            is_copy: manifest.copies_writable,
        };
        let mut changed = plan.layers(&self.templates, &image, folders).await?.folders;
        let upper = if manifest.overlay {
            folders.overlay_upper_folder()
        } else {
            folders.workspace.join(MODULES)
        };
        if may_have_changed_packages(&upper, manifest.overlay) {
            let work = folders.overlay_work_folder();
            if manifest.overlay && !work.exists() {
                folders.make_folder_like_workspace(&work, 0o755, Some(self.owner))?;
            }
            let lower = self.templates.get_for_save(&image).await?.folder.join(MODULES);
            changed.push(WritableFolder {
                path: MODULES_PATH.into(),
                layers: Overlay { lower, upper, work },
                is_copy: !manifest.overlay,
            });
        }
        Ok(changed)
    }

    async fn keep_in(&self, job: &mut Job, folders: &Folders, changed: Vec<WritableFolder>) -> Result<()> {
        job.spec.mounts.push(Mount::writable(&folders.workspace, WORKSPACE));
        let floor = self.floor.for_save(&folders.workspace);
        let mut commands = Vec::new();
        for (index, mut folder) in changed.into_iter().enumerate() {
            // The helper takes an empty path for a layer that does not exist.
            let [current, mut original, mut upper] =
                ["current", "original", "upper"].map(|view| format!("{LAYERS_IN_CONTAINER}/{view}-{index}"));
            if is_real_folder(&folder.layers.lower) {
                job.spec.mounts.push(Mount::read_only(&folder.layers.lower, &original));
            } else {
                original.clear();
            }
            if folder.is_copy {
                upper.clear();
            } else {
                job.spec.mounts.push(Mount::read_only(&folder.layers.upper, &upper));
            }
            let out = format!("{WORKSPACE}/{CHANGES}/{}", name_of(&folder.path));
            let mut arguments = vec![current.clone(), original, upper, out, floor.0.to_string()];
            if folder.path == MODULES_PATH {
                arguments.extend(MODULE_CACHES.map(str::to_owned));
            }
            commands.push(arguments);
            folder.path = current;
            job.spec.writable.push(folder);
        }
        job.start().await?;
        for arguments in &commands {
            let mut argv = vec![HELPER, "keep-changes"];
            argv.extend(arguments.iter().map(String::as_str));
            job.run(&argv).await?;
        }
        Ok(())
    }
}

/// The engine would follow a link when it mounts the folder. Nothing runs that could swap it after this check.
fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// Most runs change only caches there, and their endings need no container.
fn may_have_changed_packages(folder: &Path, is_upper_layer: bool) -> bool {
    let is_cache = |entry: fs::DirEntry| MODULE_CACHES.iter().any(|name| entry.file_name() == *name);
    let has_only_caches =
        || fs::read_dir(folder).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_cache)));
    is_real_folder(folder) && !(is_upper_layer && has_only_caches())
}

/// Applies the changes that a restored workspace holds. No command may have run in the instance.
pub async fn apply_folder_changes(instance: &Arc<Instance>, floor: DiskFloor) -> Result<RestoredChanges> {
    let mut restored = RestoredChanges::default();
    let list = |workspace: &Arc<Workspace>| workspace.list(&CHANGES.parse()?, MAX_LISTED, &Default::default());
    let entries = match instance.with_workspace(list).await {
        // There is no such folder. After any other error, this run's save would replace changes that it never had.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => return Ok(restored),
        entries => entries?,
    };
    for name in entries.into_iter().filter(|entry| entry.is_dir).map(|entry| entry.name) {
        let writable = instance.spec.writable.iter().map(|folder| folder.path.as_str());
        match writable.chain([MODULES_PATH]).find(|path| name_of(path) == name) {
            Some(path) => {
                apply(instance, &name, path, floor).await?;
                restored.has_applied_modules |= path == MODULES_PATH;
            }
            None => restored.not_applied.push(format!("/{}", name.replace("%2F", "/"))),
        }
    }
    if restored.not_applied.is_empty() {
        instance
            .with_workspace(|workspace| workspace.remove(&CHANGES.parse()?))
            .await?;
    }
    Ok(restored)
}

async fn apply(instance: &Arc<Instance>, name: &str, folder: &str, floor: DiskFloor) -> Result<()> {
    let kept = format!("{WORKSPACE}/{CHANGES}/{name}");
    let floor = floor.0.to_string();
    let request = Request::new(&[HELPER, "apply-changes", &kept, folder, &floor], MAX_APPLY_TIME);
    let process = Process::reserve(instance, Role::Command)?;
    let (exit, output) = process.run_and_capture(request, &CancellationToken::new()).await;
    let what = format!("can't apply the changes to {folder}");
    match exit? {
        exit if exit.success() => Ok(()),
        exit if exit.exit_code == i32::from(NO_ROOM) => Err(Error::no_room().context(what)),
        _ => Err(ErrorKind::Failed.error(what).with_output(output)),
    }
}
