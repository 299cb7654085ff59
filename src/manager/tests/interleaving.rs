//! Random creates, commands, endings and faults, interleaved.

use super::fake::{self, World};
use crate::{Command, ExecutionId, Result, Sandboxes, manager::RunOptions, task::lock};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::sleep;

/// What the clients have seen.
#[derive(Default)]
struct Seen {
    owners: HashMap<String, ExecutionId>,
    /// Files that were written under the key, and acknowledged.
    written: HashSet<String>,
    successes: usize,
}

impl Seen {
    fn is_enough(&self) -> bool {
        self.successes > 20 && self.owners.len() > 10 && !self.written.is_empty()
    }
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
            let options = RunOptions {
                key: (dice == 0).then(|| "key".into()),
                ..RunOptions::default()
            };
            let before = lock(seen).written.clone();
            let sandbox = sandboxes.create_with(id, &options).await?.sandbox;
            assert_eq!(
                *lock(seen).owners.entry(sandbox.container_name().into()).or_insert(id),
                id
            );
            let live = sandboxes.list();
            assert!(
                live.len() <= 4
                    && live
                        .iter()
                        .filter(|sandbox| sandbox.manifest().lock().key.is_some())
                        .count()
                        <= 1
            );
            if sandbox.manifest().lock().key.is_some() {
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
        let (sandboxes, world) = fake::start(folder.path(), &[("MAX_SANDBOXES", "4"), ("SANDBOX_TTL", "30ms")]).await;
        lock(&world).faults = Some(fastrand::Rng::with_seed(seed));
        let ids = [(); 6].map(|()| ExecutionId::random());
        let seen = Arc::<Mutex<Seen>>::default();
        let client = |index| {
            let sandboxes = sandboxes.clone();
            let world = world.clone();
            let seen = seen.clone();
            tokio::spawn(async move {
                let mut random = fastrand::Rng::with_seed(seed * 100 + index);
                // On a busy machine more steps come to nothing, so more are made.
                for _ in (0..5000).take_while(|&done| done < 200 || !lock(&seen).is_enough()) {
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
        fake::finish(&sandboxes, &world).await;
        assert!(lock(&seen).is_enough());
    }
}
