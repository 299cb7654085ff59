//! Each image's template: the files that a new workspace starts with. It is unpacked once and then only read.

use super::{
    files::{make_folder, names_in, rename_for_removal},
    job::{Job, Jobs},
};
use crate::{
    engine::{Image, Mount},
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
    jobs: Jobs,
    owner: Owner,
    cache: Mutex<Cache>,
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

impl Templates {
    pub fn new(folder: PathBuf, default_image: ImageName, jobs: Jobs, owner: Owner) -> Arc<Self> {
        Arc::new(Self {
            folder,
            default_image,
            jobs,
            owner,
            cache: Mutex::default(),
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
        if template.folder.exists() {
            return Ok(());
        }
        tracing::info!(image = image.id, "unpacking the image's template");
        let mut job = self.jobs.create(image)?;
        let unpacked = self.copy_out(&mut job, template.folder.clone()).await;
        job.finish().await;
        unpacked.map_err(|error| error.context("can't unpack the image's template"))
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
        let unused = self.rename_unused()?;
        blocking(move || unused.iter().try_for_each(|folder| remove_tree(folder))).await
    }

    /// They are renamed under the lock, so that no create finds a template that is half deleted.
    fn rename_unused(&self) -> Result<Vec<PathBuf>> {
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
                renamed.push(rename_for_removal(&self.folder.join(name))?);
            }
        }
        Ok(renamed)
    }
}
