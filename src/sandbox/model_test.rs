//! The lifecycle on an engine in memory: random creates, commands, endings and faults, interleaved.

use super::{
    Options, Sandboxes, Settings,
    host::{Ground, Host},
    probe::Findings,
    root::Root,
};
use crate::{
    Command, ErrorKind, ExecutionId, Result,
    engine::{Container, Engine, Image, Load},
    model::ImageName,
    runner::{Pipe, wire::*},
    task::lock,
};
use async_trait::async_trait;
use futures::StreamExt;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    time::sleep,
};
use tokio_util::{io::ReaderStream, sync::CancellationToken};

#[derive(Default)]
struct World {
    /// Each with the token that kills it.
    containers: HashMap<String, CancellationToken>,
    /// The container that each command ran in.
    ran: HashMap<String, String>,
    violations: Vec<String>,
    faults: Option<fastrand::Rng>,
}

#[derive(Default)]
struct Fake(Arc<Mutex<World>>);

impl Fake {
    /// Takes a moment, and fails now and then: before it has had its effect, or after.
    async fn call<T>(&self, effect: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        let dice = lock(&self.0).faults.as_mut().map_or(2, |random| random.u64(..40));
        sleep(Duration::from_micros(dice * 50)).await;
        let outcome = (dice != 0).then(|| effect(&mut lock(&self.0)));
        outcome.filter(|_| dice != 1).unwrap_or_else(|| Err(ErrorKind::Unavailable.error("a fault")))
    }
}

async fn be_runner(mut pipe: DuplexStream, container: String, world: Arc<Mutex<World>>) -> std::io::Result<()> {
    loop {
        let (kind, mut payload) = (pipe.read_u8().await?, vec![0; pipe.read_u32().await? as usize]);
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
        self.call(|_| Ok(Some(Image { id: "image".into(), name: name.as_str().into(), ..Image::default() }))).await
    }

    async fn pull(&self, _: &ImageName, _: Duration) -> Result<()> {
        unreachable!("the image was built here")
    }

    async fn start(&self, container: &Container) -> Result<()> {
        self.call(|world| {
            if world.containers.insert(container.name.clone(), CancellationToken::new()).is_some() {
                world.violations.push("a container was started over another".into());
            }
            Ok(())
        })
        .await
    }

    async fn attach(&self, container: &str) -> Result<Pipe> {
        let running =
            |world: &mut World| world.containers.get(container).filter(|killed| !killed.is_cancelled()).cloned();
        let killed = self.call(|world| running(world).ok_or_else(|| ErrorKind::Conflict.error("it is down"))).await?;
        let (ours, theirs) = tokio::io::duplex(4096);
        tokio::spawn(killed.run_until_cancelled_owned(be_runner(theirs, container.into(), self.0.clone())));
        let (output, input) = tokio::io::split(ours);
        Ok(Pipe { input: Box::pin(input), output: ReaderStream::new(output).boxed() })
    }

    async fn remove(&self, container: &str) -> Result<()> {
        self.call(|world| Ok(world.containers.remove(container).inspect(CancellationToken::cancel))).await.map(drop)
    }

    async fn containers(&self) -> Result<Vec<String>> {
        self.call(|world| Ok(world.containers.keys().cloned().collect())).await
    }

    fn name(&self) -> &'static str {
        "fake"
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

/// What the clients have seen.
#[derive(Default)]
struct Seen {
    owners: HashMap<String, ExecutionId>,
    /// Files that were written under the key, and acknowledged.
    written: HashSet<String>,
    successes: usize,
}

async fn step(
    sandboxes: &Sandboxes,
    id: ExecutionId,
    dice: u8,
    world: &Mutex<World>,
    seen: &Mutex<Seen>,
) -> Result<()> {
    let name = ExecutionId::random().to_string();
    match dice {
        0..4 => {
            let (options, before) =
                (Options { key: (dice == 0).then(|| "key".into()), ..Options::default() }, lock(seen).written.clone());
            let sandbox = sandboxes.create_with(id, &options).await?.sandbox;
            assert_eq!(*lock(seen).owners.entry(sandbox.container_name().into()).or_insert(id), id);
            let live = sandboxes.list();
            assert!(live.len() <= 4 && live.iter().filter(|sandbox| sandbox.origin().key.is_some()).count() <= 1);
            if sandbox.origin().key.is_some() {
                let names: HashSet<String> = sandbox.list("").await?.into_iter().map(|entry| entry.name).collect();
                assert!(names.is_superset(&before), "a saved write was lost");
                sandbox.write(&name, "").await?;
                lock(seen).written.insert(name);
            }
        }
        4..8 => {
            let sandbox = sandboxes.get(id)?;
            if sandbox.exec(Command::new(&name, [""; 0])).await?.exit.success() {
                assert_eq!(lock(world).ran[&name], sandbox.container_name());
                lock(seen).successes += 1;
            }
        }
        8 => sandboxes.destroy(id).await?,
        9 => {
            let name = sandboxes.get(id)?.container_name().to_owned();
            lock(world).containers.get(&name).inspect(|killed| killed.cancel());
        }
        _ => sleep(Duration::from_millis(15)).await,
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn any_interleaving_leaks_nothing_loses_nothing_and_runs_nothing_twice() {
    for seed in 0..4 {
        let folder = tempfile::tempdir().unwrap();
        let vars = [
            ("SANDBOX_ROOT", folder.path().to_str().unwrap()),
            ("SANDBOX_EXEC_ALLOW", "*"),
            ("MAX_SANDBOXES", "4"),
            ("SANDBOX_TTL", "30ms"),
            ("SANDBOX_MIN_FREE_DISK", "0"),
        ];
        let (settings, engine) = (Settings::from_vars(vars).unwrap(), Fake::default());
        let (root, world) = (Root::open(&settings.root, Some("host".into())).unwrap(), engine.0.clone());
        let owner = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let host = Host::new(
            Arc::new(Ground::new(settings, Arc::new(engine), root)),
            Findings { owner, no_overlay: Some("there is no kernel".into()), unenforced: None, limits_cpu: true },
        )
        .unwrap();
        let image = host.ground.local_image(&host.ground.settings.image).await.unwrap();
        std::fs::create_dir(host.ground.root.templates().join(format!("image-{}", owner.0))).unwrap();
        host.templates.get(&image).await.unwrap();
        let sandboxes = Sandboxes::on(Arc::new(host)).await.unwrap();

        lock(&world).faults = Some(fastrand::Rng::with_seed(seed));
        let (ids, seen) = ([(); 6].map(|()| ExecutionId::random()), Arc::<Mutex<Seen>>::default());
        let client = |index| {
            let (sandboxes, world, seen) = (sandboxes.clone(), world.clone(), seen.clone());
            tokio::spawn(async move {
                let mut random = fastrand::Rng::with_seed(seed * 100 + index);
                for _ in 0..200 {
                    // Some callers hang up.
                    let patience = Duration::from_millis(if random.u8(..8) == 0 { random.u64(..4) } else { 60_000 });
                    let done = tokio::time::timeout(
                        patience,
                        step(&sandboxes, ids[random.usize(..6)], random.u8(..12), &world, &seen),
                    )
                    .await;
                    assert!(done.is_ok() || patience.as_secs() == 0, "a request hangs");
                }
            })
        };
        futures::future::try_join_all((0..8).map(client)).await.unwrap();
        lock(&world).faults = None;
        sandboxes.shutdown().await.unwrap();

        let (world, seen) = (lock(&world), lock(&seen));
        assert!(
            world.violations.is_empty() && world.containers.is_empty(),
            "{:?} {:?}",
            world.violations,
            world.containers.keys()
        );
        let count = |path: &str| std::fs::read_dir(folder.path().join(path)).unwrap().count();
        assert_eq!((count(""), count(".executor/cells/host"), sandboxes.host.keeper.holds().len()), (1, 0, 0));
        assert!(seen.successes > 20 && seen.owners.len() > 10 && !seen.written.is_empty());
    }
}
