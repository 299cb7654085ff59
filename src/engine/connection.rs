//! Finds the engine and learns what it is.

use super::{Settings, facts::Facts};
use crate::error::{Error, ErrorCode, ErrorKind, Result, root_cause};
use bollard::{API_DEFAULT_VERSION, Docker, errors::Error as ApiError, query_parameters::EventsOptions};
use futures::StreamExt;
use std::{path::Path, pin::pin, time::Duration};
use tokio::time::{sleep, timeout};

/// The longest that any call may take while the engine still answers pings.
const CALL_LIMIT_SECONDS: u64 = 120;
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_LIMIT: Duration = Duration::from_secs(4);
const KEEP_AWAKE_RETRY_DELAY: Duration = Duration::from_secs(4);
/// After this long, the log says what the daemon is waiting for.
const NOTICE_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Connection {
    pub api: Docker,
    pub facts: Facts,
}

impl Connection {
    /// Connects to the first socket that answers.
    pub async fn open(settings: &Settings) -> Result<Self> {
        let mut failures = Vec::new();
        for socket in &settings.sockets {
            let notice = format!("waiting for the engine at {} to answer", socket.display());
            match log_if_slow(&notice, Self::open_one(socket, settings.runtime.as_deref())).await {
                Ok(connection) => return Ok(connection),
                Err(ApiError::RequestTimeoutError) => {
                    failures.push(format!("{}: no answer in {CALL_LIMIT_SECONDS} s", socket.display()));
                }
                Err(error) => failures.push(format!("{}: {}", socket.display(), root_cause(&error))),
            }
        }
        Err(ErrorKind::Setup.error(format!(
            "no container engine answers ({}). Start Docker, or Podman's socket (`systemctl enable --now \
             podman.socket`, with --user if rootless), see that this user may open the socket, and name it in \
             DOCKER_HOST or CONTAINER_HOST if it is elsewhere",
            failures.join("; ")
        )))
    }

    /// systemd accepts the connection before it has started the engine, so this may take as long as any call.
    async fn open_one(socket: &Path, runtime: Option<&str>) -> Result<Self, ApiError> {
        let api = Docker::connect_with_unix(&socket.to_string_lossy(), CALL_LIMIT_SECONDS, API_DEFAULT_VERSION)?;
        let (version, info) = tokio::try_join!(api.version(), api.info())?;
        let facts = Facts::new(socket, version, info, runtime);
        Ok(Self { api, facts })
    }

    /// Keeps a request open, which asks for the events of no container. It never returns.
    ///
    /// Under systemd, Podman's service exits after five seconds without one. The next call would wait for it to start
    /// again, and on a slow machine that looks like a hang.
    pub async fn keep_awake(self) {
        let options = EventsOptions {
            filters: Some([("container".to_owned(), vec!["sandbox-executor-none".to_owned()])].into()),
            ..EventsOptions::default()
        };
        loop {
            let mut events = self.api.events(Some(options.clone()));
            while let Some(Ok(_)) = events.next().await {}
            sleep(KEEP_AWAKE_RETRY_DELAY).await;
        }
    }

    /// Waits for a call for as long as the engine shows signs of life, which tells a busy engine
    /// from a hung one.
    pub async fn call<T>(&self, what: &str, call: impl Future<Output = Result<T, ApiError>>) -> Result<T> {
        let hung = async {
            sleep(PING_INTERVAL).await;
            while timeout(PING_LIMIT, self.api.ping()).await.is_ok() {
                sleep(PING_INTERVAL).await;
            }
        };
        let result = tokio::select! {
            result = call => result,
            () = hung => Err(ApiError::RequestTimeoutError),
        };
        result.map_err(|error| translate(error).context(format_args!("can't {what}")))
    }
}

/// Waits for the work, and logs the notice if that takes long.
pub async fn log_if_slow<T>(notice: &str, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Ok(result) = timeout(NOTICE_DELAY, &mut work).await {
        return result;
    }
    tracing::info!("{notice}");
    work.await
}

pub fn translate(error: ApiError) -> Error {
    match error {
        ApiError::DockerResponseServerError { status_code, message } => match status_code {
            404 => ErrorKind::NotFound,
            409 => ErrorKind::Conflict,
            _ => ErrorKind::Failed,
        }
        .error(message.trim()),
        ApiError::RequestTimeoutError
        | ApiError::HyperLegacyError { .. }
        | ApiError::HyperResponseError { .. }
        | ApiError::IOError { .. } => ErrorKind::Unavailable
            .error(format!("the container engine does not answer: {}", root_cause(&error)))
            .with_code(ErrorCode::EngineUnavailable),
        ApiError::DockerStreamError { error } => ErrorKind::Failed.error(error.trim()),
        _ => ErrorKind::Failed.error(root_cause(&error)),
    }
}

/// Turns "no such thing" into `None`.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(None)
        } else {
            Err(error)
        }
    })
}
