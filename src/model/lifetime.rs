use crate::error::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use std::{str::FromStr, time::SystemTime};

/// What happens to a run at its time limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
#[non_exhaustive]
pub enum AtTimeLimit {
    /// It ends.
    #[default]
    End,
    /// It is paused with its processes, or without them where the engine can't pause.
    Pause,
    /// It is paused without its processes.
    PauseFilesOnly,
}

/// A run's pause.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    pub since: SystemTime,
    pub keeps_processes: bool,
}

impl FromStr for AtTimeLimit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_lowercase().as_str() {
            "" | "end" => Ok(Self::End),
            "pause" => Ok(Self::Pause),
            "pausefilesonly" => Ok(Self::PauseFilesOnly),
            _ => Err(ErrorKind::Invalid.error("invalid atTimeLimit: use end, pause or pauseFilesOnly")),
        }
    }
}
