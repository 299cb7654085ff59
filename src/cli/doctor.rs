//! `doctor`: starts a real sandbox, beside a daemon that may be running, and says what is wrong.

use super::{
    process::interruption,
    text::{Format, print, printable},
};
use crate::{
    Command, ErrorKind, ExecutionId, Result, Sandbox, Sandboxes, Settings,
    engine::EngineClient,
    error::ErrorCode,
    model::Allowlist,
    node::RootSettings,
    remotion::BROWSER,
    store,
    workspace::{self, remove_tree},
};
use serde::Serialize;
use std::{
    io,
    os::unix::{fs::MetadataExt, net::UnixStream},
    path::Path,
    process::ExitCode,
};

const DELEGATION_CURE: &str =
    "put `Delegate=cpu io memory pids` into a drop-in for user@.service, and restart that user's session";
const RENAMING_CURE: &str = "for rootful Podman, load the kernel's overlay module with redirect_dir=on. For a rootless \
    engine, set SANDBOX_COPY_MODULES=true, which makes creates slow";
const CHECKS: [&str; 14] = [
    "settings",
    "openat2",
    "socket",
    "engine",
    "lingering",
    "ownership",
    "image",
    "root",
    "overlay",
    "renaming",
    "limits",
    "disk",
    "browser",
    "isolation",
];

#[derive(Serialize)]
struct Line {
    check: &'static str,
    /// `ok`, `warning`, `failed`, or `skipped` after a failure that it depends on.
    status: &'static str,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cure: Option<String>,
}

#[derive(Default)]
struct Report(Vec<Line>);

impl Report {
    fn ok(&mut self, check: &'static str, detail: impl ToString) {
        self.0.push(Line {
            check,
            status: "ok",
            detail: detail.to_string(),
            cure: None,
        });
    }

    /// Gives `None`, with which a caller can give up.
    fn fail<T>(&mut self, check: &'static str, detail: impl ToString, cure: &str) -> Option<T> {
        self.flaw(check, "failed", detail, cure);
        None
    }

    fn flaw(&mut self, check: &'static str, status: &'static str, detail: impl ToString, cure: &str) {
        self.0.push(Line {
            check,
            status,
            detail: detail.to_string(),
            cure: Some(cure.into()),
        });
    }
}

pub async fn run(format: Format) -> Result<ExitCode> {
    // From here on Ctrl-C is ignored, so that the trial is cleaned up.
    let _held = interruption()?;
    let mut report = Report::default();
    examine(&mut report).await;
    let lines = CHECKS.map(|check| match report.0.iter().rposition(|line| line.check == check) {
        Some(at) => report.0.remove(at),
        None => Line {
            check,
            status: "skipped",
            detail: "not reached".into(),
            cure: None,
        },
    });
    let is_ok = lines.iter().all(|line| line.status != "failed");
    if format.json {
        print(serde_json::json!({"ok": is_ok, "checks": lines}));
    } else {
        for Line {
            check,
            status,
            detail,
            cure,
        } in lines
        {
            let cure = cure.map(|cure| format!("\n{:19}→ {cure}", "")).unwrap_or_default();
            print(printable(&format!("{status:8} {check:9} {detail}{cure}")));
        }
    }
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn examine(report: &mut Report) -> Option<()> {
    let mut settings =
        Settings::from_env().map_or_else(|error| report.fail("settings", error, "correct that variable"), Some)?;
    report.ok("settings", format!("SANDBOX_ROOT is {}", settings.root.path.display()));
    if !workspace::can_confine() {
        return report.fail(
            "openat2",
            "it is missing or blocked",
            "use Linux 5.6 or later, and a seccomp profile that allows it",
        );
    }
    report.ok("openat2", "file access can be confined");
    check_socket(report, &settings)?;
    match EngineClient::connect(settings.engine.clone(), String::new()).await {
        Ok(engine) => {
            report.ok("engine", engine.describe());
            check_lingering(report, engine.is_rootless());
        }
        Err(error) => return report.fail("engine", error, "see the engine's own log"),
    }
    let root = settings.root.path.clone();
    let user = rustix::process::geteuid().as_raw();
    if let Some(owner) = root
        .metadata()
        .ok()
        .map(|metadata| metadata.uid())
        .filter(|owner| *owner != user)
    {
        return report.fail(
            "ownership",
            format!("SANDBOX_ROOT belongs to uid {owner}, and this is uid {user}"),
            "run this as the daemon's user, or give the folder to it",
        );
    }

    // A root of its own within the real one, which a daemon may have locked.
    let existed = root.exists();
    let trial = root.join(format!(".doctor-{}", ExecutionId::random()));
    let forgiven = settings.trial.allow_unenforced_limits;
    settings.saves.store = store::Settings::Folder(trial.join("store"));
    settings.saves.retain = None;
    settings.root = RootSettings {
        path: trial.clone(),
        host_id: None,
    };
    settings.pool.min_size = 0;
    settings.pool.max_size = Some(0);
    settings.registry.adopt_on_restart = false;
    settings.trial.allow_unenforced_limits = true;
    settings.exec.allowlist = Allowlist::new(["*"]);
    try_sandbox(report, settings, forgiven).await;
    let _ = remove_tree(&trial);
    (!existed).then(|| std::fs::remove_dir(root)).map(drop)
}

fn check_socket(report: &mut Report, settings: &Settings) -> Option<()> {
    let tried: Vec<(&Path, _)> = settings
        .engine
        .sockets
        .iter()
        .map(|path| (&**path, UnixStream::connect(path).map_err(|error| error.kind())))
        .collect();
    if let Some((path, _)) = tried.iter().find(|(_, result)| result.is_ok()) {
        report.ok("socket", path.display());
        return Some(());
    }
    if let Some((path, _)) = tried
        .iter()
        .find(|(_, result)| matches!(result, Err(io::ErrorKind::PermissionDenied)))
    {
        let cure = "run as root, as a member of the socket's group, or beside a rootless Podman of your own";
        return report.fail("socket", format!("no permission to open {}", path.display()), cure);
    }
    let paths: Vec<String> = tried.iter().map(|(path, _)| path.display().to_string()).collect();
    let cure = "start Docker, or run `systemctl enable --now podman.socket` (with --user if rootless). Name another socket in DOCKER_HOST";
    report.fail("socket", format!("nothing listens at {}", paths.join(" or ")), cure)
}

/// Unless a user lingers, systemd ends that user's engine and containers when the last login ends.
fn check_lingering(report: &mut Report, is_rootless: bool) {
    let has_systemd = Path::new("/run/systemd/system").exists();
    if !is_rootless || !has_systemd {
        return report.ok("lingering", "only a rootless engine under systemd needs it");
    }
    let cure = "run `loginctl enable-linger` as the engine's user";
    match std::env::var("USER") {
        Ok(user) if Path::new("/var/lib/systemd/linger").join(&user).exists() => {
            report.ok("lingering", format!("the services of {user} outlive a logout"));
        }
        Ok(user) => report.flaw(
            "lingering",
            "warning",
            format!("all sandboxes end when {user} logs out"),
            cure,
        ),
        Err(_) => report.flaw(
            "lingering",
            "warning",
            "it can't be checked, since USER is not set",
            cure,
        ),
    }
}

async fn try_sandbox(report: &mut Report, settings: Settings, forgiven: bool) -> Option<()> {
    let image = settings.images.default.as_str().to_owned();
    let has_network = settings.engine.network.is_some();
    let started = Sandboxes::start(settings).await;
    let (check, cure) = match &started {
        Err(error) if error.has_code(ErrorCode::NoImage) => (
            "image",
            "run `sandbox-executor image build`, or name another in SANDBOX_IMAGE",
        ),
        Err(error) if error.has_code(ErrorCode::TrialFailed) => (
            "root",
            "give SANDBOX_ROOT the same path for the daemon and the engine, on a disk that allows programs",
        ),
        Err(error) if error.has_code(ErrorCode::RuntimeFailed) => ("engine", "correct what is named there"),
        Err(error) if error.has_code(ErrorCode::NoController) => ("limits", DELEGATION_CURE),
        Err(error) if error.has_code(ErrorCode::Ownership) => ("ownership", "run the daemon as one of those users"),
        _ => ("settings", "correct what is named there"),
    };
    if started.is_ok() || ["root", "engine", "limits", "ownership"].contains(&check) {
        report.ok("image", image);
    }
    let sandboxes = started.map_or_else(|error| report.fail(check, error, cure), Some)?;
    let findings = sandboxes.trial_findings();
    report.ok("root", "the daemon and the engine see the same folder");
    report.ok(
        "ownership",
        format!(
            "sandboxes write as uid {}, whose files the daemon can change",
            findings.owner.0
        ),
    );
    match &findings.overlay_problem {
        None => report.ok("overlay", "node_modules is copy-on-write"),
        Some(why) => report.flaw(
            "overlay",
            "warning",
            why,
            "fast creates need SANDBOX_ROOT on a local ext4, xfs or btrfs disk, and a runtime other than gVisor",
        ),
    }
    if findings.renames_image_folders {
        report.ok(
            "renaming",
            "folders in node_modules and in writable folders can be renamed",
        );
    } else {
        let detail = "renaming a folder of the image fails with `Invalid cross-device link`, though `mv` copies it";
        report.flaw("renaming", "warning", detail, RENAMING_CURE);
    }
    let cure = "use cgroup v2 and delegate memory, pids and cpu to the engine's user, or accept it with SANDBOX_ALLOW_UNENFORCED_LIMITS=true";
    match &findings.unenforced_limits {
        None if findings.enforces_cpu_limit => report.ok("limits", "memory, pids and CPU are enforced"),
        None => report.flaw(
            "limits",
            "warning",
            "the engine does not enforce the CPU limit",
            DELEGATION_CURE,
        ),
        Some(which) => report.flaw("limits", if forgiven { "warning" } else { "failed" }, which, cure),
    }
    match sandboxes.quota_problem() {
        None => report.ok("disk", "the limit is a project quota, and exact"),
        Some(why) => report.ok(
            "disk",
            format!("the limit is a watchdog, which a fast writer overshoots: {why}"),
        ),
    }
    match sandboxes.create(ExecutionId::random()).await {
        Ok(created) => look_inside(report, &created.sandbox, has_network).await,
        Err(error) => report.flaw(
            "isolation",
            "failed",
            error,
            "no sandbox starts: correct what is named there",
        ),
    }
    sandboxes.shutdown().await.ok()
}

async fn look_inside(report: &mut Report, sandbox: &Sandbox, has_network: bool) {
    let run = async |program: &str, arguments: &[&str]| {
        let output = sandbox.exec(Command::new(program, arguments.iter().copied())).await?;
        let text = output.text.trim().to_owned();
        if output.exit.success() {
            Ok(text)
        } else {
            Err(ErrorKind::Failed.error(format!("{text:.300}")))
        }
    };
    match run(BROWSER, &["--version"]).await {
        Ok(version) => report.ok("browser", version.lines().next_back().unwrap_or(BROWSER)),
        Err(error) => report.flaw(
            "browser",
            "failed",
            error,
            "to render, use the image that `sandbox-executor image build` makes",
        ),
    }
    let seen = run("cat", &["/proc/self/status", "/proc/self/mounts", "/proc/net/route"])
        .await
        .unwrap_or_default();
    let lines: Vec<Vec<&str>> = seen.lines().map(|line| line.split_whitespace().collect()).collect();
    let has = |name: &str, value: &str| lines.iter().any(|words| words.starts_with(&[name, value]));
    let is_read_only = lines
        .iter()
        .any(|words| matches!(words[..], [_, "/", _, options, ..] if options.starts_with("ro")));
    let has_route = lines.last().is_none_or(|words| words.first() != Some(&"Iface"));
    let promises = [
        ("uid 1000", has("Uid:", "1000")),
        ("no capability", has("CapBnd:", "0000000000000000")),
        ("no new privileges", has("NoNewPrivs:", "1")),
        ("a read-only root", is_read_only),
        ("no network", !has_route || has_network),
    ];
    let broken: Vec<&str> = promises
        .iter()
        .filter(|(_, holds)| !holds)
        .map(|(promise, _)| *promise)
        .collect();
    match (broken.is_empty(), has_network) {
        (true, false) => report.ok("isolation", promises.map(|(promise, _)| promise).join(", ")),
        (true, true) => report.flaw(
            "isolation",
            "warning",
            "sandboxes have a network",
            "SANDBOX_EGRESS_ALLOW gives them an egress proxy with an allowlist instead",
        ),
        _ => report.flaw(
            "isolation",
            "failed",
            format!("a sandbox did not show: {}", broken.join(", ")),
            "the image needs `cat` for this check; else look at the engine's defaults and SANDBOX_RUNTIME",
        ),
    }
}
