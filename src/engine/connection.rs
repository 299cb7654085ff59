//! Finds the engine and learns what it is.

use super::Kind;
use crate::error::{Error, ErrorCode, ErrorKind, Result, root_cause};
use bollard::{API_DEFAULT_VERSION, Docker, errors::Error as ApiError};
use std::{os::unix::fs::MetadataExt, path::PathBuf, time::Duration};
use tokio::time::{sleep, timeout};

/// The longest that any call may take while the engine still answers pings.
const CALL_LIMIT_SECONDS: u64 = 120;
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_LIMIT: Duration = Duration::from_secs(4);

/// The few ways in which engines differ.
#[derive(Clone, Debug)]
pub struct Facts {
    pub kind: Kind,
    pub socket: PathBuf,
    pub version: String,
    pub rootless: bool,
    pub default_runtime: String,
    pub cpus: f64,
}

impl Facts {
    pub fn is_rootless_podman(&self) -> bool {
        self.kind == Kind::Podman && self.rootless
    }
}

#[derive(Clone)]
pub struct Connection {
    pub api: Docker,
    pub facts: Facts,
}

impl Connection {
    /// Connects to the first socket that answers.
    pub async fn open(sockets: &[PathBuf]) -> Result<Self> {
        let mut failures = Vec::new();
        for socket in sockets {
            let attempt = timeout(Duration::from_secs(20), Self::open_one(&socket.to_string_lossy())).await;
            match attempt.unwrap_or(Err(ApiError::RequestTimeoutError)) {
                Ok(connection) => return Ok(connection),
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

    async fn open_one(socket: &str) -> Result<Self, ApiError> {
        let api = Docker::connect_with_unix(socket, CALL_LIMIT_SECONDS, API_DEFAULT_VERSION)?;
        let (version, info) = tokio::try_join!(api.version(), api.info())?;
        let is_podman = version
            .components
            .iter()
            .flatten()
            .any(|component| component.name.contains("Podman"));
        let facts = Facts {
            kind: if is_podman { Kind::Podman } else { Kind::Docker },
            socket: socket.into(),
            version: version.version.unwrap_or_default(),
            rootless: info.security_options.iter().flatten().any(|option| option.contains("rootless"))
                // Podman 4.3 does not say so.
                || std::fs::metadata(socket).is_ok_and(|metadata| metadata.uid() != 0),
            default_runtime: info.default_runtime.unwrap_or_default(),
            cpus: info.ncpu.map_or(f64::MAX, |count| count as f64),
        };
        Ok(Self { api, facts })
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
