//! Short-lived containers that do a chore for the daemon, locked down like any other.

use super::{
    host::Ground,
    root::{Folders, JOB_PREFIX, make_folder},
};
use crate::{
    engine::{Container, Image},
    error::{ErrorKind, Result},
    protocol::Request,
    task::blocking,
};
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(1800);

pub struct Job<'a> {
    ground: &'a Ground,
    pub container: Container,
    pub folders: Folders,
    /// For its commands. Unlike the container's, it reaches neither the engine's records nor the disk.
    pub env: Vec<String>,
    pub max_file_bytes: u64,
}

impl<'a> Job<'a> {
    /// Makes `folders.private`. Whatever happens next, call [`Job::finish`].
    pub fn new(ground: &'a Ground, image: &Image) -> Result<Self> {
        let folders = ground.root.new_folders();
        make_folder(&folders.private, 0o755, None)?;
        let container = ground.container(format!("{JOB_PREFIX}{}", folders.id()), image);
        Ok(Self { ground, container, folders, env: Vec::new(), max_file_bytes: 0 })
    }

    pub async fn start(&self) -> Result<()> {
        self.ground.engine.start(&self.container).await
    }

    /// Runs a command that must succeed, and gives its output.
    pub async fn run(&self, argv: &[&str]) -> Result<String> {
        let request = Request {
            argv: argv.iter().map(|&word| word.into()).collect(),
            env: self.env.clone(),
            cwd: "/".into(),
            max_file_bytes: self.max_file_bytes,
            timeout_ms: TIME_LIMIT.as_millis() as u64,
            merge_output: true,
            ..Request::default()
        };
        let mut runner =
            self.ground.runner(&self.container.name).await.map_err(|error| ErrorKind::Failed.error(error))?;
        match runner.run_chore(request, &self.ground.stopping).await {
            (Ok(status), output) if status.code == 0 => Ok(output),
            (Ok(status), output) => {
                let last = output.lines().next_back().unwrap_or_default().escape_debug().to_string();
                Err(ErrorKind::Failed.error(format!("exit status {}: {last:.300}", status.code)).with_output(output))
            }
            (Err(lost), output) => Err(ErrorKind::Failed.error(lost).with_output(output)),
        }
    }

    /// Removes the container and its folders, and passes the job's result on. What can't be removed
    /// now is left to the sweeper.
    pub async fn finish<T>(self, result: Result<T>) -> Result<T> {
        if self.ground.engine.remove(&self.container.name).await.is_ok() {
            let _ = blocking(move || self.folders.remove()).await;
        }
        result
    }
}
