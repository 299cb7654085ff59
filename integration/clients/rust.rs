//! The library's client, as another program would use it.

use crate::harness::{Daemon, TOKEN};
use futures::{TryStreamExt, stream};
use sandbox_executor::{Client, Command, CreateOptions, ExecutionId, RemoteEvent, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

async fn output_until_exit(client: &Client, id: ExecutionId, command_id: &str) -> Result<(String, i32)> {
    let (_input, mut output) = client.attach(id, command_id).await?;
    let mut text = String::new();
    loop {
        match output.next().await?.unwrap() {
            RemoteEvent::Stdout(bytes) => text += &String::from_utf8_lossy(&bytes),
            RemoteEvent::Exit(exit) => return Ok((text, exit.exit_code)),
            _ => {}
        }
    }
}

#[tokio::test]
async fn the_client_has_files_commands_ports_forks_and_labels() -> Result<()> {
    let daemon = Daemon::start(&[]);
    let client = Client::new(&daemon.address, TOKEN)?;
    let sandbox = daemon.create();
    let id: ExecutionId = sandbox.execution_id.parse()?;

    let files = client.with_container_paths();
    let content = stream::iter([Ok("#!/bin/sh\nread name; echo $name $(stty size)".into())]);
    files.upload_with_mode(id, "/tmp/draft", 0o700, content).await?;
    files.make_folder(id, "/tmp/bin").await?;
    files.rename(id, "/tmp/draft", "/tmp/bin/greet").await?;
    assert_eq!(files.stat(id, "/tmp/bin/greet").await?.mode, 0o700);
    assert!(client.stat(id, "/tmp/bin/greet").await.is_err());

    let greet = client
        .start(id, &Command::new("/tmp/bin/greet", [""; 0]).tty(10, 10))
        .await?;
    client.resize(id, &greet, 70, 20).await?;
    client.write_stdin(id, &greet, "you\n").await?;
    assert_eq!(
        output_until_exit(&client, id, &greet).await?,
        ("you\r\nyou 20 70\r\n".into(), 0)
    );
    files.remove(id, "/tmp/bin").await?;
    assert!(files.list_tree(id, "/tmp").await?.is_empty());

    let count = client
        .start(id, &Command::new("wc", ["-c"]).stdin("ab").keep_stdin_open())
        .await?;
    client.close_stdin(id, &count).await?;
    assert_eq!(output_until_exit(&client, id, &count).await?, ("2\n".into(), 0));
    let sleeper = client.start(id, &Command::new("sleep", ["600"]).service()).await?;
    assert!(
        client
            .commands(id)
            .await?
            .last()
            .is_some_and(|command| command.service && command.exit.is_none())
    );
    client.signal(id, &sleeper, "SIGTERM").await?;
    assert_eq!(output_until_exit(&client, id, &sleeper).await?.1, 143);

    assert_eq!(
        client.connect(id, 7001).await.err().unwrap().code(),
        Some("PORT_CLOSED")
    );
    sandbox.start_servers();
    let (mut ours, theirs) = tokio::io::duplex(64);
    let joined = tokio::spawn(client.connect(id, 7001).await?.join(theirs));
    ours.write_all(b"echo").await.unwrap();
    ours.shutdown().await.unwrap();
    let mut echoed = String::new();
    ours.read_to_string(&mut echoed).await.unwrap();
    assert_eq!(echoed, "echo");
    joined.await.unwrap()?;

    let mut options = CreateOptions::default();
    options.from = Some(id);
    options.labels.insert("kind".into(), "fork".into());
    client.create(ExecutionId::random(), &options).await?;
    let [fork] = &client.list_with_labels(&["kind=fork"]).await?[..] else {
        panic!("not exactly one")
    };
    let (_, content) = client.download(fork.workflow_execution_id, "servers.js").await?;
    assert_eq!(
        content.try_collect::<Vec<_>>().await?.concat(),
        sandbox.read("servers.js")
    );
    Ok(())
}
