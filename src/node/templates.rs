//! Each image's template: the files that a new workspace starts with. It is unpacked once and then only read.
//!
//! The engine is asked to keep an image for as long as its template is in use.

use super::{
    files::{make_folder, names_in, rename_for_removal},
    job::{Job, Jobs},
};
use crate::{
    engine::{Engine, Image, Mount},
    error::{Doing, Result},
    model::ImageName,
    protocol::HELPER,
    remotion::TEMPLATE,
    task::{blocking, lock},
    workspace::{Owner, remove_tree},
};
use std::{
    collections::HashMap,
    fs::{self, File},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::sync::OnceCell;

/// How long the template of an image other than the default one is kept for a next run.
const KEEP_TIME: Duration = Duration::from_secs(3600);
const OUTPUT_IN_CONTAINER: &str = "/.sandbox/out";

/// The folder stays for as long as one of these is held.
pub struct Template {
    pub folder: PathBuf,
    unpacked: OnceCell<()>,
}

pub struct Templates {
    folder: PathBuf,
    default_image: ImageName,
    engine: Arc<dyn Engine>,
    jobs: Jobs,
    owner: Owner,
    cache: Mutex<Cache>,
    /// Held while an image is kept or released, so that a release can't undo a later request to keep it.
    keeping_images: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Cache {
    by_folder_name: HashMap<String, Arc<Template>>,
    /// Keeps each image's newest template even while no sandbox uses it, because the next one will.
    by_image_name: HashMap<String, LastUse>,
}

struct LastUse {
    _template: Arc<Template>,
    time: Instant,
}

struct UnusedFolder {
    path: PathBuf,
    former_name: String,
}

impl Templates {
    pub fn new(
        folder: PathBuf,
        default_image: ImageName,
        engine: Arc<dyn Engine>,
        jobs: Jobs,
        owner: Owner,
    ) -> Arc<Self> {
        Arc::new(Self {
            folder,
            default_image,
            engine,
            jobs,
            owner,
            cache: Mutex::default(),
            keeping_images: tokio::sync::Mutex::default(),
        })
    }

    /// Returns the image's template, after unpacking it if this is its first use.
    pub async fn get(&self, image: &Image) -> Result<Arc<Template>> {
        let template = self.note_use(image);
        template
            .unpacked
            .get_or_try_init(|| self.unpack(image, &template))
            .await?;
        Ok(template)
    }

    fn note_use(&self, image: &Image) -> Arc<Template> {
        let (user, _) = self.owner;
        let name = format!("{}-{user}", image.id.trim_start_matches("sha256:"));
        let folder = self.folder.join(&name);
        let mut cache = lock(&self.cache);
        let entry = cache.by_folder_name.entry(name);
        let template = entry
            .or_insert_with(|| {
                Arc::new(Template {
                    folder,
                    unpacked: OnceCell::new(),
                })
            })
            .clone();
        cache.by_image_name.insert(
            image.name.clone(),
            LastUse {
                _template: template.clone(),
                time: Instant::now(),
            },
        );
        template
    }

    async fn unpack(&self, image: &Image, template: &Template) -> Result<()> {
        self.keep_image(image).await?;
        if template.folder.exists() {
            return Ok(());
        }
        tracing::info!(image = image.id, "unpacking the image's template");
        let mut job = self.jobs.create(image)?;
        let unpacked = self.copy_out(&mut job, template.folder.clone()).await;
        job.finish().await;
        unpacked.map_err(|error| error.context("can't unpack the image's template"))
    }

    async fn keep_image(&self, image: &Image) -> Result<()> {
        let _keeping = self.keeping_images.lock().await;
        self.engine.keep_image(&image.id).await
    }

    async fn copy_out(&self, job: &mut Job, destination: PathBuf) -> Result<()> {
        let staging = job.folders.private.join("template");
        make_folder(&staging, 0o755, Some(self.owner))?;
        job.spec.mounts.push(Mount::writable(&staging, OUTPUT_IN_CONTAINER));
        job.start().await?;
        job.run(&[HELPER, "unpack", TEMPLATE, OUTPUT_IN_CONTAINER]).await?;
        // It is synced before it gets its name, so that a power cut can't leave half a template.
        let keep = move || {
            rustix::fs::syncfs(File::open(&staging)?)?;
            fs::rename(&staging, destination)
        };
        blocking(move || keep().doing("keep the template")).await
    }

    /// Removes the templates that nothing holds, those of earlier daemons included.
    pub async fn remove_unused(&self) -> Result<()> {
        for unused in self.rename_unused()? {
            blocking(move || remove_tree(&unused.path)).await?;
            let image_id = image_id_in(&unused.former_name);
            let _keeping = self.keeping_images.lock().await;
            if !self.image_ids_in_use().iter().any(|in_use| in_use == image_id) {
                self.release_image(image_id).await;
            }
        }
        Ok(())
    }

    /// Called at a shutdown that leaves no run behind. The templates stay for the next start.
    pub async fn release_images(&self) {
        for image_id in self.image_ids_in_use() {
            self.release_image(&image_id).await;
        }
    }

    fn image_ids_in_use(&self) -> Vec<String> {
        let cache = lock(&self.cache);
        let folder_names = cache.by_folder_name.keys();
        folder_names.map(|name| image_id_in(name).to_owned()).collect()
    }

    /// A failure costs only the image's disk space.
    async fn release_image(&self, image_id: &str) {
        if let Err(error) = self.engine.release_image(image_id).await {
            tracing::warn!(%error, "can't release an unused image");
        }
    }

    /// They are renamed under the lock, so that no create finds a template that is half deleted.
    fn rename_unused(&self) -> Result<Vec<UnusedFolder>> {
        let mut cache = lock(&self.cache);
        let default_image = self.default_image.as_str();
        cache
            .by_image_name
            .retain(|name, last_use| name == default_image || last_use.time.elapsed() < KEEP_TIME);
        cache
            .by_folder_name
            .retain(|_, template| Arc::strong_count(template) > 1);
        let mut renamed = Vec::new();
        for name in names_in(&self.folder)? {
            if !cache.by_folder_name.contains_key(&name) {
                renamed.push(UnusedFolder {
                    path: rename_for_removal(&self.folder.join(&name))?,
                    former_name: name,
                });
            }
        }
        Ok(renamed)
    }
}

/// A template's folder is named after its image's id and its owner's uid.
fn image_id_in(folder_name: &str) -> &str {
    folder_name.split('-').next().unwrap_or_default()
}
