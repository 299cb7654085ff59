//! Learns at start-up, from inside a real container, what no engine reports reliably.

use super::{
    cell::receive_workspace,
    gate::Gate,
    host::{Ground, Host},
    job::Job,
    root::make_folder,
};
use crate::{
    engine::{Image, Mount, Overlay},
    error::{Doing, ErrorCode, ErrorKind, Result},
    model::Limits,
    protocol::{HANDOFF_FOLDER, HELPER, WORKSPACE},
    workspace::{MODULES, Owner},
};
use std::{fs, os::unix::fs::MetadataExt, sync::Arc};

#[derive(Clone)]
pub struct Findings {
    pub owner: Owner,
    /// Why overlays don't work, if they don't.
    pub no_overlay: Option<String>,
    /// Which limits the engine ignores, if the operator puts up with that.
    pub unenforced: Option<String>,
    pub limits_cpu: bool,
}

pub async fn run(ground: &Ground, image: &Image) -> Result<Findings> {
    let mut reason = "SANDBOX_COPY_MODULES is set".to_owned();
    if !ground.settings.copy_modules {
        match attempt(ground, image, true).await {
            Err(error) if error.kind() == ErrorKind::Failed => reason = error.to_string(),
            findings => return findings,
        }
    }
    let findings = attempt(ground, image, false).await.map_err(|error| match error.kind() {
        ErrorKind::Failed => ErrorKind::Setup
            .error(format!(
                "a trial container failed: {error}. The usual cause is that SANDBOX_ROOT ({}) is not the same folder \
                 for the engine: if the daemon runs in a container, mount it at the same path on both sides",
                ground.root.path.display()
            ))
            .with_code(ErrorCode::TrialFailed),
        _ => error,
    })?;
    tracing::warn!(reason, "no overlay: each sandbox gets a full copy of node_modules, which is slow");
    Ok(Findings { no_overlay: Some(reason), ..findings })
}

/// Opens an exit that allows nothing, if sandboxes are to have exits.
pub async fn try_exit(host: &Arc<Host>, image: &Image) -> Result<()> {
    let Some(program) = host.proxy.clone() else { return Ok(()) };
    let folders = host.ground.root.new_folders();
    make_folder(&folders.private, 0o755, None)?;
    make_folder(&folders.exit(), 0o755, Some(host.owner))?;
    let gate = Gate::new(host.clone(), program, &folders, image);
    let opened = gate.open(Vec::new()).await;
    gate.remove().await.and_then(|()| folders.remove())?;
    opened.map_err(|error| {
        ErrorKind::Setup.error(format!("SANDBOX_EGRESS_ALLOW is set, but a trial exit failed: {error}"))
    })
}

async fn attempt(ground: &Ground, image: &Image, overlay: bool) -> Result<Findings> {
    let mut job = Job::new(ground, image)?;
    let result = examine(ground, &mut job, overlay).await;
    job.finish(result).await
}

async fn examine(ground: &Ground, job: &mut Job<'_>, overlay: bool) -> Result<Findings> {
    // Open to all, since the sandbox's user is not known yet. The root above them is closed.
    let [workspace, handoff, lower, upper, work] =
        ["workspace", "handoff", "lower", "upper", "work"].map(|name| job.folders.private.join(name));
    for folder in [&workspace, &workspace.join(MODULES), &handoff, &lower, &upper, &work] {
        make_folder(folder, 0o777, None)?;
    }
    job.container.mounts.push(Mount { source: workspace.clone(), target: WORKSPACE, writable: true });
    let mut mark = workspace.join(MODULES).join("mark");
    if overlay {
        mark = upper.join("mark");
        job.container.mounts.push(Mount { source: handoff.clone(), target: HANDOFF_FOLDER, writable: true });
        job.container.overlay = Some(Overlay { lower, upper, work });
    }
    job.start().await?;
    let limits = job.run(&[HELPER, "probe", &format!("{WORKSPACE}/{MODULES}/mark")]).await?;
    let metadata = fs::metadata(mark).doing("see a file that the container made")?;
    let owner = (metadata.uid(), metadata.gid());
    check_owner(owner)?;
    let unenforced = check_limits(&limits, ground.settings.limits, ground.settings.allow_unenforced_limits)?;
    if overlay && !receive_workspace(handoff, workspace, owner).await?.has_modules() {
        return Err(ErrorKind::Failed.error("the container's handle does not show the overlay"));
    }
    let limits_cpu = has_cpu_quota(limits.lines().nth(2).unwrap_or_default());
    // Rootless engines often lack this controller alone, and a busy sandbox only slows the others.
    if !limits_cpu {
        tracing::warn!("the engine does not enforce the CPU limit: one sandbox can keep all cores busy");
    }
    Ok(Findings { owner, no_overlay: None, unenforced, limits_cpu })
}

fn check_owner((user, _): Owner) -> Result<()> {
    let own = rustix::process::geteuid();
    if own.is_root() || own.as_raw() == user {
        return Ok(());
    }
    Err(ErrorKind::Setup.error(format!(
        "sandboxes write files as uid {user}, which this daemon (uid {}) could not change or delete: run it as root, as \
         uid {user}, or as the user of a rootless Podman",
        own.as_raw()
    )).with_code(ErrorCode::Ownership))
}

/// With no quota, cgroup v2 shows `max` before the period, and v1 shows -1.
fn has_cpu_quota(seen: &str) -> bool {
    seen.split(' ').next().is_some_and(|quota| quota.parse::<u64>().is_ok())
}

/// `seen` starts with the memory limit and the process limit, a line each.
fn check_limits(seen: &str, asked: Limits, allow_unenforced: bool) -> Result<Option<String>> {
    let mut seen = seen.lines().map(|line| line.parse().unwrap_or(u64::MAX));
    let asked = [("memory", asked.memory.0), ("pids", asked.pids.into())];
    let missing: Vec<&str> = asked
        .into_iter()
        .filter(|(_, asked)| seen.next().is_none_or(|seen| seen > *asked))
        .map(|(name, _)| name)
        .collect();
    let problem = format!("the engine does not enforce the {} limit", missing.join(" and the "));
    if missing.is_empty() {
        Ok(None)
    } else if allow_unenforced {
        tracing::warn!("{problem}: one sandbox can exhaust this machine");
        Ok(Some(problem))
    } else {
        Err(ErrorKind::Setup.error(format!(
            "{problem}. A rootless engine needs cgroup v2 with those controllers delegated. To run without, set \
             SANDBOX_ALLOW_UNENFORCED_LIMITS=true"
        )))
    }
}
