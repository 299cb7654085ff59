//! The few ways in which engines differ, as read from their replies.

use super::Kind;
use bollard::models::{SystemInfo, SystemInfoCgroupDriverEnum, SystemVersion};
use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

#[derive(Clone, Debug)]
pub struct Facts {
    pub kind: Kind,
    pub socket: PathBuf,
    pub version: String,
    pub rootless: bool,
    pub default_runtime: String,
    pub cpus: f64,
    pub has_apparmor: bool,
    pub has_selinux: bool,
    /// Whether Docker keeps its images in containerd, as a new installation does from version 29 on.
    pub has_containerd_store: bool,
    /// Whether it may for a moment be wrong about a container's pause. Docker without cgroups pauses nothing.
    pub notes_pauses_late: bool,
    /// Whether sandboxes run under gVisor.
    pub uses_gvisor: bool,
}

impl Facts {
    /// `runtime` is the one that the operator names for sandboxes.
    pub fn new(socket: &Path, version: SystemVersion, info: SystemInfo, runtime: Option<&str>) -> Self {
        let mut components = version.components.iter().flatten();
        let is_podman = components.any(|component| component.name.contains("Podman"));
        let has_option = |name: &str| {
            let mut options = info.security_options.iter().flatten();
            options.any(|option| option.split(',').next() == Some(&format!("name={name}")))
        };
        // Podman 4.3 does not say that it is rootless.
        let is_a_users_podman = is_podman && socket.metadata().is_ok_and(|metadata| metadata.uid() != 0);
        let mut driver_status = info.driver_status.iter().flatten().flatten();
        let default_runtime = info.default_runtime.clone().unwrap_or_default();
        Self {
            kind: if is_podman { Kind::Podman } else { Kind::Docker },
            socket: socket.into(),
            version: version.version.unwrap_or_default(),
            rootless: has_option("rootless") || is_a_users_podman,
            cpus: info.ncpu.map_or(f64::MAX, |count| count as f64),
            has_apparmor: has_option("apparmor"),
            has_selinux: has_option("selinux"),
            has_containerd_store: driver_status.any(|text| text.starts_with("io.containerd.snapshotter")),
            notes_pauses_late: !is_podman && info.cgroup_driver != Some(SystemInfoCgroupDriverEnum::NONE),
            uses_gvisor: is_gvisor(&info, runtime.unwrap_or(&default_runtime)),
            default_runtime,
        }
    }

    pub fn is_rootless_podman(&self) -> bool {
        self.kind == Kind::Podman && self.rootless
    }
}

/// An operator can give a runtime any name, so its program counts too.
fn is_gvisor(info: &SystemInfo, runtime: &str) -> bool {
    let described = info.runtimes.as_ref().and_then(|runtimes| runtimes.get(runtime));
    let program = described.and_then(|described| described.path.as_deref());
    runtime.contains("runsc") || program.is_some_and(|program| program.ends_with("runsc"))
}
