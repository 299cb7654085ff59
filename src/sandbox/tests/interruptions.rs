//! Changes that are cut short: by an ending, by a caller who hangs up, or by a panic.

use super::fake;
use crate::{ExecutionId, sandbox::Options, task::lock};
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// It catches hangs, and measures nothing.
const PATIENCE: Duration = Duration::from_secs(30);

#[tokio::test(flavor = "multi_thread")]
async fn an_ending_kills_the_processes_that_prolong_file_work() {
    let folder = tempfile::tempdir().unwrap();
    let (sandboxes, world) = fake::start(folder.path(), &[]).await;
    let id = ExecutionId::random();
    let sandbox = sandboxes.create(id).await.unwrap().sandbox;
    let killed = lock(&world).containers[sandbox.container_name()].clone();
    let (has_begun, begun) = tokio::sync::oneshot::channel();
    let work = sandbox.0.cell.files(move |_| {
        has_begun.send(()).unwrap();
        Ok(tokio::runtime::Handle::current().block_on(timeout(PATIENCE, killed.cancelled())).is_ok())
    });
    let end = async {
        begun.await.unwrap();
        sandboxes.destroy(id).await.unwrap();
    };
    assert!(tokio::join!(work, end).0.unwrap(), "the container ran for as long as the file work");
    fake::finish(&sandboxes, &world).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_costs_no_place_no_work_and_no_housekeeping() {
    let folder = tempfile::tempdir().unwrap();
    let (sandboxes, world) = fake::start(folder.path(), &[("MAX_SANDBOXES", "1"), ("SANDBOX_POOL_SIZE", "0")]).await;
    let id = ExecutionId::random();
    lock(&world).panics = 1;
    assert!(sandboxes.create_with(id, &keyed()).await.err().unwrap().to_string().starts_with("a bug in the daemon"));

    let sandbox = sandboxes.create_with(id, &keyed()).await.unwrap().sandbox;
    sandbox.write("work", "").await.unwrap();
    drop(sandbox.0.cell.idle_runner().await);
    // The second panic is in the sweeper's first attempt to finish that ending.
    lock(&world).panics = 2;
    sandboxes.destroy(id).await.unwrap_err();
    eventually(|| sandboxes.hold_on("key").is_none()).await;
    assert_eq!(lock(&world).panics, 0);
    sandboxes.create_with(id, &keyed()).await.unwrap().sandbox.download("work").await.unwrap();
    fake::finish(&sandboxes, &world).await;
}

fn keyed() -> Options {
    Options { key: Some("key".into()), ..Options::default() }
}

async fn eventually(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap();
}
