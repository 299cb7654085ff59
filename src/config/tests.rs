use super::*;

fn read(vars: &[(&str, &str)]) -> Result<Settings> {
    Settings::from_vars([("HOME", "/home/user")].iter().chain(vars).copied())
}

#[test]
fn empty_values_give_the_defaults() {
    let settings = read(&[
        ("SANDBOX_TTL", ""),
        ("SANDBOX_MEMORY_LIMIT", " "),
        ("SANDBOX_NETWORK", ""),
    ])
    .unwrap();
    assert_eq!(
        settings.instances.limits,
        Limits {
            memory: Size(2 << 30),
            cpus: 2.0,
            pids: 1024,
            shm: Size(1 << 30),
            scratch: Size(256 << 20),
        }
    );
    let seconds = [
        settings.registry.ttl,
        settings.exec.default_timeout,
        settings.exec.max_timeout,
    ]
    .map(|time| time.as_secs());
    assert_eq!(seconds, [3600, 300, 900]);
    assert_eq!(
        (settings.registry.max_sandboxes, settings.files.max_file_bytes),
        (100, 4_294_967_296)
    );
    assert_eq!(
        (settings.images.default.as_str(), settings.engine.network),
        ("reelbolt-sandbox-runtime:local", None)
    );
    let is_root = rustix::process::geteuid().is_root();
    let state = if is_root { "/var/lib" } else { "/home/user/.local/state" };
    assert_eq!(settings.root.path, PathBuf::from(state).join("reelbolt/sandboxes"));
    assert_eq!(
        listen_address(&Vars::new([("PORT", "")])).unwrap().to_string(),
        "127.0.0.1:8080"
    );
    let with_profile = listen_address(&Vars::new([("SANDBOX_PROFILE", "reelbolt")]));
    assert_eq!(with_profile.unwrap().to_string(), "0.0.0.0:8080");
}

#[test]
fn durations_are_gos_and_sizes_are_dockers() {
    for (text, millis) in [
        ("1h30m", 5_400_000),
        ("1.5h", 5_400_000),
        ("250ms", 250),
        ("30s\r", 30_000),
    ] {
        assert_eq!(
            read(&[("SANDBOX_TTL", text)]).unwrap().registry.ttl.as_millis(),
            millis,
            "{text}"
        );
    }
    for (text, bytes) in [
        ("2g", 2 << 30),
        ("512MB", 512 << 20),
        ("1.5G", 3 << 29),
        ("8388608", 8 << 20),
    ] {
        assert_eq!(
            read(&[("SANDBOX_MEMORY_LIMIT", text)]).unwrap().instances.limits.memory,
            Size(bytes),
            "{text}"
        );
    }
}

#[test]
fn a_bad_value_names_its_variable() {
    for (name, value) in [
        ("SANDBOX_TTL", "60"),
        ("SANDBOX_EXEC_TIMEOUT", "-5m"),
        ("SANDBOX_EXEC_MAX_TIMEOUT", "0s"),
        ("SANDBOX_MEMORY_LIMIT", "lots"),
        ("SANDBOX_SHM_SIZE", "0"),
        ("SANDBOX_CPU_LIMIT", "NaN"),
        ("SANDBOX_PIDS_LIMIT", "-1"),
        ("MAX_SANDBOXES", "0"),
        ("SANDBOX_NETWORK_EGRESS", "maybe"),
        ("SANDBOX_NETWORK", "host"),
        ("SANDBOX_NETWORK", "container:other"),
        ("SANDBOX_CONTAINER_CLI", "lxc"),
        ("DOCKER_HOST", "tcp://engine:2375"),
        ("SANDBOX_HOST_ID", "../a"),
        ("SANDBOX_ROOT", "/a:b"),
        ("SANDBOX_EGRESS_ALLOW", "https://a.test"),
        ("SANDBOX_EGRESS_ALLOW_CIDRS", "10.0.0.0/33"),
        ("SANDBOX_EGRESS_HOSTS", "a.test"),
        ("SANDBOX_EGRESS_UPSTREAM", "socks5://a.test"),
        ("SANDBOX_NPM_REGISTRY", "https://user:secret@a.test"),
        ("SANDBOX_PULL", "sometimes"),
        ("SANDBOX_STORE", "gs://bucket"),
        ("SANDBOX_ON_RESTART", "keep"),
        ("SANDBOX_PROFILE", "reelbot"),
    ] {
        assert!(
            read(&[(name, value)]).unwrap_err().to_string().starts_with(name),
            "{name}={value}"
        );
    }
}

#[test]
fn a_named_socket_wins_and_docker_comes_first() {
    let sockets = |vars: &[(&str, &str)]| read(vars).unwrap().engine.sockets;
    let both = [
        ("DOCKER_HOST", "unix:///d"),
        ("CONTAINER_HOST", "unix:///p"),
        ("SANDBOX_CONTAINER_CLI", "podman"),
    ];
    assert_eq!(sockets(&both[..2]), [PathBuf::from("/d")]);
    assert_eq!(sockets(&both), [PathBuf::from("/p")]);
    assert!(sockets(&both[2..]).iter().all(|socket| socket.ends_with("podman.sock")));
    assert!(sockets(&[])[0].ends_with("docker.sock") && sockets(&[])[1].ends_with("podman.sock"));
}

#[test]
fn a_profile_gives_defaults_that_other_settings_override() {
    let week = std::time::Duration::from_secs(7 * 86_400);
    let settings = read(&[("SANDBOX_PROFILE", "reelbolt"), ("SANDBOX_TTL", "")]).unwrap();
    assert_eq!(
        (
            settings.registry.ttl,
            settings.saves.retain,
            settings.exec.max_timeout.as_secs()
        ),
        (week, Some(week), 6 * 3600)
    );
    assert!(settings.registry.adopt_on_restart && settings.files.status_is_activity);

    let settings = read(&[
        ("SANDBOX_PROFILE", "reelbolt"),
        ("SANDBOX_TTL", "1m"),
        ("SANDBOX_RETAIN", "0"),
        ("SANDBOX_EXEC_MAX_TIMEOUT", "2m"),
        ("SANDBOX_ON_RESTART", "purge"),
        ("SANDBOX_STATUS_IS_ACTIVITY", "false"),
    ])
    .unwrap();
    assert_eq!(
        (
            settings.registry.ttl.as_secs(),
            settings.saves.retain,
            settings.exec.max_timeout.as_secs()
        ),
        (60, None, 120)
    );
    assert!(!settings.registry.adopt_on_restart && !settings.files.status_is_activity);
}

#[test]
fn every_documented_setting_refuses_quotes_by_name_and_without_its_value() {
    let rows = include_str!("../../docs/settings.md")
        .lines()
        .filter_map(|line| line.split('|').nth(1));
    let names: Vec<&str> = rows
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .filter_map(|setting| setting.split('=').next())
        .collect();
    assert!(names.len() > 50, "{names:?}");
    // The command line reads these three itself, through the same function.
    for name in names
        .into_iter()
        .filter(|name| !["RUST_LOG", "SANDBOX_LOG_FORMAT", "SANDBOX_URL"].contains(name))
    {
        for value in ["\"sesame\"", "'sesame'\r"] {
            let vars = Vars::new([
                ("HOME", "/a"),
                ("SANDBOX_API_TOKEN", "t"),
                ("SANDBOX_NATS_URL", "a"),
                (name, value),
            ]);
            let all = sandboxes(&vars)
                .map(drop)
                .and(http(&vars).map(drop))
                .and(fleet(&vars).map(drop));
            let message = all.expect_err(name).to_string();
            assert!(
                message.starts_with(&format!("{name} has quotes")) && !message.contains("sesame"),
                "{message}"
            );
        }
    }
}

#[test]
fn a_size_whose_unit_was_forgotten_is_refused_with_one() {
    for name in [
        "SANDBOX_MEMORY_LIMIT",
        "SANDBOX_DISK_LIMIT",
        "SANDBOX_SHM_SIZE",
        "SANDBOX_MIN_FREE_DISK",
    ] {
        let message = read(&[(name, "2048")]).unwrap_err().to_string();
        assert_eq!(
            message,
            format!("{name}=2048 would be 2048 bytes: add a unit, as in 2048m or 2048g")
        );
    }
    assert!(
        read(&[("SANDBOX_MEMORY_LIMIT", "2m")])
            .unwrap_err()
            .to_string()
            .starts_with("SANDBOX_MEMORY_LIMIT")
    );
    assert_eq!(
        read(&[("SANDBOX_MAX_RENDER_BYTES", "2048")])
            .unwrap()
            .files
            .max_file_bytes,
        2048
    );
}
