//! What is copied out of an image once and then only read: its template, which a new workspace starts with, its
//! `/etc/passwd`, and the folders that runs have asked to write to.
//!
//! The engine is asked to keep an image for as long as its template is in use.

use super::{
    files::{make_folder, names_in, rename_for_removal, write_atomically},
    image_folder::FolderCopy,
    job::{Job, Jobs},
};
use crate::{
    engine::{Engine, Image, Mount},
    error::{Doing, ErrorKind, Result},
    model::{ImageName, sha256},
    protocol::HELPER,
    remotion::TEMPLATE,
    task::{blocking, lock},
    workspace::{Counted, DiskFloor, Owner, Usage, archive::Limit, remove_tree},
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
/// How long a copy of a writable folder is kept, unless the cache is full.
const FOLDER_KEEP_TIME: Duration = Duration::from_secs(24 * 3600);
const PASSWD_ENDING: &str = "-passwd";
const OUTPUT_IN_CONTAINER: &str = "/.sandbox/out";

/// The folder stays for as long as one of these is held.
pub struct Template {
    pub folder: PathBuf,
    /// How much of the cache's limit it takes, which is nothing for a workspace's template.
    unpacked_bytes: OnceCell<u64>,
}

impl Template {
    /// The `/etc/passwd` for containers of its image.
    pub fn passwd_file(&self) -> PathBuf {
        format!("{}{PASSWD_ENDING}", self.folder.display()).into()
    }

    /// The name of the sandbox's user, whose line is the first in that file.
    pub fn user_name(&self) -> Result<String> {
        let passwd = fs::read_to_string(self.passwd_file()).doing("read the image's users")?;
        Ok(passwd.split([':', '\0']).next().unwrap_or_default().to_owned())
    }
}

#[derive(Clone, Debug)]
pub struct TemplateSettings {
    pub default_image: ImageName,
    /// For the copies of writable folders that no run is using, and for those of any one run.
    pub cache_bytes: Limit,
    pub floor: DiskFloor,
}

pub struct Templates {
    folder: PathBuf,
    settings: TemplateSettings,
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
    /// Does the same for writable folders, by their names in the cache.
    writable_by_name: HashMap<String, LastUse>,
}

struct LastUse {
    template: Arc<Template>,
    time: Instant,
}

impl LastUse {
    fn now(template: &Arc<Template>) -> Self {
        Self {
            template: template.clone(),
            time: Instant::now(),
        }
    }
}

struct UnusedFolder {
    path: PathBuf,
    former_name: String,
}

impl Templates {
    pub fn new(
        folder: PathBuf,
        settings: TemplateSettings,
        engine: Arc<dyn Engine>,
        jobs: Jobs,
        owner: Owner,
    ) -> Arc<Self> {
        Arc::new(Self {
            folder,
            settings,
            engine,
            jobs,
            owner,
            cache: Mutex::default(),
            keeping_images: tokio::sync::Mutex::default(),
        })
    }

    /// Returns the image's template, after unpacking it if this is its first use.
    pub async fn get(&self, image: &Image) -> Result<Arc<Template>> {
        let template = self.entry(self.name_for(image));
        let last_use = LastUse::now(&template);
        lock(&self.cache).by_image_name.insert(image.name.clone(), last_use);
        let unpack = async || self.unpack(image, &template).await.map(|()| 0);
        template.unpacked_bytes.get_or_try_init(unpack).await?;
        Ok(template)
    }

    /// Returns the template of an ended run's image. If the cache has it, the engine need not have the image any more.
    pub async fn get_for_save(&self, image: &Image) -> Result<Arc<Template>> {
        let template = self.entry(self.name_for(image));
        if !template.folder.exists() {
            let unpack = async || self.unpack(image, &template).await.map(|()| 0);
            template.unpacked_bytes.get_or_try_init(unpack).await?;
        }
        Ok(template)
    }

    /// The cache keeps what it has of the image's template and of these folders for as long as the result is held.
    pub fn hold(&self, image: &Image, paths: &[String]) -> Vec<Arc<Template>> {
        let folders = paths.iter().map(|path| self.name_for_folder(image, path));
        folders
            .chain([self.name_for(image)])
            .map(|name| self.entry(name))
            .collect()
    }

    /// Returns a copy of one of the image's folders, which belongs to the sandbox's user.
    pub async fn get_folder(&self, image: &Image, path: &str) -> Result<Arc<Template>> {
        let name = self.name_for_folder(image, path);
        let template = self.entry(name.clone());
        let is_new = !template.unpacked_bytes.initialized();
        let copy = || self.copy_folder(image, path, template.folder.clone());
        template.unpacked_bytes.get_or_try_init(copy).await?;
        lock(&self.cache).writable_by_name.insert(name, LastUse::now(&template));
        if is_new && let Err(error) = self.make_room().await {
            tracing::warn!(%error, "can't remove an image's folder from the full cache");
        }
        Ok(template)
    }

    /// Fails if one run's folders are together larger than the whole cache.
    pub fn check_room_for(&self, folders: &[Arc<Template>]) -> Result<()> {
        let bytes: u64 = folders.iter().filter_map(|folder| folder.unpacked_bytes.get()).sum();
        let Limit { max, setting } = self.settings.cache_bytes;
        if bytes > max {
            return Err(ErrorKind::TooLarge.error(format!("the writable folders are together larger than {setting}")));
        }
        Ok(())
    }

    fn name_for(&self, image: &Image) -> String {
        let (user, _) = self.owner;
        format!("{}-{user}", image.id.trim_start_matches("sha256:"))
    }

    fn name_for_folder(&self, image: &Image, path: &str) -> String {
        format!("{}-{}", self.name_for(image), sha256(path.as_bytes()))
    }

    fn entry(&self, name: String) -> Arc<Template> {
        let template = Template {
            folder: self.folder.join(&name),
            unpacked_bytes: OnceCell::new(),
        };
        let mut cache = lock(&self.cache);
        cache.by_folder_name.entry(name).or_insert(Arc::new(template)).clone()
    }

    async fn unpack(&self, image: &Image, template: &Template) -> Result<()> {
        self.keep_image(image).await?;
        if template.folder.exists() && template.passwd_file().exists() {
            return Ok(());
        }
        tracing::info!(image = image.id, "unpacking the image's template");
        let mut job = self.jobs.create(image)?;
        let unpacked = self.copy_out(&mut job, template).await;
        job.finish().await;
        unpacked.map_err(|error| error.context("can't unpack the image's template"))
    }

    /// Returns the size of the copy.
    async fn copy_folder(&self, image: &Image, path: &str, destination: PathBuf) -> Result<u64> {
        if !destination.exists() {
            tracing::info!(image = image.id, path, "copying a writable folder out of the image");
            let copy = FolderCopy {
                engine: &*self.engine,
                path,
                destination: destination.clone(),
                owner: self.owner,
                max_bytes: self.settings.cache_bytes,
                floor: self.settings.floor,
            };
            let mut job = self.jobs.create(image)?;
            let copied = copy.run_in(&mut job).await;
            job.finish().await;
            copied?;
        }
        let mut usage = Usage::default();
        blocking(move || {
            usage
                .add(&destination, u64::MAX, Counted::AllBlocks)
                .map(|()| usage.bytes)
        })
        .await
    }

    /// Removes the writable folders that were used longest ago, until the rest fit or are all in use.
    async fn make_room(&self) -> Result<()> {
        while let Some(path) = self.rename_oldest_if_full()? {
            blocking(move || remove_tree(&path)).await?;
        }
        Ok(())
    }

    fn rename_oldest_if_full(&self) -> Result<Option<PathBuf>> {
        /// One is in each of the cache's maps.
        const OWN_REFERENCES: usize = 2;
        let mut cache = lock(&self.cache);
        let folders = &cache.writable_by_name;
        let bytes: u64 = folders
            .values()
            .filter_map(|used| used.template.unpacked_bytes.get())
            .sum();
        let unused = folders
            .iter()
            .filter(|(_, used)| Arc::strong_count(&used.template) == OWN_REFERENCES);
        let oldest = unused.min_by_key(|(_, used)| used.time).map(|(name, _)| name.clone());
        let Some(name) = oldest.filter(|_| bytes > self.settings.cache_bytes.max) else {
            return Ok(None);
        };
        cache.writable_by_name.remove(&name);
        cache.by_folder_name.remove(&name);
        rename_for_removal(&self.folder.join(name)).map(Some)
    }

    async fn keep_image(&self, image: &Image) -> Result<()> {
        let _keeping = self.keeping_images.lock().await;
        self.engine.keep_image(&image.id).await
    }

    async fn copy_out(&self, job: &mut Job, template: &Template) -> Result<()> {
        let staging = job.folders.private.join("template");
        make_folder(&staging, 0o755, Some(self.owner))?;
        job.spec.mounts.push(Mount::writable(&staging, OUTPUT_IN_CONTAINER));
        job.start().await?;
        let passwd = job.run(&[HELPER, "passwd"]).await?;
        write_atomically(&template.passwd_file(), passwd.as_bytes(), 0o444)?;
        // An earlier release may have unpacked the template, and it made no such file.
        if template.folder.exists() {
            return Ok(());
        }
        let destination = template.folder.clone();
        let floor = self.settings.floor.0.to_string();
        job.run(&[HELPER, "unpack", TEMPLATE, OUTPUT_IN_CONTAINER, &floor])
            .await?;
        // It is synced before it gets its name, so that a power cut can't leave half a template.
        let keep = move || {
            rustix::fs::syncfs(File::open(&staging)?)?;
            fs::rename(&staging, destination)
        };
        blocking(move || keep().doing("keep the template")).await
    }

    /// Removes the templates that nothing holds, those of earlier daemons included.
    pub async fn remove_unused(&self) -> Result<()> {
        self.make_room().await?;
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
        let default_image = self.settings.default_image.as_str();
        cache
            .by_image_name
            .retain(|name, last_use| name == default_image || last_use.time.elapsed() < KEEP_TIME);
        cache
            .writable_by_name
            .retain(|_, last_use| last_use.time.elapsed() < FOLDER_KEEP_TIME);
        cache
            .by_folder_name
            .retain(|_, template| Arc::strong_count(template) > 1);
        let mut renamed = Vec::new();
        for name in names_in(&self.folder)? {
            // A passwd file has a longer name while it is being written.
            if !cache
                .by_folder_name
                .contains_key(name.split(PASSWD_ENDING).next().unwrap_or(&name))
            {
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
