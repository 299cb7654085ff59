//! A run's own view of some of its image's folders.

use crate::{
    engine::{Image, Overlay, WritableFolder},
    error::{Doing, Result},
    model::{WRITABLE_LABEL, WritableFolders},
    node::{Folders, Template, Templates, make_folder},
    workspace::copy::TreeCopier,
};
use std::sync::Arc;

/// What an instance is to have.
#[derive(Clone, Default)]
pub struct WritablePlan {
    pub folders: WritableFolders,
    /// Whether each is a whole copy, because overlays don't work.
    pub is_copy: bool,
}

#[derive(Default)]
pub struct WritableLayers {
    pub folders: Vec<WritableFolder>,
    /// The cache keeps the image's own content for as long as these are held.
    pub originals: Vec<Arc<Template>>,
}

/// The folders that an image asks for itself.
pub fn declared_writable(image: &Image) -> Result<WritableFolders> {
    WritableFolders::from_label(image.labels.get(WRITABLE_LABEL).map_or("", String::as_str))
}

impl WritablePlan {
    /// Copies the folders out of the image, unless the cache has them. It makes nothing in the instance's folders.
    pub async fn layers(&self, templates: &Templates, image: &Image, folders: &Folders) -> Result<WritableLayers> {
        let mut layers = WritableLayers::default();
        for (index, path) in self.folders.paths().iter().enumerate() {
            let original = templates.get_folder(image, path).await?;
            let own = folders.writable_layers_folder().join(index.to_string());
            layers.folders.push(WritableFolder {
                path: path.clone(),
                layers: Overlay {
                    lower: original.folder.clone(),
                    upper: own.join("upper"),
                    work: own.join("work"),
                },
                is_copy: self.is_copy,
            });
            layers.originals.push(original);
            // A run that exists already must be adopted and saved, whatever the limit is by now.
            if !own.exists() {
                templates.check_room_for(&layers.originals)?;
            }
        }
        Ok(layers)
    }
}

pub(super) fn make_layers(writable: &[WritableFolder], folders: &Folders, copier: TreeCopier) -> Result<()> {
    if !writable.is_empty() {
        make_folder(&folders.writable_layers_folder(), 0o755, None)?;
    }
    for WritableFolder { path, layers, is_copy } in writable {
        make_folder(layers.upper.parent().unwrap_or(&layers.upper), 0o755, None)?;
        folders.make_folder_like_workspace(&layers.upper, 0o755, copier.owner)?;
        if *is_copy {
            let copied = copier.copy_contents(&layers.lower, &layers.upper, None);
            copied.doing(format_args!("copy {path}"))?;
        } else {
            folders.make_folder_like_workspace(&layers.work, 0o755, copier.owner)?;
        }
    }
    Ok(())
}
