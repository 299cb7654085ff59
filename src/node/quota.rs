//! Project quotas on XFS and ext4, with which the kernel itself refuses a write past a sandbox's disk limit.
//!
//! Each workspace is a project. Its id is kept on its folder, and is free again once no file has it.

use crate::{
    error::{Doing, ErrorKind, Result},
    task::lock,
};
use rustix::thread::{CapabilitySet, capabilities};
use std::{
    fs::File,
    io,
    ops::Range,
    os::fd::AsRawFd,
    path::Path,
    sync::{Arc, Mutex},
};

/// Far above the ids that people and Docker's storage driver give out, which count up from 1.
const PROJECT_IDS: Range<u32> = 1_400_000_000..1_400_100_000;
const NO_PROJECT: u32 = 0;
const NO_LIMIT: u64 = 0;

// From `linux/quota.h`, `linux/dqblk_xfs.h` and `linux/fs.h`. They are the same on amd64 and arm64.
const SYS_QUOTACTL_FD: libc::c_long = 443;
const PRJQUOTA: u32 = 2;
const Q_GETQUOTA: u32 = 0x80_0007;
const Q_SETQUOTA: u32 = 0x80_0008;
const Q_XGETQSTATV: u32 = 0x5808;
const FS_QUOTA_PDQ_ENFD: u16 = 1 << 5;
const QUOTA_BLOCK_BYTES: u64 = 1024;
const FS_IOC_FSGETXATTR: u32 = 0x801c_581f;
const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;
const FS_XFLAG_PROJINHERIT: u32 = 0x200;

/// `struct if_dqblk`.
#[derive(Default)]
#[repr(C)]
struct Quota {
    max_blocks: u64,
    soft_max_blocks: u64,
    used_bytes: u64,
    file_limits: [u64; 2],
    used_files: u64,
    grace_times: [u64; 2],
    fields_to_set: u32,
}

/// `struct fs_quota_statv`.
#[repr(C)]
struct QuotaStatus {
    version: i8,
    flags: u16,
    rest: [u32; 39],
}

/// `struct fsxattr`.
#[derive(Default)]
#[repr(C)]
struct FolderAttributes {
    flags: u32,
    extents: [u32; 2],
    project: u32,
    rest: [u32; 3],
}

/// The project quotas of the file system that holds `SANDBOX_ROOT`.
pub struct ProjectQuotas {
    root: File,
    choosing_id: Mutex<()>,
}

impl ProjectQuotas {
    /// The error says why quotas can't be used.
    pub fn open(root: &Path) -> Result<Arc<Self>, String> {
        // This is asked first, because systemd's filter on system calls may kill a daemon that tries without it.
        if !capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN)) {
            return Err("the daemon lacks CAP_SYS_ADMIN".into());
        }
        let quotas = Self {
            root: File::open(root).map_err(|error| error.to_string())?,
            choosing_id: Mutex::default(),
        };
        if !quotas.are_enforced() {
            return Err("the file system of SANDBOX_ROOT enforces no project quotas".into());
        }
        // Projects can't be nested, so sandboxes would leave the quota that the operator has set for all of them.
        if project_of(&quotas.root) != NO_PROJECT {
            return Err("SANDBOX_ROOT is in a project already".into());
        }
        // This changes no field, and so only tests the permission.
        let permitted = quotas.write(PROJECT_IDS.start, Quota::default());
        permitted.map_err(|error| format!("the daemon may not set quotas: {error}"))?;
        Ok(Arc::new(quotas))
    }

    /// Makes an empty folder a project of its own, with no limit yet.
    pub fn assign_new_project(&self, folder: &Path) -> Result<()> {
        let _choosing = lock(&self.choosing_id);
        let folder = File::open(folder).doing("open the workspace")?;
        // The lowest free id is taken, because XFS keeps a record for each id that was ever used.
        for project in PROJECT_IDS {
            if self
                .try_to_claim(project, &folder)
                .doing("give the workspace a quota")?
            {
                return Ok(());
            }
        }
        Err(ErrorKind::Failed.error("no project id is free for the workspace's quota"))
    }

    /// Does nothing for a workspace that was made without a project.
    pub fn set_limit(&self, workspace: &Path, bytes: u64) -> Result<()> {
        match project_of_workspace(workspace) {
            Some(project) => self.write_limit(project, bytes).doing("set the quota"),
            None => Ok(()),
        }
    }

    /// Lets the workspace's project grow freely until the returned value is dropped.
    pub fn lift_limit(self: &Arc<Self>, workspace: &Path) -> Result<Option<LiftedLimit>> {
        let Some(project) = project_of_workspace(workspace) else {
            return Ok(None);
        };
        let quota = self.read(project).doing("read the quota")?;
        self.write_limit(project, NO_LIMIT).doing("lift the quota")?;
        Ok(Some(LiftedLimit {
            quotas: self.clone(),
            project,
            bytes: quota.max_blocks * QUOTA_BLOCK_BYTES,
        }))
    }

    /// Removes the limit of a workspace that is about to be deleted.
    pub fn remove_limit(&self, workspace: &Path) -> Result<()> {
        self.set_limit(workspace, NO_LIMIT)
    }

    fn try_to_claim(&self, project: u32, folder: &File) -> io::Result<bool> {
        if self.read(project)?.used_files > 0 {
            return Ok(false);
        }
        set_project(folder, project)?;
        // Another daemon on this file system may have chosen the same id at the same moment.
        if self.read(project)?.used_files > 1 {
            return Ok(false);
        }
        self.write_limit(project, NO_LIMIT)?;
        Ok(true)
    }

    fn are_enforced(&self) -> bool {
        let mut status = QuotaStatus {
            version: 1,
            flags: 0,
            rest: [0; 39],
        };
        // SAFETY: this command takes a `struct fs_quota_statv`.
        let asked = unsafe { self.control(Q_XGETQSTATV, NO_PROJECT, &mut status) };
        asked.is_ok() && status.flags & FS_QUOTA_PDQ_ENFD != 0
    }

    fn read(&self, project: u32) -> io::Result<Quota> {
        let mut quota = Quota::default();
        // SAFETY: this command takes a `struct if_dqblk`.
        match unsafe { self.control(Q_GETQUOTA, project, &mut quota) } {
            // XFS says this of an id that it has no record for.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Quota::default()),
            asked => asked.map(|()| quota),
        }
    }

    fn write_limit(&self, project: u32, bytes: u64) -> io::Result<()> {
        let quota = Quota {
            max_blocks: bytes.div_ceil(QUOTA_BLOCK_BYTES),
            fields_to_set: libc::QIF_BLIMITS,
            ..Quota::default()
        };
        self.write(project, quota)
    }

    fn write(&self, project: u32, mut quota: Quota) -> io::Result<()> {
        // SAFETY: this command takes a `struct if_dqblk`.
        unsafe { self.control(Q_SETQUOTA, project, &mut quota) }
    }

    /// # Safety
    /// `T` must be the struct that the kernel expects for the command.
    unsafe fn control<T>(&self, command: u32, project: u32, data: &mut T) -> io::Result<()> {
        let command = command << 8 | PRJQUOTA;
        // SAFETY: the caller vouches for the type, and the data outlives the call.
        checked(unsafe { libc::syscall(SYS_QUOTACTL_FD, self.root.as_raw_fd(), command, project, &raw mut *data) })
    }
}

/// Sets a project's limit again when it is dropped.
pub struct LiftedLimit {
    quotas: Arc<ProjectQuotas>,
    project: u32,
    bytes: u64,
}

impl Drop for LiftedLimit {
    fn drop(&mut self) {
        if let Err(error) = self.quotas.write_limit(self.project, self.bytes) {
            tracing::error!(%error, "can't set the quota again, so only the watchdog holds the disk limit");
        }
    }
}

/// Puts an empty folder into a workspace's project, if that has one. It takes no privilege.
pub fn copy_project(workspace: &Path, folder: &Path) -> Result<()> {
    let Some(project) = project_of_workspace(workspace) else {
        return Ok(());
    };
    File::open(folder)
        .and_then(|folder| set_project(&folder, project))
        .doing("put a folder under the workspace's quota")
}

/// There is none unless a daemon has assigned one.
pub fn project_of_workspace(workspace: &Path) -> Option<u32> {
    let project = project_of(&File::open(workspace).ok()?);
    PROJECT_IDS.contains(&project).then_some(project)
}

/// Most file systems have no projects, and fail the call.
fn project_of(folder: &File) -> u32 {
    attributes_of(folder).map_or(NO_PROJECT, |attributes| attributes.project)
}

fn attributes_of(folder: &File) -> io::Result<FolderAttributes> {
    let mut attributes = FolderAttributes::default();
    // SAFETY: the struct has the kernel's layout, and outlives the call.
    checked(unsafe { libc::ioctl(folder.as_raw_fd(), FS_IOC_FSGETXATTR as _, &raw mut attributes) }.into())?;
    Ok(attributes)
}

/// All that is made in the folder from now on belongs to the project too.
fn set_project(folder: &File, project: u32) -> io::Result<()> {
    let mut attributes = attributes_of(folder)?;
    attributes.project = project;
    attributes.flags |= FS_XFLAG_PROJINHERIT;
    // SAFETY: the struct has the kernel's layout, and outlives the call.
    checked(unsafe { libc::ioctl(folder.as_raw_fd(), FS_IOC_FSSETXATTR as _, &raw const attributes) }.into())
}

fn checked(result: libc::c_long) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}
