//! Starts a trial container, to learn from inside it what no engine reports reliably.

use super::{
    files::make_folder,
    job::{Job, Jobs},
};
use crate::{
    engine::{Image, Mount, Overlay},
    error::{Doing, Error, ErrorCode, ErrorKind, Result},
    model::Limits,
    protocol::{HANDOFF_FOLDER, HELPER, WORKSPACE},
    task::blocking,
    workspace::{MODULES, Owner, handoff},
};
use std::{fs, os::unix::fs::MetadataExt, path::Path};

const SEEING_THE_MARKER: &str = "see a file that the container made";

#[derive(Clone, Copy, Debug)]
pub struct TrialSettings {
    /// Whether `node_modules` is copied even where an overlay would work.
    pub copy_modules: bool,
    pub allow_unenforced_limits: bool,
}

#[derive(Clone)]
pub struct TrialFindings {
    /// Who owns, on the host, the files that a sandbox writes.
    pub owner: Owner,
    /// Why overlays don't work, if they don't.
    pub overlay_problem: Option<String>,
    /// Whether a command can rename a folder that has come from the image.
    pub renames_image_folders: bool,
    /// Which limits the engine ignores, if the operator accepts that.
    pub unenforced_limits: Option<String>,
    pub enforces_cpu_limit: bool,
}

pub struct Trial<'a> {
    pub settings: TrialSettings,
    pub jobs: &'a Jobs,
    pub image: &'a Image,
    /// `SANDBOX_ROOT`, for messages.
    pub root: &'a Path,
    pub uses_gvisor: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ModulesMode {
    Overlay,
    Copy,
}

struct LimitsInForce {
    memory: Option<u64>,
    pids: Option<u64>,
    has_cpu_limit: bool,
}

impl Trial<'_> {
    /// Tries a container with an overlay, and one without if that fails.
    pub async fn run(&self) -> Result<TrialFindings> {
        let reason = if self.settings.copy_modules {
            "SANDBOX_COPY_MODULES is set".to_owned()
        } else if self.uses_gvisor {
            "under gVisor, a container can't share its view of an overlay with the daemon".to_owned()
        } else {
            match self.attempt(ModulesMode::Overlay).await {
                Err(error) if error.kind() == ErrorKind::Failed => error.to_string(),
                findings => return findings,
            }
        };
        let findings = self
            .attempt(ModulesMode::Copy)
            .await
            .map_err(|error| self.explain(error))?;
        tracing::warn!(
            reason,
            "no overlay: each sandbox gets a full copy of node_modules, which is slow"
        );
        Ok(TrialFindings {
            overlay_problem: Some(reason),
            ..findings
        })
    }

    /// Gives the engine's own reason, and then a cause if one fits that reason.
    fn explain(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Failed {
            return error;
        }
        let reason = error.to_string();
        let root = self.root.display().to_string();
        let mut message = format!("a trial container failed: {reason}");
        let mut code = ErrorCode::RuntimeFailed;
        // A runtime names the helper, or the executable, if the engine has mounted something else in its place.
        let signs_of_another_folder = [&root, HELPER, "open executable", SEEING_THE_MARKER];
        let signs_of_no_controller = ["controller `", "cpu.max", "NanoCPUs can not be set"];
        if signs_of_no_controller.iter().any(|sign| reason.contains(sign)) {
            message.push_str(". A rootless engine's user must be delegated the cpu, memory and pids controllers");
            code = ErrorCode::NoController;
        } else if reason.contains("root network namespace") {
            message.push_str(". Give runsc the arguments --network=none and --host-uds=all");
        } else if signs_of_another_folder.iter().any(|sign| reason.contains(sign)) {
            message.push_str(&format!(
                ". SANDBOX_ROOT ({root}) must be the same folder for the engine, on a disk that allows programs: if \
                 the daemon runs in a container, mount it at the same path on both sides"
            ));
            code = ErrorCode::TrialFailed;
        }
        ErrorKind::Setup.error(message).with_code(code)
    }

    async fn attempt(&self, mode: ModulesMode) -> Result<TrialFindings> {
        let mut job = self.jobs.create(self.image)?;
        let findings = self.examine(&mut job, mode).await;
        job.finish().await;
        findings
    }

    async fn examine(&self, job: &mut Job, mode: ModulesMode) -> Result<TrialFindings> {
        let private = &job.folders.private;
        let workspace = private.join("workspace");
        let modules = workspace.join(MODULES);
        let handoff_folder = job.folders.handoff_folder();
        let overlay = Overlay {
            lower: private.join("lower"),
            upper: job.folders.overlay_upper_folder(),
            work: job.folders.overlay_work_folder(),
        };
        // They are open to all, because the sandbox's user is not known yet. The root above them is closed.
        for folder in [
            &workspace,
            &modules,
            &handoff_folder,
            &overlay.lower,
            &overlay.lower.join("folder"),
            &overlay.upper,
            &overlay.work,
        ] {
            make_folder(folder, 0o777, None)?;
        }
        job.spec.mounts.push(Mount::writable(&workspace, WORKSPACE));
        let marker_on_host = match mode {
            ModulesMode::Overlay => overlay.upper.join("mark"),
            ModulesMode::Copy => modules.join("mark"),
        };
        if mode == ModulesMode::Overlay {
            job.spec.mounts.push(Mount::writable(&handoff_folder, HANDOFF_FOLDER));
            job.spec.overlay = Some(overlay);
        }
        job.start().await?;
        // The helper makes that file, and prints a line each for the memory, process and CPU limits and for the renaming.
        let marker_path = format!("{WORKSPACE}/{MODULES}/mark");
        let folder_path = format!("{WORKSPACE}/{MODULES}/folder");
        let report = job.run(&[HELPER, "probe", &marker_path, &folder_path]).await?;

        let marker = fs::metadata(marker_on_host).doing(SEEING_THE_MARKER)?;
        check_daemon_can_change_files_of(marker.uid())?;
        let owner = (marker.uid(), marker.gid());
        let in_force = self.limits_in_force(job, &report).await?;
        let unenforced_limits = self.check_limits(&in_force, job.spec.limits)?;
        if mode == ModulesMode::Overlay {
            let overlays = handoff::Overlays {
                on_modules: true,
                on_image_folders: false,
            };
            let handoff = blocking(move || handoff::receive(&handoff_folder, &workspace, owner, overlays)).await?;
            if !handoff.workspace.has_modules() {
                return Err(ErrorKind::Failed.error("the container's handle does not show the overlay"));
            }
        }
        // Rootless engines often lack this controller alone, and a busy sandbox only slows the others.
        let enforces_cpu_limit = in_force.has_cpu_limit;
        if !enforces_cpu_limit {
            tracing::warn!("the engine does not enforce the CPU limit: one sandbox can keep all cores busy");
        }
        Ok(TrialFindings {
            owner,
            overlay_problem: None,
            renames_image_folders: mode == ModulesMode::Copy || report.lines().nth(3) == Some("true"),
            unenforced_limits,
            enforces_cpu_limit,
        })
    }

    /// gVisor shows a container control groups that enforce nothing, so there the engine is asked for the real ones.
    async fn limits_in_force(&self, job: &Job, report: &str) -> Result<LimitsInForce> {
        if self.uses_gvisor {
            let load = job.load().await?;
            return Ok(LimitsInForce {
                memory: load.memory_limit,
                pids: load.pids_limit,
                has_cpu_limit: load.has_cpu_limit,
            });
        }
        let number_in_line = |index: usize| report.lines().nth(index)?.parse().ok();
        Ok(LimitsInForce {
            memory: number_in_line(0),
            pids: number_in_line(1),
            has_cpu_limit: has_cpu_quota(report.lines().nth(2).unwrap_or_default()),
        })
    }

    /// Returns a description of the limits that are not in force, if the operator accepts that.
    fn check_limits(&self, in_force: &LimitsInForce, wanted: Limits) -> Result<Option<String>> {
        let mut unenforced = Vec::new();
        for (name, in_force, wanted) in [
            ("memory", in_force.memory, wanted.memory.0),
            ("pids", in_force.pids, wanted.pids.into()),
        ] {
            if in_force.is_none_or(|in_force| in_force > wanted) {
                unenforced.push(name);
            }
        }
        if unenforced.is_empty() {
            return Ok(None);
        }
        let problem = format!("the engine does not enforce the {} limit", unenforced.join(" and the "));
        if !self.settings.allow_unenforced_limits {
            return Err(ErrorKind::Setup.error(format!(
                "{problem}. A rootless engine needs cgroup v2 with those controllers delegated. To run without, set \
                 SANDBOX_ALLOW_UNENFORCED_LIMITS=true"
            )));
        }
        tracing::warn!("{problem}: one sandbox can exhaust this machine");
        Ok(Some(problem))
    }
}

fn check_daemon_can_change_files_of(user: u32) -> Result<()> {
    let daemon = rustix::process::geteuid();
    if daemon.is_root() || daemon.as_raw() == user {
        return Ok(());
    }
    let message = format!(
        "sandboxes write files as uid {user}, which this daemon (uid {}) could not change or delete: run it as root, as \
         uid {user}, or as the user of a rootless engine. Beside rootless Docker it can't be in a container",
        daemon.as_raw()
    );
    Err(ErrorKind::Setup.error(message).with_code(ErrorCode::Ownership))
}

/// With no quota, cgroup v2 shows `max` before the period, and v1 shows -1.
fn has_cpu_quota(line: &str) -> bool {
    line.split(' ').next().is_some_and(|quota| quota.parse::<u64>().is_ok())
}
