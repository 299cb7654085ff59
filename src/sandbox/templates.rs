//! Each image's template, unpacked once and then only read.

use super::{
    host::Ground,
    job::Job,
    root::{make_folder, names_in},
};
use crate::{
    engine::{Image, Mount},
    error::{Doing, Result},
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
use uuid::Uuid;

/// How long the template of an image other than the default one is kept for a next run.
const KEPT: Duration = Duration::from_secs(3600);

/// The folder stays for as long as one of these is held.
pub struct Template {
    pub folder: PathBuf,
    unpacked: OnceCell<()>,
}

pub struct Templates {
    ground: Arc<Ground>,
    owner: Owner,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_name: HashMap<String, Arc<Template>>,
    /// By the image's name. Kept even while no sandbox uses it, since the next one will.
    latest: HashMap<String, (Arc<Template>, Instant)>,
}

impl Templates {
    pub fn new(ground: Arc<Ground>, owner: Owner) -> Self {
        Self { ground, owner, known: Mutex::default() }
    }

    pub async fn get(&self, image: &Image) -> Result<Arc<Template>> {
        let name = format!("{}-{}", image.id.trim_start_matches("sha256:"), self.owner.0);
        let folder = self.ground.root.templates().join(&name);
        let template = {
            let mut known = lock(&self.known);
            let template = known
                .by_name
                .entry(name)
                .or_insert_with(|| Arc::new(Template { folder, unpacked: OnceCell::new() }))
                .clone();
            known.latest.insert(image.name.clone(), (template.clone(), Instant::now()));
            template
        };
        template.unpacked.get_or_try_init(|| self.unpack(image, &template)).await?;
        Ok(template)
    }

    async fn unpack(&self, image: &Image, template: &Template) -> Result<()> {
        const OUT: &str = "/.sandbox/out";
        if template.folder.exists() {
            return Ok(());
        }
        tracing::info!(image = image.id, "unpacking the image's template");
        let mut job = Job::new(&self.ground, image)?;
        let (staged, folder) = (job.folders.private.join("template"), template.folder.clone());
        job.container.mounts.push(Mount { source: staged.clone(), target: OUT, writable: true });
        let unpacked = async {
            make_folder(&staged, 0o755, Some(self.owner))?;
            job.start().await?;
            job.run(&[HELPER, "unpack", TEMPLATE, OUT]).await?;
            blocking(move || {
                // On disk before it gets its name, so that a power cut can't leave half a template.
                let synced = File::open(&staged).and_then(|staged| Ok(rustix::fs::syncfs(staged)?));
                synced.and_then(|()| fs::rename(&staged, folder)).doing("keep the template")
            })
            .await
        };
        let unpacked = unpacked.await;
        job.finish(unpacked).await.map_err(|error| error.context("can't unpack the image's template"))
    }

    /// Removes the templates that nothing holds, those of earlier runs included.
    pub async fn collect_garbage(&self) -> Result<()> {
        let all = self.ground.root.templates();
        let mut doomed = Vec::new();
        {
            let mut known = lock(&self.known);
            known.latest.retain(|name, (_, used)| name == self.ground.settings.image.as_str() || used.elapsed() < KEPT);
            known.by_name.retain(|_, template| Arc::strong_count(template) > 1);
            for name in names_in(&all)?.into_iter().filter(|name| !known.by_name.contains_key(name)) {
                // Renamed under the lock, so that no one finds it half deleted.
                let aside = all.join(format!("unused-{}", Uuid::new_v4()));
                fs::rename(all.join(name), &aside).doing("set an unused template aside")?;
                doomed.push(aside);
            }
        }
        blocking(move || doomed.iter().try_for_each(|folder| remove_tree(folder))).await
    }
}
