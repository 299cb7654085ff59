//! Notices a write that has gone into the workspace, although its path seems to mean a place in the container.

use crate::{model::WorkspacePath, protocol::WORKSPACE};
use std::path::Path;

/// Projects seldom have folders of these names, and containers do.
const SYSTEM_FOLDERS: [&str; 9] = [
    "/etc", "/home", "/opt", "/root", "/srv", "/testbed", "/tmp", "/usr", "/var",
];

/// `own_folders` are those that the run has asked for outside its workspace.
pub fn warning_for<'a>(path: &str, own_folders: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut folders = own_folders.filter(|folder| *folder != "/").chain(SYSTEM_FOLDERS);
    let is_below = |folder: &str| Path::new(path).starts_with(folder);
    if is_below(WORKSPACE) || !(is_below("~") || folders.any(is_below)) {
        return None;
    }
    let real_path: WorkspacePath = path.parse().ok()?;
    Some(format!(
        "the file went to {WORKSPACE}/{real_path}: add scope=container to write to {path}"
    ))
}
