//! The path of every route.

use crate::model::ExecutionId;

pub const HEALTH: &str = "/health";
pub const READY: &str = "/ready";
pub const METRICS: &str = "/metrics";
pub const OPENAPI: &str = "/api/v1/openapi.json";
pub const HOSTS: &str = "/api/v1/hosts";
pub const WORKSPACES: &str = "/api/v1/workspaces";
pub const WORKSPACE: &str = "/api/v1/workspaces/{key}";
pub const RUNS: &str = "/api/v1/runs";
pub const RUN_EVENTS: &str = "/api/v1/runs/{id}/events";
pub const SANDBOXES: &str = "/api/v1/sandboxes";
/// The same route as [`SANDBOXES`], and the start of every path that is about one run.
pub const SANDBOXES_WITH_SLASH: &str = "/api/v1/sandboxes/";
pub const SANDBOX: &str = "/api/v1/sandboxes/{id}";
pub const COMPLETE: &str = "/api/v1/sandboxes/{id}/complete";
pub const PAUSE: &str = "/api/v1/sandboxes/{id}/pause";
pub const RESUME: &str = "/api/v1/sandboxes/{id}/resume";
pub const TIME_LIMIT: &str = "/api/v1/sandboxes/{id}/time-limit";
pub const STATS: &str = "/api/v1/sandboxes/{id}/stats";
pub const STATUS: &str = "/api/v1/sandboxes/{id}/status";
pub const TOKENS: &str = "/api/v1/sandboxes/{id}/tokens";
pub const EGRESS: &str = "/api/v1/sandboxes/{id}/egress";
pub const SECRET: &str = "/api/v1/sandboxes/{id}/secrets/{env}";
pub const EXEC: &str = "/api/v1/sandboxes/{id}/exec";
pub const EXECS: &str = "/api/v1/sandboxes/{id}/execs";
pub const EXEC_BY_ID: &str = "/api/v1/sandboxes/{id}/execs/{execId}";
pub const EXEC_EVENTS: &str = "/api/v1/sandboxes/{id}/execs/{execId}/events";
pub const EXEC_OUTPUT: &str = "/api/v1/sandboxes/{id}/execs/{execId}/output";
pub const EXEC_STDIN: &str = "/api/v1/sandboxes/{id}/execs/{execId}/stdin";
pub const EXEC_SIGNAL: &str = "/api/v1/sandboxes/{id}/execs/{execId}/signal";
pub const EXEC_RESIZE: &str = "/api/v1/sandboxes/{id}/execs/{execId}/resize";
pub const EXEC_ATTACH: &str = "/api/v1/sandboxes/{id}/execs/{execId}/attach";
pub const PORT: &str = "/api/v1/sandboxes/{id}/ports/{port}";
pub const PACKAGES: &str = "/api/v1/sandboxes/{id}/packages";
pub const FILES: &str = "/api/v1/sandboxes/{id}/files";
pub const FILE_CONTENT: &str = "/api/v1/sandboxes/{id}/files/content";
pub const FILE_RAW: &str = "/api/v1/sandboxes/{id}/files/raw";
pub const FILE_STAT: &str = "/api/v1/sandboxes/{id}/files/stat";
pub const FILE_MOVE: &str = "/api/v1/sandboxes/{id}/files/move";
pub const FILE_MKDIR: &str = "/api/v1/sandboxes/{id}/files/mkdir";
pub const WATCHES: &str = "/api/v1/sandboxes/{id}/files/watches";
pub const WATCH: &str = "/api/v1/sandboxes/{id}/files/watches/{watchId}";
pub const ARCHIVE: &str = "/api/v1/sandboxes/{id}/workspace/archive";

/// Fills in the `{id}` of a path.
pub fn for_run(path: &str, id: ExecutionId) -> String {
    path.replace("{id}", &id.to_string())
}

/// The run that a request's path is about, and the rest of the path.
pub fn split_run(path: &str) -> Option<(ExecutionId, &str)> {
    let after_prefix = path.strip_prefix(SANDBOXES_WITH_SLASH)?;
    let (id, rest) = after_prefix.split_at(after_prefix.find('/').unwrap_or(after_prefix.len()));
    let id = percent_encoding::percent_decode_str(id)
        .decode_utf8()
        .ok()?
        .parse()
        .ok()?;
    Some((id, rest))
}

/// The run that a request's path is about.
pub fn run_of(path: &str) -> Option<ExecutionId> {
    split_run(path).map(|(id, _)| id)
}
