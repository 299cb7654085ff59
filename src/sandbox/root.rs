//! The layout of `SANDBOX_ROOT`.
//!
//! ```text
//! <id>/                          a workspace
//! .executor/lock, host-id
//! .executor/helper               mounted into every container
//! .executor/templates/<image>/   an image's template, unpacked
//! .executor/cells/<host>/<id>/   a container's other folders, and the record that <id>/ is ours
//! .executor/mirrors/<hash>/      a bare mirror of a git repository
//! .executor/store/               saved workspaces, unless SANDBOX_STORE names another place
//! .executor/proxy/, ca.pem       mounted into containers, and made anew at each start
//! ```

use crate::{
    error::{Doing, ErrorKind, Result},
    runner::HELPER_PROGRAM,
    task::lock,
    workspace::remove_tree,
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

/// A container's name is one of these and the id of its folders.
pub const SANDBOX_PREFIX: &str = "rf-sbx-";
pub const EXIT_PREFIX: &str = "rf-exit-";
pub const JOB_PREFIX: &str = "rf-job-";

pub struct Root {
    pub path: PathBuf,
    pub host_id: String,
    state: PathBuf,
    in_use: Arc<Mutex<HashSet<String>>>,
    _lock: File,
}

/// All that one container has on disk. Once the last clone is dropped, what is left is swept away.
#[derive(Clone)]
pub struct Folders {
    pub workspace: PathBuf,
    pub private: PathBuf,
    claim: Arc<Claim>,
}

struct Claim {
    id: String,
    in_use: Arc<Mutex<HashSet<String>>>,
    released: AtomicBool,
}

impl Root {
    /// Takes the root for this process, and closes it to other users: sandboxes can leave setuid files.
    pub fn open(path: &Path, host_id: Option<String>) -> Result<Self> {
        let refuse = |why: &str| ErrorKind::Setup.error(format!("SANDBOX_ROOT {} {why}", path.display()));
        let unusable = |error: std::io::Error| refuse(&format!("can't be used: {error}"));
        fs::create_dir_all(path).map_err(unusable)?;
        let metadata = fs::metadata(path).map_err(unusable)?;
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(refuse("belongs to another user: give it to the daemon's user, or name another folder"));
        }
        if metadata.mode() & 0o1000 != 0 || path.parent().is_none() {
            return Err(refuse("is shared with other programs: name a folder of its own"));
        }
        fs::set_permissions(path, Permissions::from_mode(0o700)).map_err(unusable)?;

        let state = path.join(".executor");
        ["templates", "mirrors"].iter().try_for_each(|name| fs::create_dir_all(state.join(name))).map_err(unusable)?;
        let lock = File::create(state.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => refuse("is in use by another daemon: stop that one, or name another folder"),
            TryLockError::Error(error) => unusable(error),
        })?;
        let host_id = host_id.map_or_else(|| kept_host_id(&state.join("host-id")), Ok)?;
        let root = Self { path: path.to_owned(), host_id, state, in_use: Arc::default(), _lock: lock };
        fs::create_dir_all(root.cells()).map_err(unusable)?;
        // The kernel makes a program that can't be read non-dumpable from its first instruction.
        replace(&root.helper(), HELPER_PROGRAM, 0o111)?;
        Ok(root)
    }

    pub fn helper(&self) -> PathBuf {
        self.state.join("helper")
    }

    pub fn templates(&self) -> PathBuf {
        self.state.join("templates")
    }

    /// Something else of the daemon's own.
    pub fn state(&self, name: &str) -> PathBuf {
        self.state.join(name)
    }

    fn cells(&self) -> PathBuf {
        self.state.join("cells").join(&self.host_id)
    }

    /// Folders of a new id. They are not made yet.
    pub fn new_folders(&self) -> Folders {
        let id = Uuid::new_v4().to_string();
        lock(&self.in_use).insert(id.clone());
        self.folders(id)
    }

    /// Takes over the recorded folders that nothing uses.
    pub fn abandoned(&self) -> Result<Vec<Folders>> {
        let ids = names_in(&self.cells())?.into_iter().filter(|id| lock(&self.in_use).insert(id.clone()));
        Ok(ids.map(|id| self.folders(id)).collect())
    }

    /// Folders are recorded before their container is made, and until it has been removed.
    pub fn has_record_of(&self, container: &str) -> bool {
        let id = [SANDBOX_PREFIX, EXIT_PREFIX, JOB_PREFIX].iter().find_map(|prefix| container.strip_prefix(prefix));
        id.is_some_and(|id| self.cells().join(id).try_exists().unwrap_or(true))
    }

    fn folders(&self, id: String) -> Folders {
        let (workspace, private) = (self.path.join(&id), self.cells().join(&id));
        Folders {
            workspace,
            private,
            claim: Arc::new(Claim { id, in_use: self.in_use.clone(), released: false.into() }),
        }
    }
}

impl Folders {
    pub fn id(&self) -> &str {
        &self.claim.id
    }

    /// Holds the egress proxy's socket.
    pub fn exit(&self) -> PathBuf {
        self.private.join("exit")
    }

    /// The record goes last, so that an interrupted removal is finished later.
    pub fn remove(&self) -> Result<()> {
        remove_tree(&self.workspace)?;
        remove_tree(&self.private)
    }

    /// Leaves what is left to the sweeper now, though clones may linger.
    pub fn release(&self) {
        self.claim.release();
    }
}

impl Claim {
    fn release(&self) {
        if !self.released.swap(true, Ordering::AcqRel) {
            lock(&self.in_use).remove(&self.id);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}

pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect::<std::io::Result<_>>()
    });
    names.doing(format_args!("list {}", folder.display()))
}

/// Makes a folder with exactly this mode, whatever the umask.
pub fn make_folder(path: &Path, mode: u32, owner: Option<(u32, u32)>) -> Result<()> {
    let made = fs::create_dir(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .and_then(|()| std::os::unix::fs::lchown(path, owner.map(|ids| ids.0), owner.map(|ids| ids.1)));
    made.doing(format_args!("make {}", path.display()))
}

/// Writes a file so that it is never seen in part, even after a power cut.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let staged = path.with_extension("new");
    remove_tree(&staged)?;
    let written = File::create(&staged).and_then(|mut file| {
        std::io::Write::write_all(&mut file, content)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    });
    written
        .and_then(|()| fs::rename(&staged, path))
        .and_then(|()| sync_parent(path))
        .doing(format_args!("write {}", path.display()))
}

pub fn sync_parent(path: &Path) -> std::io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn kept_host_id(file: &Path) -> Result<String> {
    if !file.exists() {
        replace(file, format!("{}\n", Uuid::new_v4()).as_bytes(), 0o600)?;
    }
    let id = fs::read_to_string(file).doing(format_args!("read {}", file.display()))?.trim().to_owned();
    let damaged =
        || ErrorKind::Setup.error(format!("{} holds no host id: delete it or set SANDBOX_HOST_ID", file.display()));
    Some(id).filter(|id| crate::vars::is_name(id)).ok_or_else(damaged)
}
