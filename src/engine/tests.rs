//! What follows from the replies of engines that the black-box tests can't run. The replies are cut
//! down to the fields that matter, and follow Docker's API reference.

use super::{
    ContainerSpec, Image, NetworkAccess, Overlay, Settings,
    facts::Facts,
    images::registry_digest,
    lockdown::{Surroundings, lockdown},
};
use crate::model::{Limits, Size};
use serde_json::{Value, from_value, json};

fn docker_with(info: Value) -> Facts {
    let version = from_value(json!({"Version": "29.2.0", "Components": [{"Name": "Engine", "Version": "29.2.0"}]}));
    Facts::new("/nowhere".as_ref(), version.unwrap(), from_value(info).unwrap(), None)
}

#[test]
fn with_containerds_store_only_an_image_that_was_pulled_has_a_digest() {
    let containerd = docker_with(json!({"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}));
    let classic = docker_with(json!({"DriverStatus": [["Backing Filesystem", "extfs"]]}));
    let has_digest = |facts: &Facts, repository: &str, identity: &Value| {
        let reply = json!({"RepoDigests": [format!("{repository}@sha256:1")], "Identity": identity});
        let name = format!("{repository}:1").parse().unwrap();
        registry_digest(&name, &from_value(reply).unwrap(), facts).is_some()
    };
    let built = json!({"Build": [{"Ref": "a"}]});
    let pulled = json!({"Pull": [{"Repository": "docker.io/library/tool"}]});
    let unknown = Value::Null;

    assert!(has_digest(&classic, "tool", &unknown));
    assert!(has_digest(&containerd, "tool", &pulled));
    assert!(has_digest(&containerd, "registry.test/tool", &unknown));
    assert!(!has_digest(&containerd, "tool", &built));
    assert!(!has_digest(&containerd, "registry.test/tool", &built));
    assert!(!has_digest(&containerd, "renamed", &pulled));
    assert!(!has_digest(&containerd, "tool", &unknown));
}

#[test]
fn under_selinux_dockers_overlay_is_mounted_with_a_label() {
    let settings = Settings {
        sockets: Vec::new(),
        runtime: None,
        network: None,
        outside_network: None,
        outside_hosts: Vec::new(),
        auth_files: Vec::new(),
    };
    let spec = ContainerSpec {
        writable: Vec::new(),
        name: "a".into(),
        image: Image::default(),
        limits: Limits {
            memory: Size(1 << 30),
            cpus: 1.0,
            pids: 64,
            shm: Size(1 << 20),
            scratch: Size(1 << 20),
        },
        network: NetworkAccess::Loopback,
        env: Vec::new(),
        mounts: Vec::new(),
        overlay: Some(Overlay {
            lower: "/l".into(),
            upper: "/u".into(),
            work: "/w".into(),
        }),
        hosts_file: "/hosts".into(),
    };
    let overlay_options = |security_option: &str| {
        let around = Surroundings {
            engine: &docker_with(json!({"SecurityOptions": ["name=seccomp,profile=builtin", security_option]})),
            labels: Default::default(),
            settings: &settings,
            network: None,
        };
        json!(lockdown(&spec, around))["HostConfig"]["Mounts"][0]["VolumeOptions"]["DriverConfig"]["Options"]["o"]
            .take()
    };
    assert_eq!(
        overlay_options("name=apparmor"),
        "lowerdir=/l,upperdir=/u,workdir=/w,redirect_dir=on"
    );
    assert_eq!(
        overlay_options("name=selinux"),
        "lowerdir=/l,upperdir=/u,workdir=/w,redirect_dir=on,context=system_u:object_r:container_file_t:s0"
    );
}
