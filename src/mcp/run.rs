//! The one sandbox of an MCP client, from its first use until the client leaves.

use crate::{
    client::{Client, CreateOptions, ReadyClient},
    error::{Doing, Error, ErrorKind, Result},
    model::ExecutionId,
};
use futures::TryStreamExt;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use tokio::sync::Mutex;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(20);

pub struct Run {
    client: ReadyClient,
    options: CreateOptions,
    /// Each create has the same id, so that it goes on from the work that a restart of the daemon has kept.
    id: ExecutionId,
    sandbox: Arc<Mutex<Option<RunSandbox>>>,
    /// A job that is still running must not create a sandbox after the last one has been ended.
    has_ended: AtomicBool,
}

/// Its client takes paths as a command does.
#[derive(Clone)]
pub struct RunSandbox {
    pub client: Client,
    pub id: ExecutionId,
}

impl Run {
    pub fn new(client: ReadyClient, options: CreateOptions) -> Self {
        Self {
            client,
            options,
            id: ExecutionId::random(),
            sandbox: Arc::default(),
            has_ended: false.into(),
        }
    }

    pub fn client(&self) -> ReadyClient {
        self.client.clone()
    }

    /// Creates the sandbox if there is none. If it has ended, one call says so, and the next gets a new one.
    pub async fn sandbox(&self) -> Result<RunSandbox> {
        let client = self.client.clone().await?.with_container_paths();
        let mut slot = self.sandbox.clone().lock_owned().await;
        if self.has_ended.load(Ordering::Relaxed) {
            return Err(Error::stopping());
        }
        if let Some(sandbox) = slot.clone() {
            if sandbox.is_alive().await? {
                return Ok(sandbox);
            }
            *slot = None;
            let consequence = "the next call gets a new one, with the files that the daemon has saved, if any";
            return Err(ErrorKind::NotFound.error(format!("the sandbox has ended: {consequence}")));
        }

        // A call that is cancelled meanwhile must not leave a sandbox that nobody knows of.
        let options = self.options.clone();
        let id = self.id;
        let create = async move {
            if let Err(error) = client.create(id, &options).await {
                // Perhaps only the reply was lost, and that sandbox would keep the key in use.
                if error.kind() == ErrorKind::Unavailable && options.workspace_key.is_some() {
                    let _ = client.destroy(id).await;
                }
                return Err(error);
            }
            Ok(slot.insert(RunSandbox { client, id }).clone())
        };
        tokio::spawn(create).await.doing("create the sandbox")?
    }

    /// A person may leave their agent for longer than `SANDBOX_TTL`, and expects the work to be there.
    pub async fn keep_alive(&self) {
        loop {
            tokio::time::sleep(KEEP_ALIVE_INTERVAL).await;
            let sandbox = self.sandbox.lock().await.clone();
            if let Some(sandbox) = sandbox {
                // The next call of a tool reports any failure.
                let _ = sandbox.is_alive().await;
            }
        }
    }

    /// Ends the sandbox, which saves its work if it has a key.
    pub async fn end(&self) -> Result<()> {
        self.has_ended.store(true, Ordering::Relaxed);
        // The host may kill this process at any moment, so the request does not wait for a call that holds the slot.
        let may_have_sandbox = self.sandbox.try_lock().map_or(true, |slot| slot.is_some());
        if let Some(Ok(client)) = self.client.peek().filter(|_| may_have_sandbox) {
            self.destroy(client).await?;
        }
        // A create that was on its way may have arrived after that.
        match self.sandbox.lock().await.take() {
            Some(sandbox) => self.destroy(&sandbox.client).await,
            None => Ok(()),
        }
    }

    async fn destroy(&self, client: &Client) -> Result<()> {
        match client.destroy(self.id).await {
            Ok(Some(warning)) => Err(ErrorKind::Failed.error(warning)),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

impl RunSandbox {
    pub async fn read(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>> {
        let (size, pieces) = self.client.download(self.id, path).await?;
        if size > max_bytes {
            let message = format!("{path} has {size} bytes, and the limit is {max_bytes}: make a smaller file from it");
            return Err(ErrorKind::TooLarge.error(message));
        }
        pieces.map_ok(Vec::from).try_concat().await
    }

    /// The question counts as activity.
    async fn is_alive(&self) -> Result<bool> {
        match self.client.stat(self.id, "/").await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            // A sandbox that is at one of its limits is alive, and a command may be about to free it.
            _ => Ok(true),
        }
    }
}
