//! Looks at a checkout that a restore has brought. It reads files, because git must not run on what a run has touched.

use super::request::Checkout;
use crate::{
    error::{ErrorKind, Result},
    workspace::Workspace,
};

/// The largest file of a repository's refs or configuration that is read.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Fails unless the checkout's folder holds the repository that was asked for. Returns its commit, if it has one.
///
/// A save records the URL of its run's checkout. Any other folder is known only by its remotes.
pub fn check_restored(
    workspace: &Workspace,
    checkout: &Checkout,
    recorded_url: Option<&str>,
) -> Result<Option<String>> {
    let read = |name: &str| workspace.text(&format!("./{}/.git/{name}", checkout.dir), MAX_FILE_BYTES);
    let is_asked_for = |url: &str| {
        checkout
            .spellings()
            .iter()
            .any(|spelling| spelling == url.trim().trim_end_matches('/'))
    };
    let is_its_remote = |line: &str| {
        line.split_once('=')
            .is_some_and(|(name, url)| name.trim() == "url" && is_asked_for(url))
    };
    let what = match recorded_url {
        Some(url) if !is_asked_for(url) => format!("a checkout of {url}"),
        None if !read("config").is_some_and(|config| config.lines().any(is_its_remote)) => "other files".into(),
        _ => return Ok(read_head(read)),
    };
    let advice = "use another checkout.dir or workspaceKey, or delete that work first";
    Err(ErrorKind::Conflict.error(format!("the saved work has {what} in checkout.dir: {advice}")))
}

fn read_head(read: impl Fn(&str) -> Option<String>) -> Option<String> {
    let read_packed = |name: &str| {
        let packed_refs = read("packed-refs")?;
        let commit = packed_refs
            .lines()
            .find_map(|line| line.strip_suffix(name)?.strip_suffix(' '))?;
        Some(commit.to_owned())
    };
    let head = read("HEAD")?;
    let text = match head.trim().strip_prefix("ref: ") {
        Some(name) => read(name).or_else(|| read_packed(name))?,
        None => head,
    };
    let commit = text.trim();
    let is_commit_id = [40, 64].contains(&commit.len()) && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_commit_id.then(|| commit.to_owned())
}
