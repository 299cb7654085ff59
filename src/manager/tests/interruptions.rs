//! Changes that are cut short: by an ending, by a caller who hangs up, or by a panic.

use super::fake;
use crate::{
    Command, ErrorKind, ExecutionId, Sandboxes,
    instance::{Process, Role},
    manager::RunOptions,
    node::{Root, RootSettings},
    task::lock,
};
use std::{task::Poll, time::Duration};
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
    let work = sandbox.instance().with_workspace(move |_| {
        has_begun.send(()).unwrap();
        Ok(tokio::runtime::Handle::current()
            .block_on(timeout(PATIENCE, killed.cancelled()))
            .is_ok())
    });
    let end = async {
        begun.await.unwrap();
        sandboxes.destroy(id).await.unwrap();
    };
    assert!(
        tokio::join!(work, end).0.unwrap(),
        "the container ran for as long as the file work"
    );
    fake::finish(&sandboxes, &world).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_costs_no_place_no_work_and_no_housekeeping() {
    let folder = tempfile::tempdir().unwrap();
    let (sandboxes, world) = fake::start(folder.path(), &[("MAX_SANDBOXES", "1"), ("SANDBOX_POOL_SIZE", "0")]).await;
    let id = ExecutionId::random();
    lock(&world).panics = 1;
    assert!(
        sandboxes
            .create_with(id, &keyed())
            .await
            .err()
            .unwrap()
            .to_string()
            .starts_with("a bug in the daemon")
    );

    let sandbox = sandboxes.create_with(id, &keyed()).await.unwrap().sandbox;
    sandbox.write("work", "").await.unwrap();
    sandbox.instance().check_alive().await.unwrap();
    // The second panic is in the sweeper's first attempt to finish that ending.
    lock(&world).panics = 2;
    sandboxes.destroy(id).await.unwrap_err();
    eventually(|| sandboxes.saved_workspaces().reservation_of_key("key").is_none()).await;
    assert_eq!(lock(&world).panics, 0);
    sandboxes
        .create_with(id, &keyed())
        .await
        .unwrap()
        .sandbox
        .download("work")
        .await
        .unwrap();
    fake::finish(&sandboxes, &world).await;
}

#[tokio::test]
async fn the_root_stays_locked_while_a_handle_can_change_a_run_that_is_left_for_adoption() {
    let folder = tempfile::tempdir().unwrap();
    let (sandboxes, _) = fake::start(folder.path(), &[("SANDBOX_ON_RESTART", "adopt")]).await;
    let sandbox = sandboxes.create(ExecutionId::random()).await.unwrap().sandbox;
    sandboxes.shutdown().await.unwrap();
    drop(sandboxes);
    let is_locked = || {
        Root::open(&RootSettings {
            path: folder.path().into(),
            host_id: None,
        })
        .is_err()
    };
    assert!(is_locked());
    drop(sandbox);
    eventually(|| !is_locked()).await;
}

#[tokio::test]
async fn beside_another_command_a_dying_container_is_restarted_and_a_full_one_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let (sandboxes, world) = fake::start(folder.path(), &[("SANDBOX_POOL_SIZE", "0")]).await;
    let sandbox = sandboxes.create(ExecutionId::random()).await.unwrap().sandbox;
    let mut other_command = Process::reserve(sandbox.instance(), Role::Command).unwrap();
    other_command.attach().await.unwrap();

    lock(&world).failing_runners = 2;
    let refusal = sandbox.exec(Command::new("first", [""; 0])).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Busy);
    assert_eq!(sandbox.instance().generation(), 0);

    lock(&world).containers[sandbox.container_name()].cancel();
    lock(&world).failing_runners = 1;
    assert!(
        sandbox
            .exec(Command::new("second", [""; 0]))
            .await
            .unwrap()
            .exit
            .success()
    );
    assert_eq!(sandbox.instance().generation(), 1);
    fake::finish(&sandboxes, &world).await;
}

/// Drops the work when it waits for the nth time, and tells whether it had ended by then.
async fn hang_up_at<T>(nth: usize, work: impl Future<Output = T>) -> bool {
    let mut work = std::pin::pin!(work);
    let mut waits = 0;
    std::future::poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if waits == nth => Poll::Ready(false),
        Poll::Pending => {
            waits += 1;
            Poll::Pending
        }
    })
    .await
}

/// Runs a case with a hang-up at each of its waits in turn, until it ends before the hang-up.
async fn at_each_wait(settings: &[(&str, &str)], case: impl AsyncFn(&Sandboxes, usize) -> bool) {
    for nth in 0..100 {
        let folder = tempfile::tempdir().unwrap();
        let (sandboxes, world) = fake::start(folder.path(), settings).await;
        let has_ended = case(&sandboxes, nth).await;
        fake::finish(&sandboxes, &world).await;
        if has_ended {
            return;
        }
    }
    panic!("it never ends");
}

#[tokio::test]
async fn a_deletion_of_pending_work_is_whole_wherever_its_caller_hangs_up() {
    at_each_wait(&[("SANDBOX_SAVE_MAX_BYTES", "10")], async |sandboxes, nth| {
        let id = ExecutionId::random();
        for content in ["saved", "too large to be saved"] {
            sandboxes
                .create_with(id, &keyed())
                .await
                .unwrap()
                .sandbox
                .write("file", content)
                .await
                .unwrap();
            assert_eq!(sandboxes.destroy(id).await.is_ok(), content == "saved");
        }
        let has_ended = hang_up_at(nth, sandboxes.saved_workspaces().delete("key")).await;
        let store = sandboxes.saved_workspaces().root.state_path("store/keys/key");
        eventually(|| sandboxes.saved_workspaces().reservation_of_key("key").is_none() && !store.exists()).await;
        has_ended
    })
    .await;
}

#[tokio::test]
async fn a_create_a_write_and_an_ending_are_whole_wherever_their_caller_hangs_up() {
    at_each_wait(&[], async |sandboxes, nth| {
        let id = ExecutionId::random();
        let created = hang_up_at(nth, sandboxes.create_with(id, &keyed())).await;
        let sandbox = sandboxes.create_with(id, &keyed()).await.unwrap().sandbox;
        sandbox.write("file", "old").await.unwrap();
        let written = hang_up_at(nth, sandbox.write("file", "newer")).await;
        let ended = hang_up_at(nth, sandboxes.destroy(id)).await;

        let next = sandboxes
            .create_with(ExecutionId::random(), &keyed())
            .await
            .unwrap()
            .sandbox;
        let content = next.download("file").await.unwrap().next().await.unwrap().unwrap();
        assert!(content == "newer" || content == "old" && !written, "{content:?}");
        created && written && ended
    })
    .await;
}

#[tokio::test]
async fn an_import_holds_its_permit_and_a_measurement_counts_wherever_their_caller_hangs_up() {
    at_each_wait(&[], async |sandboxes, nth| {
        let sandbox = sandboxes.create(ExecutionId::random()).await.unwrap().sandbox;
        let mut archive = tar::Builder::new(Vec::new());
        for index in 0..200 {
            let mut header = tar::Header::new_gnu();
            header.set_size(1);
            header.set_mode(0o644);
            archive.append_data(&mut header, format!("{index}"), &b"x"[..]).unwrap();
        }
        let import = sandbox
            .files()
            .import()
            .await
            .unwrap()
            .write(archive.into_inner().unwrap().into())
            .await
            .unwrap();
        let imported = hang_up_at(
            nth,
            import.commit(crate::workspace::archive::Flavor::Exchange.into(), true),
        )
        .await;
        // With all permits free, no import may be under way.
        sandbox.files().transfers.wait_for_imports().await;
        assert_eq!(sandbox.list("").await.unwrap().len(), 200);

        let measured = hang_up_at(nth, sandbox.disk().measure()).await;
        assert_eq!(sandbox.disk().measure().await.files, 200);
        imported && measured
    })
    .await;
}

fn keyed() -> RunOptions {
    RunOptions {
        key: Some("key".into()),
        ..RunOptions::default()
    }
}

async fn eventually(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap();
}
