//! Changes that are cut short: by an ending, by a caller who hangs up, or by a panic.

use super::fake;
use crate::{ExecutionId, task::lock};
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
