//! Replies about saved workspaces.

use super::common::timestamp;
use crate::{error::ErrorKind, manager::SavedWorkspace, persist::Reservation, store::SaveKind};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoredWorkspace {
    pub key: String,
    /// `saved`, `interrupted`, `live`, `pending` or `setAside`.
    pub state: String,
    /// The compressed size of the last save.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_at: Option<String>,
    /// Why the latest work is not saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Where that work is on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
}

impl StoredWorkspace {
    pub fn new(key: String, workspace: SavedWorkspace) -> Self {
        let kind = workspace.latest_save.as_ref().map(|save| save.kind);
        let state = match &workspace.reservation {
            None if kind == Some(SaveKind::Interrupted) => "interrupted",
            None => "saved",
            Some(Reservation::Live { .. }) => "live",
            Some(Reservation::Unsaved { cause, .. }) if cause.kind() == ErrorKind::TooLarge => "setAside",
            Some(Reservation::Unsaved { .. }) => "pending",
        };
        let error = match &workspace.reservation {
            Some(Reservation::Unsaved { cause, .. }) => Some(cause.to_string()),
            _ => None,
        };
        Self {
            key,
            state: state.into(),
            size: workspace.latest_save.as_ref().map(|save| save.size),
            saved_at: workspace.latest_save.map(|save| timestamp(save.saved_at)),
            error,
            path: workspace.unsaved_folder.map(|folder| folder.display().to_string()),
        }
    }
}
