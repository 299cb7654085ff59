use super::{Api, SMALL_IMAGE, TOKEN, engine, fleet, new_id, output_of, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    fs::{self, File},
    ops::Deref,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    sync::{Arc, LazyLock},
};

/// A copy that the rootless user can reach.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let copy = engine::state().join(format!("bin/{}/sandbox-executor", engine::name()));
    output_of(
        Command::new("install")
            .args(["-D", env!("CARGO_BIN_EXE_sandbox-executor")])
            .arg(&copy),
    );
    copy
});

/// A folder for a daemon's root and logs, which outlives restarts of the daemon.
pub struct Home {
    pub path: PathBuf,
    /// The user that the daemon runs as.
    pub user: (u32, u32),
}

impl Home {
    pub fn new() -> Arc<Self> {
        Self::within(&std::env::var("TEST_FOLDER").unwrap_or("tests".into()))
    }

    /// Below that folder of the engines' state.
    pub fn within(folder: &str) -> Arc<Self> {
        let path = engine::state().join(folder).join(new_id());
        fs::create_dir_all(&path).unwrap();
        if engine::is_rootless() {
            output_of(
                Command::new("chown")
                    .arg(format!("{}:", engine::ROOTLESS_USER))
                    .arg(&path),
            );
        }
        let metadata = path.metadata().unwrap();
        Arc::new(Self {
            path,
            user: (metadata.uid(), metadata.gid()),
        })
    }

    pub fn root(&self) -> PathBuf {
        self.path.join("root")
    }

    /// The binary with the suite's settings, and then `settings`. An empty value means the default.
    pub fn command(&self, settings: &[(&str, &str)]) -> Command {
        let mut command = Command::new(&*BINARY);
        command
            .env_clear()
            .current_dir(&self.path)
            .uid(self.user.0)
            .gid(self.user.1);
        command
            .env("SANDBOX_ROOT", self.root())
            .env("DOCKER_HOST", engine::socket())
            .env("SANDBOX_RUNTIME", engine::runtime())
            .env(
                "USER",
                if engine::is_rootless() {
                    engine::ROOTLESS_USER
                } else {
                    "root"
                },
            )
            .envs([
                ("SANDBOX_API_TOKEN", TOKEN),
                ("PORT", "0"),
                ("SANDBOX_IMAGE", SMALL_IMAGE),
                ("SANDBOX_EXEC_ALLOW", "*"),
                ("SANDBOX_POOL_SIZE", "0"),
                (
                    "SANDBOX_ALLOW_UNENFORCED_LIMITS",
                    if engine::enforces_limits() { "" } else { "true" },
                ),
            ]);
        command.envs(settings.iter().copied());
        command
    }

    /// The daemon, or its log if it refused to start.
    pub fn try_start(self: &Arc<Self>, settings: &[(&str, &str)]) -> Result<Daemon, String> {
        match std::env::var_os("TEST_THROUGH_GATEWAY") {
            Some(_) => fleet::host_behind_a_gateway(self, settings),
            None => self.launch(&mut self.command(settings), "listening"),
        }
    }

    /// Waits for the log's line with `ready` in it, which may end in an address.
    pub fn launch(self: &Arc<Self>, command: &mut Command, ready: &str) -> Result<Daemon, String> {
        let log = self.path.join(format!("{}.log", new_id()));
        let mut child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let address = wait_for("the daemon to start", || {
            let (exit, text) = (child.try_wait().unwrap(), fs::read_to_string(&log).unwrap());
            if let Some(status) = exit {
                assert_eq!(status.code(), Some(1), "{text}");
                return Some(Err(text));
            }
            let line = text.split_once(ready)?.1.split_once('\n')?.0;
            Some(Ok(line
                .trim_matches(|letter: char| !letter.is_ascii_digit())
                .to_owned()))
        })?;
        Ok(Daemon {
            api: Api::new(&address),
            home: self.clone(),
            child,
            log,
            fleet: None,
        })
    }

    #[track_caller]
    pub fn start(self: &Arc<Self>, settings: &[(&str, &str)]) -> Daemon {
        self.try_start(settings)
            .unwrap_or_else(|log| panic!("the daemon did not start:\n{log}"))
    }

    /// The last words of a daemon that must not start.
    #[track_caller]
    pub fn refusal(self: &Arc<Self>, settings: &[(&str, &str)]) -> String {
        self.try_start(settings)
            .err()
            .expect("the daemon started")
            .lines()
            .last()
            .unwrap()
            .to_owned()
    }

    pub fn host_id(&self) -> String {
        fs::read_to_string(self.root().join(".executor/host-id"))
            .unwrap()
            .trim()
            .to_owned()
    }

    /// Every container, volume, network, mount, folder and process that mentions this sandbox id.
    pub fn traces_of(&self, id: &str) -> Vec<String> {
        let mut traces = engine::everything(&self.host_id());
        traces.extend(
            fs::read_to_string("/proc/1/mountinfo")
                .unwrap()
                .lines()
                .map(str::to_owned),
        );
        let found = Command::new("find")
            .arg(self.root())
            .args(["-maxdepth", "4"])
            .output()
            .unwrap()
            .stdout;
        traces.extend(String::from_utf8_lossy(&found).lines().map(str::to_owned));
        traces.retain(|trace| trace.contains(id));
        traces
    }

    /// The containers and volumes of this home's daemon, and the folders of its containers.
    pub fn leftovers(&self) -> Vec<String> {
        let folders = [self.root(), self.root().join(".executor/cells").join(self.host_id())];
        let names = folders
            .iter()
            .flat_map(|folder| fs::read_dir(folder).unwrap())
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names
            .filter(|name| name != ".executor")
            .chain(engine::everything(&self.host_id()))
            .collect()
    }

    /// Whether the text is in any file below it: the root, the store and the logs.
    pub fn mentions(&self, text: &str) -> bool {
        let search = Command::new("grep")
            .args(["-rqF", "--devices=skip", "--exclude-dir=proxy", "--", text])
            .arg(&self.path)
            .status();
        search.unwrap().success()
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = Command::new("rm")
            .args(["-rf", "--one-file-system"])
            .arg(&self.path)
            .status();
    }
}

pub struct Daemon {
    pub api: Api,
    pub home: Arc<Home>,
    child: Child,
    log: PathBuf,
    pub fleet: Option<Box<(Daemon, fleet::Nats)>>,
}

impl Daemon {
    #[track_caller]
    pub fn start(settings: &[(&str, &str)]) -> Self {
        Home::new().start(settings)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// The command line's client, aimed at this daemon.
    pub fn client(&self, arguments: &[&str]) -> Command {
        let mut command = self.home.command(&[("SANDBOX_URL", &self.address)]);
        command.args(arguments);
        command
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// A line of `/proc/<pid>/status`, such as `VmHWM` for the peak of memory, in MiB.
    pub fn memory_mib(&self, line: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status
            .split_once(&format!("{line}:"))
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1024.0
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(signal);
        }
        self.child.wait().unwrap()
    }
}

impl Deref for Daemon {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // A stop saves the runs that are left, and once the home is gone nobody could use those saves.
        if Arc::strong_count(&self.home) == 1 && matches!(self.child.try_wait(), Ok(None)) {
            self.api.try_to_end_all();
        }
        self.stop(Signal::TERM);
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("--- the daemon's log ---\n{log}");
        } else {
            assert!(!log.contains("panicked") && !log.contains(TOKEN), "{log}");
        }
    }
}
