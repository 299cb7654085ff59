use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Something that has happened in a watched folder.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Change {
    #[serde(rename = "type")]
    pub kind: ChangeKind,
    /// From the watched folder.
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    /// It was made, or moved here.
    Created,
    Written,
    /// Its mode, times or extended attributes have changed.
    Attributes,
    /// It was moved away from this path.
    Moved,
    Deleted,
}
