//! Starts a sandbox's container, and receives its handles.

use super::loopback::Loopback;
use crate::{
    engine::{ContainerSpec, Engine},
    error::{Doing, Result},
    node::{Folders, ProjectQuotas, make_folder},
    protocol::HANDOFF_FOLDER,
    task::blocking,
    workspace::{MODULES, Modules, Owner, Workspace, handoff, remove_tree},
};
use std::{path::Path, sync::Arc};

pub struct Handles {
    /// The workspace as the container sees it.
    pub workspace: Arc<Workspace>,
    /// There is none if the container hands over no descriptors.
    pub loopback: Option<Arc<Loopback>>,
}

pub async fn start_container(
    engine: &dyn Engine,
    spec: &ContainerSpec,
    folders: &Folders,
    owner: Owner,
    quotas: Option<&Arc<ProjectQuotas>>,
) -> Result<Handles> {
    let workspace = folders.workspace.clone();
    if !spec.mounts.iter().any(|mount| mount.target == HANDOFF_FOLDER) {
        engine.start(spec).await?;
        return Ok(Handles {
            workspace: Arc::new(Workspace::open(&workspace, owner, Modules::Plain)?),
            loopback: None,
        });
    }
    // Mounting an overlay makes a folder. With a full quota that fails, and the kernel mounts it read-only.
    let _lifted_limit = match quotas {
        Some(quotas) => quotas.lift_limit(&workspace)?,
        None => None,
    };
    let handoff_folder = folders.handoff_folder();
    let prepare = {
        let mount_point = workspace.join(MODULES);
        let overlay = spec.overlay.clone();
        let handoff_folder = handoff_folder.clone();
        move || {
            if let Some(overlay) = overlay {
                make_overlay_folders(&mount_point, &overlay.work, owner)?;
            }
            remove_tree(&handoff_folder)?;
            make_folder(&handoff_folder, 0o755, Some(owner))
        }
    };
    blocking(prepare).await?;
    engine.start(spec).await?;
    let overlays = handoff::Overlays {
        on_modules: spec.overlay.is_some(),
        on_image_folders: spec.writable.iter().any(|folder| !folder.is_copy),
    };
    let handoff = blocking(move || handoff::receive(&handoff_folder, &workspace, owner, overlays)).await?;
    let loopback = Loopback::new(handoff.init).doing("keep the connection to the container")?;
    Ok(Handles {
        workspace: Arc::new(handoff.workspace),
        loopback: Some(Arc::new(loopback)),
    })
}

fn make_overlay_folders(mount_point: &Path, work_folder: &Path, owner: Owner) -> Result<()> {
    // An earlier container may have left a link, which the engine would follow when it mounts.
    if !mount_point.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        remove_tree(mount_point)?;
        make_folder(mount_point, 0o755, Some(owner))?;
    }
    if !work_folder.exists() {
        make_folder(work_folder, 0o755, Some(owner))?;
    }
    Ok(())
}
