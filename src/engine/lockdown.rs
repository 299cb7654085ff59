//! All of a container's hardening, as one pure function. Only `ulimit`s are the runner's to set:
//! naming one here would make Podman forget the operator's defaults for the others.

use super::{ContainerSpec, Kind, NetworkAccess, Overlay, Settings, facts::Facts};
use crate::{
    protocol::{HELPER, HOST_NAME, WORKSPACE},
    workspace::MODULES,
};
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigCgroupnsModeEnum, HostConfigLogConfig, Mount, MountType,
    MountVolumeOptions, MountVolumeOptionsDriverConfig,
};
use std::collections::HashMap;

/// `node` in the runtime image. By number, so that an image can't make the name mean root.
pub const USER: &str = "1000:1000";
const SCRATCH_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];

/// What is the same for all of a daemon's containers.
pub struct Surroundings<'a> {
    pub engine: &'a Facts,
    pub labels: HashMap<String, String>,
    pub settings: &'a Settings,
    /// The id of the network to join, and whether it is internal.
    pub network: Option<(String, bool)>,
}

pub fn lockdown(container: &ContainerSpec, around: Surroundings<'_>) -> ContainerCreateBody {
    let limits = &container.limits;
    let podman = around.engine.kind == Kind::Podman;
    // runc gives a tmpfs the mode that its folder has in the image, which may let only the owner write.
    let owned_by_user = if podman { "U" } else { "uid=1000,gid=1000" };
    let scratch_options = format!("rw,exec,nosuid,nodev,size={},mode=1777,{owned_by_user}", limits.scratch);
    let mut tmpfs = Vec::from(SCRATCH_FOLDERS.map(|folder| (folder, scratch_options.as_str())));
    if podman {
        // Podman would add this to a read-only root, writable and with no size.
        tmpfs.push(("/run", "rw,noexec,nosuid,nodev,size=1m,mode=755"));
    }
    // The engine would give each of the image's volumes disk that no limit covers.
    let volumes = container
        .image
        .volumes
        .iter()
        .map(|folder| folder.trim_end_matches('/'));
    let volumes = volumes.filter(|folder| ![WORKSPACE, &format!("{WORKSPACE}/{MODULES}")].contains(folder));
    let volumes = volumes.filter(|folder| !SCRATCH_FOLDERS.contains(folder));
    let is_writable = |volume: &&str| container.writable.iter().any(|folder| *volume == folder.path);
    let volumes = volumes.filter(|volume| !is_writable(volume));
    tmpfs.extend(volumes.map(|folder| (folder, "rw,exec,nosuid,nodev,size=64m,mode=1777")));
    let is_outside = container.network == NetworkAccess::Outside;
    let has_loopback_alone = !is_outside && around.network.is_none();
    // Even for the network `none`, Docker's own set-up is about half of a container's start. Without
    // it the container still has a network namespace of its own, with loopback.
    let skips_network_setup = !podman && has_loopback_alone;
    let hosts_mount = has_loopback_alone.then(|| super::Mount::read_only(&container.hosts_file, "/etc/hosts"));
    // Binds rather than mounts: only they carry an SELinux label on Podman.
    let (copies, writable_overlays): (Vec<_>, Vec<_>) = container.writable.iter().partition(|folder| folder.is_copy);
    let copy_mounts = copies
        .iter()
        .map(|copy| super::Mount::writable(&copy.layers.upper, &copy.path));
    let binds = container
        .mounts
        .iter()
        .cloned()
        .chain(hosts_mount)
        .chain(copy_mounts)
        .map(|mount| {
            format!(
                "{}:{}:{},z",
                mount.source.display(),
                mount.target,
                if mount.writable { "rw" } else { "ro" }
            )
        });
    let modules_path = format!("{WORKSPACE}/{MODULES}");
    let mut overlays = Vec::from_iter(container.overlay.as_ref().map(|overlay| (&modules_path, overlay)));
    overlays.extend(writable_overlays.iter().map(|folder| (&folder.path, &folder.layers)));
    let overlay_binds = overlays
        .iter()
        .filter(|_| podman)
        .map(|(path, overlay)| overlay_bind(path, overlay));
    let overlay_volumes = overlays
        .iter()
        .enumerate()
        .map(|(index, (path, overlay))| overlay_volume(format!("{}-{index}", container.name), path, overlay, &around));
    let is_rootless_podman = around.engine.is_rootless_podman();
    // What `podman run` gives it. The API's default is a shared bridge, which an old netavark keeps interrupting.
    let outside_network = around
        .settings
        .outside_network
        .clone()
        .or_else(|| is_rootless_podman.then(|| "private".into()));
    // Told to forbid new privileges, crun stacks its own AppArmor profile on the container's, and the two together
    // deny all signals within the container. The helper, which starts every process there, forbids them anyway.
    let helper_alone_forbids_privileges = podman && around.engine.has_apparmor && !around.engine.rootless;
    // gVisor may be set up with no network at all, and a container that needs one runs no caller's commands.
    let keeps_default_runtime = is_outside && around.engine.uses_gvisor;

    let host_config = HostConfig {
        readonly_rootfs: Some(true),
        cap_drop: Some(strings(["ALL"])),
        security_opt: (!helper_alone_forbids_privileges).then(|| strings(["no-new-privileges"])),
        cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
        ipc_mode: Some("private".into()),
        // Makes the sandbox's user the engine's own, so that a rootless daemon can share files with it.
        userns_mode: is_rootless_podman.then(|| "keep-id:uid=1000,gid=1000".into()),
        runtime: around.settings.runtime.clone().filter(|_| !keeps_default_runtime),

        // Docker before 26 forwards DNS out of an internal network (CVE-2024-29018).
        dns: matches!(around.network, Some((_, true))).then(|| strings(["127.0.0.1"])),
        network_mode: match &around.network {
            _ if is_outside => outside_network,
            Some((id, _)) => Some(id.clone()),
            None => Some("none".into()),
        },
        extra_hosts: is_outside.then(|| around.settings.outside_hosts.clone()),

        memory: Some(limits.memory.0 as i64),
        // Memory and swap together, so none of the latter.
        memory_swap: Some(limits.memory.0 as i64),
        // Docker refuses more CPUs than the machine has.
        nano_cpus: Some((limits.cpus.min(around.engine.cpus) * 1e9) as i64),
        pids_limit: Some(limits.pids.into()),
        shm_size: Some(limits.shm.0 as i64),
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        }),

        tmpfs: Some(map(tmpfs)),
        binds: Some(binds.chain(overlay_binds).collect()),
        mounts: (!podman && !overlays.is_empty()).then(|| overlay_volumes.collect()),
        ..HostConfig::default()
    };
    ContainerCreateBody {
        image: Some(container.image.id.clone()),
        user: Some(USER.into()),
        hostname: Some(HOST_NAME.into()),
        // Nothing of the image runs unless a command asks for it.
        entrypoint: Some(strings([HELPER])),
        cmd: Some(strings(["init"])),
        healthcheck: container.image.has_healthcheck.then(|| HealthConfig {
            test: Some(strings(["NONE"])),
            ..HealthConfig::default()
        }),
        network_disabled: skips_network_setup.then_some(true),
        working_dir: Some("/".into()),
        env: Some(container.env.clone()),
        // Podman waits this long even when told to force a removal.
        stop_timeout: Some(0),
        labels: Some(around.labels),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    }
}

fn overlay_bind(path: &str, Overlay { lower, upper, work }: &Overlay) -> String {
    format!(
        "{}:{path}:O,upperdir={},workdir={}",
        lower.display(),
        upper.display(),
        work.display()
    )
}

/// Named after its container, so that it can be found after someone else has removed that.
fn overlay_volume(
    name: String,
    path: &str,
    Overlay { lower, upper, work }: &Overlay,
    around: &Surroundings<'_>,
) -> Mount {
    let Surroundings { engine, labels, .. } = around;
    let mut layers = format!(
        "lowerdir={},upperdir={},workdir={}",
        lower.display(),
        upper.display(),
        work.display()
    );
    if engine.rootless {
        // In a user namespace the overlay can't write its usual attributes, and could not remove a folder.
        layers.push_str(",userxattr");
    } else {
        // Without this, a folder of the lower layer can't be renamed. The kernel refuses it together with `userxattr`.
        layers.push_str(",redirect_dir=on");
    }
    if engine.has_selinux {
        // Docker relabels each file of a volume, which would copy all of them up. It leaves such a mount alone.
        layers.push_str(",context=system_u:object_r:container_file_t:s0");
    }
    let options = map([("type", "overlay"), ("device", "overlay"), ("o", &layers)]);
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(name),
        target: Some(path.into()),
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(true),
            labels: Some(labels.clone()),
            driver_config: Some(MountVolumeOptionsDriverConfig {
                name: Some("local".into()),
                options: Some(options),
            }),
            subpath: None,
        }),
        ..Mount::default()
    }
}

pub fn strings<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

pub fn map<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> HashMap<String, String> {
    pairs
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}
