use serde::{Deserialize, Serialize};

/// How far a Remotion command has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing.
    pub stage: Stage,
    /// Frames, or per cent while bundling.
    pub done: u32,
    /// What `done` is at the end of the stage.
    pub total: u32,
}

/// A step of a render.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Stage {
    /// Compiling the project.
    Bundling,
    /// Drawing frames.
    Rendering,
    /// Making the video of them.
    Encoding,
}
