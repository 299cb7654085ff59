//! An engine in memory, and sandboxes on it.

use crate::{
    ErrorKind, Result,
    engine::{ContainerSpec, Engine, Image, Load},
    manager::{
        Sandboxes, Settings,
        startup::{CheckedMachine, Startup},
    },
    model::ImageName,
    node::{Root, TrialFindings},
    protocol::*,
    runner::Pipe,
    task::lock,
};
use async_trait::async_trait;
use futures::StreamExt;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    time::sleep,
};
use tokio_util::{io::ReaderStream, sync::CancellationToken};

pub async fn start(root: &Path, settings: &[(&str, &str)]) -> (Sandboxes, Arc<Mutex<World>>) {
    let usual = [
        ("SANDBOX_ROOT", root.to_str().unwrap()),
        ("SANDBOX_HOST_ID", "host"),
        ("SANDBOX_EXEC_ALLOW", "*"),
        ("SANDBOX_MIN_FREE_DISK", "0"),
    ];
    let settings = Settings::from_vars([&usual, settings].concat()).unwrap();
    let engine = Fake::default();
    let world = engine.0.clone();
    lock(&world).root = root.into();
    let root = Root::open(&settings.root).unwrap();
    let user = rustix::process::geteuid().as_raw();
    let owner = (user, rustix::process::getegid().as_raw());
    let findings = TrialFindings {
        renames_image_folders: true,
        owner,
        overlay_problem: Some("there is no kernel".into()),
        unenforced_limits: None,
        enforces_cpu_limit: true,
    };
    let image = engine.image(&settings.images.default).await.unwrap().unwrap();
    std::fs::create_dir(root.templates().join(format!("image-{user}"))).unwrap();
    let startup = Startup::new(settings, root, Arc::new(engine));
    let templates = startup.open_templates(&image, owner).await.unwrap();
    let machine = CheckedMachine {
        findings,
        extra_ca: None,
        templates,
        egress_proxies: None,
        quotas: Err("there is no kernel".into()),
    };
    (Sandboxes::new(startup.finish(machine, None).await.unwrap()), world)
}

/// Shuts down, and checks that no container, folder or reserved name is left.
pub async fn finish(sandboxes: &Sandboxes, world: &Mutex<World>) {
    sandboxes.shutdown().await.unwrap();
    let world = lock(world);
    assert!(world.violations.is_empty(), "{:?}", world.violations);
    assert!(world.containers.is_empty(), "{:?}", world.containers.keys());
    let count = |path: &str| std::fs::read_dir(world.root.join(path)).unwrap().count();
    assert_eq!(
        (
            count(""),
            count(".executor/cells/host"),
            sandboxes.saved_workspaces().reservations.all().len()
        ),
        (1, 0, 0)
    );
}

#[derive(Default)]
pub struct World {
    pub root: PathBuf,
    /// Each with the token that kills it.
    pub containers: HashMap<String, CancellationToken>,
    /// The container that each command ran in.
    pub ran: HashMap<String, String>,
    pub violations: Vec<String>,
    pub faults: Option<fastrand::Rng>,
    /// So many of the next calls panic.
    pub panics: usize,
    /// So many of the next runners end at once, as in a container that is dying or has no room for a process.
    pub failing_runners: usize,
}

#[derive(Default)]
struct Fake(Arc<Mutex<World>>);

impl Fake {
    /// Takes a moment, and fails now and then: before it has had its effect, or after.
    async fn call<T>(&self, effect: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        let panics = lock(&self.0).panics;
        if panics > 0 {
            lock(&self.0).panics -= 1;
            panic!("a planted bug");
        }
        let dice = lock(&self.0).faults.as_mut().map_or(2, |random| random.u64(..40));
        sleep(Duration::from_micros(dice * 50)).await;
        let outcome = (dice != 0).then(|| effect(&mut lock(&self.0)));
        outcome
            .filter(|_| dice != 1)
            .unwrap_or_else(|| Err(ErrorKind::Unavailable.error("a fault")))
    }
}

async fn be_runner(mut pipe: DuplexStream, container: String, world: Arc<Mutex<World>>) -> std::io::Result<()> {
    loop {
        let kind = pipe.read_u8().await?;
        let mut payload = vec![0; pipe.read_u32().await? as usize];
        pipe.read_exact(&mut payload).await?;
        if kind == Kind::Ping as u8 {
            pipe.write_all(&frame(Kind::Pong, &[])).await?;
        } else if let Some(mut request) = Request::decode(&payload) {
            {
                let mut world = lock(&world);
                if world.ran.insert(request.argv.remove(0), container.clone()).is_some() {
                    world.violations.push("a command ran twice".into());
                }
            }
            sleep(Duration::from_millis(2)).await;
            pipe.write_all(&Status::new(Cause::Exited, 0).encode()).await?;
        }
    }
}

#[async_trait]
impl Engine for Fake {
    async fn image(&self, name: &ImageName) -> Result<Option<Image>> {
        self.call(|_| {
            Ok(Some(Image {
                id: "image".into(),
                name: name.as_str().into(),
                ..Image::default()
            }))
        })
        .await
    }

    async fn pull(&self, _: &ImageName, _: Duration) -> Result<()> {
        unreachable!("the image was built here")
    }

    async fn keep_image(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn release_image(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn start(&self, container: &ContainerSpec) -> Result<()> {
        self.call(|world| {
            if world
                .containers
                .insert(container.name.clone(), CancellationToken::new())
                .is_some()
            {
                world.violations.push("a container was started over another".into());
            }
            Ok(())
        })
        .await
    }

    async fn attach(&self, container: &str) -> Result<Pipe> {
        let failing_runners = lock(&self.0).failing_runners;
        if failing_runners > 0 {
            lock(&self.0).failing_runners -= 1;
            return Ok(Pipe {
                input: Box::pin(tokio::io::sink()),
                output: futures::stream::empty().boxed(),
            });
        }
        let running = |world: &mut World| {
            world
                .containers
                .get(container)
                .filter(|killed| !killed.is_cancelled())
                .cloned()
        };
        let killed = self
            .call(|world| running(world).ok_or_else(|| ErrorKind::Conflict.error("it is down")))
            .await?;
        let (ours, theirs) = tokio::io::duplex(4096);
        tokio::spawn(killed.run_until_cancelled_owned(be_runner(theirs, container.into(), self.0.clone())));
        let (output, input) = tokio::io::split(ours);
        Ok(Pipe {
            input: Box::pin(input),
            output: ReaderStream::new(output).boxed(),
        })
    }

    async fn kill(&self, container: &str) -> Result<()> {
        self.call(|world| Ok(world.containers.get(container).map(CancellationToken::cancel)))
            .await
            .map(drop)
    }

    async fn pause(&self, _: &str) -> Result<()> {
        unreachable!("these tests fork nothing")
    }

    async fn unpause(&self, _: &str) -> Result<()> {
        unreachable!("these tests fork nothing")
    }

    async fn remove(&self, container: &str) -> Result<()> {
        self.call(|world| Ok(world.containers.remove(container).inspect(CancellationToken::cancel)))
            .await
            .map(drop)
    }

    async fn containers(&self) -> Result<Vec<String>> {
        self.call(|world| Ok(world.containers.keys().cloned().collect())).await
    }

    fn name(&self) -> &'static str {
        "fake"
    }

    fn uses_gvisor(&self) -> bool {
        false
    }

    fn read_folder(&self, _: &str, _: &str) -> futures::stream::BoxStream<'static, Result<bytes::Bytes>> {
        Box::pin(futures::stream::empty())
    }

    async fn load(&self, _: &str) -> Result<Load> {
        Ok(Load::default())
    }

    async fn ping(&self) -> Result<()> {
        Ok(())
    }

    /// It removes nothing, so that whatever the lifecycle leaks is still there to be seen.
    async fn purge(&self) -> Result<()> {
        Ok(())
    }

    async fn prepare(&self) -> Result<()> {
        Ok(())
    }
}
