//! A daemon inside another command's process, which only that process can use.

use super::serve::{listen, serve_until};
use crate::{
    Client, ErrorKind, Result, Sandboxes, Settings, client::ReadyClient, config, error::Doing, http, model::sha256,
    vars::Vars,
};
use futures::FutureExt;
use std::{
    fs::{self, File},
    net::Ipv4Addr,
    path::{Path, PathBuf},
};
use tokio::{sync::oneshot, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const MAX_AT_ONCE: u32 = 32;
/// Its one user runs a shell and long renders, and needs one sandbox.
const DEFAULTS: [(&str, &str); 3] = [
    ("SANDBOX_EXEC_MAX_TIMEOUT", "6h"),
    ("SANDBOX_EXEC_ALLOW", "*"),
    ("SANDBOX_POOL_SIZE", "0"),
];

pub struct PrivateDaemon {
    client: ReadyClient,
    stop: CancellationToken,
    task: JoinHandle<Result<()>>,
    _root_lock: Option<File>,
}

impl PrivateDaemon {
    /// Returns at once, because a first start with a large image takes longer than a caller's own client may wait.
    pub fn start(workspace_key: Option<&str>) -> Result<Self> {
        let mut vars = Vars::from_env().with_defaults(&DEFAULTS);
        let mut root_lock = None;
        if vars.text("SANDBOX_ROOT")?.is_none() {
            let (root, lock) = choose_root(&config::root_path(&vars)?.with_file_name("mcp"), workspace_key)?;
            root_lock = Some(lock);
            vars = vars.with_defaults(&[("SANDBOX_ROOT", &root.to_string_lossy())]);
        }
        let settings = config::sandboxes(&vars)?;

        let stop = CancellationToken::new();
        let (client_tx, client_rx) = oneshot::channel();
        let client =
            client_rx.map(|client| client.unwrap_or_else(|_| Err(ErrorKind::Failed.error("the daemon has failed"))));
        Ok(Self {
            client: client.boxed().shared(),
            task: tokio::spawn(run(settings, client_tx, stop.clone())),
            stop,
            _root_lock: root_lock,
        })
    }

    /// Completes once the daemon is ready, or with the reason why it could not start.
    pub fn client(&self) -> ReadyClient {
        self.client.clone()
    }

    pub async fn stop(self) -> Result<()> {
        self.stop.cancel();
        self.task.await.doing("stop the daemon")?
    }
}

async fn run(settings: Settings, client_tx: oneshot::Sender<Result<Client>>, stop: CancellationToken) -> Result<()> {
    let token = Uuid::new_v4().to_string();
    let start = async {
        let listener = listen((Ipv4Addr::LOCALHOST, 0).into()).await?;
        let client = Client::new(&listener.local_addr().doing("listen")?.to_string(), &token)?;
        Ok((listener, client, Sandboxes::start(settings).await?))
    };
    let started: Result<_> = start.await;
    let _ = client_tx.send(
        started
            .as_ref()
            .map(|(_, client, _)| client.clone())
            .map_err(Clone::clone),
    );
    let (listener, _, sandboxes) = started?;
    let router = http::router(sandboxes.clone(), token.into());
    serve_until(vec![(listener, router)], stop.cancelled(), sandboxes.shutdown()).await
}

/// Several of these may run at once, beside an ordinary daemon, and each needs a root of its own. A key always gets the
/// same root, which holds its saves and any work that a killed process has left.
fn choose_root(parent: &Path, workspace_key: Option<&str>) -> Result<(PathBuf, File)> {
    let about = format!("use {}", parent.display());
    fs::create_dir_all(parent).doing(&about)?;
    let names: Vec<String> = match workspace_key {
        Some(key) => vec![format!("key-{:.16}", sha256(key.trim().as_bytes()))],
        None => (0..MAX_AT_ONCE).map(|number| number.to_string()).collect(),
    };
    for name in names {
        let lock = File::create(parent.join(format!("{name}.lock"))).doing(&about)?;
        if lock.try_lock().is_ok() {
            return Ok((parent.join(name), lock));
        }
    }
    Err(ErrorKind::Setup.error(match workspace_key {
        Some(key) => format!("another MCP server is using the workspace key {key:?}"),
        None => format!("{MAX_AT_ONCE} MCP servers are running already: start one daemon, and set SANDBOX_URL"),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_that_run_at_once_get_different_roots_and_a_key_always_gets_the_same() {
        let parent = tempfile::tempdir().unwrap();
        let choose = |key| choose_root(parent.path(), key);
        let (first, first_lock) = choose(None).unwrap();
        assert_ne!(choose(None).unwrap().0, first);
        drop(first_lock);
        assert_eq!(choose(None).unwrap().0, first);

        let (keyed, keyed_lock) = choose(Some("../work")).unwrap();
        assert_eq!(keyed.parent(), Some(parent.path()));
        assert_ne!(choose(Some("other")).unwrap().0, keyed);
        let refusal = choose(Some("../work")).unwrap_err().to_string();
        assert!(refusal.contains("another MCP server"), "{refusal}");
        drop(keyed_lock);
        assert_eq!(choose(Some(" ../work ")).unwrap().0, keyed);
    }
}
