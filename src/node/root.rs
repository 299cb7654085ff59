//! The layout of `SANDBOX_ROOT`.
//!
//! ```text
//! <id>/                          a workspace
//! .executor/lock, host-id
//! .executor/helper, hosts        mounted into containers
//! .executor/templates/<image>/   an image's template, unpacked. Its passwd and writable folders are beside it
//! .executor/cells/<host>/<id>/   a container's private folder, which also records that <id>/ is ours
//! .executor/mirrors/<hash>/      a bare mirror of a git repository
//! .executor/store/               saved workspaces, unless SANDBOX_STORE names another place
//! .executor/history.db           the records of runs
//! .executor/proxy/, ca.pem, ...  mounted into containers, and made anew at each start
//! ```

use super::{
    files::{copy_selinux_label, make_folder, names_in, write_atomically},
    quota::{copy_project, project_of_workspace},
};
use crate::{
    error::{Doing, ErrorKind, Result},
    protocol::HOST_NAME,
    runner::HELPER_PROGRAM,
    task::lock,
    vars::is_name,
    workspace::{Owner, remove_tree},
};
use std::{
    collections::HashSet,
    fs::{self, File, Permissions, TryLockError},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};
use uuid::Uuid;

/// A container's name is one of these prefixes followed by the id of its folders.
pub const SANDBOX_PREFIX: &str = "rf-sbx-";
pub const EGRESS_PREFIX: &str = "rf-exit-";
pub const JOB_PREFIX: &str = "rf-job-";
const PREFIXES: [&str; 3] = [SANDBOX_PREFIX, EGRESS_PREFIX, JOB_PREFIX];

const LOCALHOST: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";
/// As git's system-wide file, it lets a first commit succeed, and gives way to any other setting and to the image's own.
const GIT_CONFIG: &str = "[user]\nname = Sandbox\nemail = sandbox@localhost\n[include]\npath = /etc/gitconfig\n";
const STICKY_BIT: u32 = 0o1000;

#[derive(Clone, Debug)]
pub struct RootSettings {
    pub path: PathBuf,
    /// With none, an id is made at the first start and kept in the root.
    pub host_id: Option<String>,
}

/// `SANDBOX_ROOT`, locked for this process.
pub struct Root {
    pub path: PathBuf,
    pub host_id: String,
    state_folder: PathBuf,
    ids_in_use: Arc<Mutex<HashSet<String>>>,
    _lock_file: File,
}

/// All that one container has on disk. Once the last clone is dropped, the sweeper removes what is left.
#[derive(Clone)]
pub struct Folders {
    pub workspace: PathBuf,
    /// No container sees this folder as a whole.
    pub private: PathBuf,
    in_use: Arc<InUseMark>,
}

/// Keeps the sweeper away from the folders of one id.
struct InUseMark {
    id: String,
    ids_in_use: Arc<Mutex<HashSet<String>>>,
    is_released: AtomicBool,
}

impl Root {
    /// Locks the root, and closes it to other users, because sandboxes can leave setuid files in it.
    pub fn open(settings: &RootSettings) -> Result<Self> {
        let path = &settings.path;
        let refuse = |why: &str| ErrorKind::Setup.error(format!("SANDBOX_ROOT {} {why}", path.display()));
        let unusable = |error: std::io::Error| refuse(&format!("can't be used: {error}"));
        fs::create_dir_all(path).map_err(unusable)?;
        let metadata = fs::metadata(path).map_err(unusable)?;
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(refuse(
                "belongs to another user: give it to the daemon's user, or name another folder",
            ));
        }
        if metadata.mode() & STICKY_BIT != 0 || path.parent().is_none() {
            return Err(refuse("is shared with other programs: name a folder of its own"));
        }
        fs::set_permissions(path, Permissions::from_mode(0o700)).map_err(unusable)?;

        let state_folder = path.join(".executor");
        for name in ["templates", "mirrors"] {
            fs::create_dir_all(state_folder.join(name)).map_err(unusable)?;
        }
        let lock_file = File::create(state_folder.join("lock")).map_err(unusable)?;
        lock_file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => refuse("is in use by another daemon: stop that one, or name another folder"),
            TryLockError::Error(error) => unusable(error),
        })?;
        let host_id = match &settings.host_id {
            Some(host_id) => host_id.clone(),
            None => read_or_make_host_id(&state_folder.join("host-id"))?,
        };
        let root = Self {
            path: path.clone(),
            host_id,
            state_folder,
            ids_in_use: Arc::default(),
            _lock_file: lock_file,
        };
        fs::create_dir_all(root.private_folders()).map_err(unusable)?;
        // The kernel makes a program that can't be read non-dumpable from its first instruction.
        write_atomically(&root.helper(), HELPER_PROGRAM, 0o111)?;
        let hosts = format!("{LOCALHOST}127.0.0.1\t{HOST_NAME}\n");
        write_atomically(&root.hosts_file(), hosts.as_bytes(), 0o444)?;
        write_atomically(&root.git_config_file(), GIT_CONFIG.as_bytes(), 0o444)?;
        Ok(root)
    }

    pub fn helper(&self) -> PathBuf {
        self.state_path("helper")
    }

    /// gVisor can't run a program that its user may not read.
    pub fn make_helper_readable(&self) -> Result<()> {
        fs::set_permissions(self.helper(), Permissions::from_mode(0o555)).doing("make the helper readable")
    }

    pub fn hosts_file(&self) -> PathBuf {
        self.state_path("hosts")
    }

    pub fn git_config_file(&self) -> PathBuf {
        self.state_path("gitconfig")
    }

    pub fn templates(&self) -> PathBuf {
        self.state_path("templates")
    }

    pub fn mirrors(&self) -> PathBuf {
        self.state_path("mirrors")
    }

    /// The path of a file or folder in `.executor/`.
    pub fn state_path(&self, name: &str) -> PathBuf {
        self.state_folder.join(name)
    }

    fn private_folders(&self) -> PathBuf {
        self.state_path("cells").join(&self.host_id)
    }

    /// Chooses the folders of a new id, without making them.
    pub fn new_folders(&self) -> Folders {
        let id = Uuid::new_v4().to_string();
        lock(&self.ids_in_use).insert(id.clone());
        self.folders(id)
    }

    /// Returns the recorded folders that nothing uses, and marks them as in use by the caller.
    pub fn take_abandoned_folders(&self) -> Result<Vec<Folders>> {
        let mut abandoned = Vec::new();
        for id in names_in(&self.private_folders())? {
            let was_unused = lock(&self.ids_in_use).insert(id.clone());
            if was_unused {
                abandoned.push(self.folders(id));
            }
        }
        Ok(abandoned)
    }

    /// A container's private folder is made before the container, and removed after it.
    pub fn has_folders_for(&self, container: &str) -> bool {
        let id = PREFIXES.iter().find_map(|prefix| container.strip_prefix(prefix));
        id.is_some_and(|id| self.private_folders().join(id).try_exists().unwrap_or(true))
    }

    fn folders(&self, id: String) -> Folders {
        Folders {
            workspace: self.path.join(&id),
            private: self.private_folders().join(&id),
            in_use: Arc::new(InUseMark {
                id,
                ids_in_use: self.ids_in_use.clone(),
                is_released: false.into(),
            }),
        }
    }
}

impl Folders {
    pub fn id(&self) -> &str {
        &self.in_use.id
    }

    /// The names of all containers that may use these folders.
    pub fn container_names(&self) -> [String; 3] {
        PREFIXES.map(|prefix| format!("{prefix}{}", self.id()))
    }

    /// The folder that holds the egress proxy's socket.
    pub fn egress_socket_folder(&self) -> PathBuf {
        self.private.join("exit")
    }

    /// The folder in which the container's PID 1 offers the workspace's handles.
    pub fn handoff_folder(&self) -> PathBuf {
        self.private.join("handoff")
    }

    /// The upper layer of the overlay on `node_modules`, which holds what the sandbox has changed there.
    pub fn overlay_upper_folder(&self) -> PathBuf {
        self.private.join("upper")
    }

    /// The folder that the kernel needs for that overlay.
    pub fn overlay_work_folder(&self) -> PathBuf {
        self.private.join("work")
    }

    /// Holds a numbered folder of layers for each of the image's folders that the sandbox may change.
    pub fn writable_layers_folder(&self) -> PathBuf {
        self.private.join("writable")
    }

    pub fn has_quota(&self) -> bool {
        project_of_workspace(&self.workspace).is_some()
    }

    /// Makes a folder whose files will count as the workspace's, or be moved into it.
    ///
    /// It gets the workspace's project, because no rename leads from one project to another. It also gets the
    /// workspace's SELinux label, because a file keeps the label of the folder in which it was made.
    pub fn make_folder_like_workspace(&self, path: &Path, mode: u32, owner: Option<Owner>) -> Result<()> {
        make_folder(path, mode, owner)?;
        copy_project(&self.workspace, path)?;
        copy_selinux_label(&self.workspace, path)
    }

    /// The private folder goes last, so that the sweeper finds and finishes an interrupted removal.
    pub fn remove(&self) -> Result<()> {
        remove_tree(&self.workspace)?;
        remove_tree(&self.private)
    }

    /// Hands what is left to the sweeper now, although clones of this value may still exist.
    pub fn release(&self) {
        self.in_use.release();
    }
}

impl InUseMark {
    fn release(&self) {
        if !self.is_released.swap(true, Ordering::AcqRel) {
            lock(&self.ids_in_use).remove(&self.id);
        }
    }
}

impl Drop for InUseMark {
    fn drop(&mut self) {
        self.release();
    }
}

fn read_or_make_host_id(file: &Path) -> Result<String> {
    if !file.exists() {
        write_atomically(file, format!("{}\n", Uuid::new_v4()).as_bytes(), 0o600)?;
    }
    let text = fs::read_to_string(file).doing(format_args!("read {}", file.display()))?;
    if !is_name(text.trim()) {
        let message = format!("{} holds no host id: delete it or set SANDBOX_HOST_ID", file.display());
        return Err(ErrorKind::Setup.error(message));
    }
    Ok(text.trim().to_owned())
}
