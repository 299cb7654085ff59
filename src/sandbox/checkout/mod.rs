//! A repository's checkout, by way of a mirror that no sandbox sees.
//!
//! Git runs in two short-lived containers. One has the network, the credential and the mirror. The
//! other has the mirror read-only, and a folder that no run has touched.

mod mirrors;

pub use mirrors::Mirrors;

use super::{cell::Cell, job::Job, root::make_folder};
use crate::{
    engine::{Mount, Reach},
    error::{Error, ErrorKind, Result},
    model::WorkspacePath,
    task::blocking,
    workspace::{MODULES, Modules, TEMPORARY, Workspace},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use url::Url;

const MIRROR: &str = "/.sandbox/mirror";
const OUT: &str = "/.sandbox/out";

#[derive(Clone)]
pub struct Checkout {
    pub url: Url,
    /// A branch, a tag, a full ref or a commit. Empty for the default branch.
    reference: String,
    dir: WorkspacePath,
    /// `user:password`.
    login: Option<String>,
}

impl Checkout {
    /// A credential with no colon is a token.
    pub fn new(url: &str, reference: &str, dir: &str, credential: &str) -> Result<Self> {
        let invalid = |field: &str, rule: &str| ErrorKind::Invalid.error(format!("invalid checkout.{field}: {rule}"));
        let url = Url::parse(url.trim())
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()) && url.as_str().len() <= 2048);
        let url = url.ok_or_else(|| invalid("url", "it must be an http:// or https:// URL"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("url", "give the login as checkout.credential, which is stored nowhere"));
        }
        // A server may read these as a way out of the path that the operator allows.
        let path = url.path().to_ascii_lowercase();
        if url.query().is_some() || url.fragment().is_some() || ["%2f", "%5c", ";"].iter().any(|odd| path.contains(odd))
        {
            return Err(invalid("url", "it may have no query, fragment, semicolon or encoded slash"));
        }
        let reference = reference.trim();
        let is_odd = |letter: char| letter.is_control() || " ~^:?*[\\".contains(letter);
        if reference.len() > 1024
            || reference.starts_with(['-', '+'])
            || reference.contains(is_odd)
            || reference.contains("..")
            || reference.contains("@{")
        {
            return Err(invalid("ref", "it must be a branch, a tag, a full ref or a commit"));
        }
        let dir = if dir.is_empty() { "repo" } else { dir }.parse::<WorkspacePath>().ok();
        let dir = dir.filter(|dir| ![MODULES, TEMPORARY].contains(&dir.as_str().split('/').next().unwrap_or_default()));
        let dir = dir.ok_or_else(|| {
            invalid("dir", "it must lie inside the workspace, and not in node_modules or .sandbox-tmp")
        })?;
        let login = match credential.trim() {
            "" => None,
            long if long.len() > 16 << 10 => return Err(invalid("credential", "it is over 16 KiB")),
            login if login.contains(':') => Some(login.to_owned()),
            token => Some(format!("x-access-token:{token}")),
        };
        Ok(Self { url, reference: if reference == "HEAD" { "" } else { reference }.into(), dir, login })
    }

    /// The ways in which an operator may have written its URL in a pattern.
    pub fn spellings(&self) -> [String; 3] {
        let bare = self.url.as_str().trim_end_matches('/').trim_end_matches(".git");
        [self.url.to_string(), bare.into(), format!("{bare}.git")]
    }

    /// Takes the credential out of what a server may have echoed.
    fn scrub(&self, error: Error) -> Error {
        let Some(login) = &self.login else { return error };
        let (user, password) = login.split_once(':').unwrap_or_default();
        let secret = if password.is_empty() { user } else { password };
        error.map_text(|text| {
            text.replace(&BASE64_STANDARD.encode(login), "[credential]").replace(secret, "[credential]")
        })
    }
}

/// Gives the commit, if there is one. Nothing has run in the cell yet.
pub async fn check_out(cell: &Cell, checkout: &Checkout, is_restored: bool) -> Result<Option<String>> {
    let (host, ground, workspace) = (&cell.host, &cell.host.ground, cell.host_view()?);
    let git_folder = format!("{}/.git", checkout.dir);
    if is_restored && workspace.has(&checkout.dir) {
        return blocking(move || Ok(head_of(&workspace, &format!("./{git_folder}")))).await;
    }
    let (image, _) = ground.current_image(&ground.settings.git_image).await?;
    let mirror = host.mirrors.open(host, checkout.url.as_str()).await?;
    let (mut fetch, mut clone) = (Job::new(ground, &image)?, Job::new(ground, &image)?);

    fetch.container.reach = Reach::Outside;
    fetch.container.mounts.push(Mount { source: mirror.folder.clone(), target: MIRROR, writable: true });
    ground.add_ca(&mut fetch.container);
    let header = checkout.login.iter().map(|login| format!("Authorization: Basic {}", BASE64_STANDARD.encode(login)));
    let proxy = ground.settings.egress.upstream.iter().map(|upstream| ("http.proxy", upstream.url.clone()));
    fetch.env = git_environment(header.map(|header| ("http.extraHeader", header)).chain(proxy));

    // The image's own checkout is updated where it is. A new one is made aside, and then moved in.
    let in_place = !is_restored && workspace.has(&format!("./{git_folder}").parse()?);
    let staging = clone.folders.private.join("out");
    make_folder(&staging, 0o755, Some(host.owner))?;
    let out = if in_place { cell.folders.workspace.clone() } else { staging.clone() };
    clone.container.mounts.push(Mount { source: mirror.folder.clone(), target: MIRROR, writable: false });
    clone.container.mounts.push(Mount { source: out.clone(), target: OUT, writable: true });
    clone.env = git_environment(std::iter::empty());

    (fetch.max_file_bytes, clone.max_file_bytes) = (ground.settings.disk.bytes, ground.settings.disk.bytes);
    let url = checkout.url.as_str();
    let fetching = async {
        fetch.start().await?;
        host.within_disk_limits(
            &mirror.folder,
            fetch.run(&["sh", "-c", include_str!("fetch.sh"), "fetch", MIRROR, url, &checkout.reference]),
        )
        .await
    };
    let (fetched, started) = tokio::join!(fetching, clone.start());
    let fetched = fetched.map_err(|error| checkout.scrub(error));
    if fetched.is_err() {
        // Git may still be writing.
        let _ = ground.engine.remove(&fetch.container.name).await;
    }
    let _shared = mirror.share(fetched.is_ok()).await;
    let cloning = async {
        let fetched = started.and(fetched)?;
        let (commit, branch) = fetched.lines().next_back().and_then(|line| line.split_once(' ')).unwrap_or_default();
        let target = format!("{OUT}/{}", checkout.dir);
        host.within_disk_limits(
            &out,
            clone.run(&["sh", "-c", include_str!("clone.sh"), "clone", MIRROR, url, &target, commit, branch]),
        )
        .await?;
        let staged = Workspace::open(&staging, host.owner, Modules::Plain)?;
        blocking(move || workspace.apply(&staged, false)).await?;
        Ok(Some(commit.to_owned()).filter(|commit| !commit.is_empty()))
    };
    let (_, cloned) = tokio::join!(fetch.finish(Ok(())), cloning);
    clone.finish(cloned).await
}

fn git_environment<'a>(more: impl Iterator<Item = (&'a str, String)>) -> Vec<String> {
    let fixed = [
        ("core.hooksPath", "/dev/null"),
        // A redirect would lead past the allowlist, and take the credential along.
        ("http.followRedirects", "false"),
        ("http.lowSpeedLimit", "1"),
        ("http.lowSpeedTime", "120"),
        ("gc.autoDetach", "false"),
        // Each thread counts against the limit on processes.
        ("pack.threads", "2"),
        ("init.defaultBranch", "main"),
        ("advice.detachedHead", "false"),
    ];
    let settings: Vec<_> = fixed.into_iter().map(|(key, value)| (key, value.to_owned())).chain(more).collect();
    let mut env = vec![format!("GIT_CONFIG_COUNT={}", settings.len())];
    env.extend(["HOME=/tmp", "GIT_TERMINAL_PROMPT=0", "GIT_ALLOW_PROTOCOL=http:https:file"].map(str::to_owned));
    for (at, (key, value)) in settings.iter().enumerate() {
        env.extend([format!("GIT_CONFIG_KEY_{at}={key}"), format!("GIT_CONFIG_VALUE_{at}={value}")]);
    }
    env
}

/// Read from the files, since git must not run on what a run has touched.
fn head_of(workspace: &Workspace, git_folder: &str) -> Option<String> {
    let read = |name: &str| workspace.text(&format!("{git_folder}/{name}"), 16 << 20);
    let head = read("HEAD")?;
    let commit = match head.trim().strip_prefix("ref: ") {
        Some(name) => read(name).or_else(|| {
            read("packed-refs")?.lines().find_map(|line| Some(line.strip_suffix(name)?.strip_suffix(' ')?.into()))
        })?,
        None => head,
    };
    Some(commit.trim().to_owned())
        .filter(|id| [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
