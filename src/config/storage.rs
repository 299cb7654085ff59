//! Where workspaces live, how large they may be, and where they are saved.

use crate::{
    disk::DiskLimits,
    error::Result,
    history::HistorySettings,
    node::RootSettings,
    persist::SaveSettings,
    sandbox::FileSettings,
    store,
    vars::{Vars, is_name, refuse},
    workspace::{
        DiskFloor,
        archive::{self, Limit},
    },
};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub fn root(vars: &Vars) -> Result<RootSettings> {
    Ok(RootSettings {
        path: root_path(vars)?,
        host_id: vars.name("SANDBOX_HOST_ID")?,
    })
}

pub fn root_path(vars: &Vars) -> Result<PathBuf> {
    // Engines separate the parts of a mount with colons.
    let usable = |value: &str| std::path::absolute(value).ok().filter(|_| !value.contains(':'));
    if let Some(root) = vars.get("SANDBOX_ROOT", "a path with no colon in it", usable)? {
        return Ok(root.components().collect());
    }
    let state = match (vars.text("XDG_STATE_HOME")?, vars.text("HOME")?) {
        _ if rustix::process::geteuid().is_root() => "/var/lib".into(),
        (Some(state), _) => PathBuf::from(state),
        (None, Some(home)) => PathBuf::from(home).join(".local/state"),
        (None, None) => return Err(refuse("set SANDBOX_ROOT: with no HOME there is no default for it")),
    };
    Ok(state.join("reelbolt/sandboxes"))
}

pub fn disk_limits(vars: &Vars) -> Result<DiskLimits> {
    Ok(DiskLimits {
        bytes: vars.size("SANDBOX_DISK_LIMIT", 10 << 30)?.0,
        files: vars.count("SANDBOX_DISK_FILE_LIMIT", 1, 1_000_000)?,
    })
}

pub fn floor(vars: &Vars) -> Result<DiskFloor> {
    if vars.text("SANDBOX_MIN_FREE_DISK")? == Some("0") {
        return Ok(DiskFloor(0));
    }
    Ok(DiskFloor(vars.size("SANDBOX_MIN_FREE_DISK", 1 << 30)?.0))
}

pub fn files(vars: &Vars) -> Result<FileSettings> {
    Ok(FileSettings {
        max_file_bytes: vars.size("SANDBOX_MAX_RENDER_BYTES", 4 << 30)?.0,
        archive_limits: archive::Limits {
            entries: Limit {
                max: vars.count("SANDBOX_WORKSPACE_MAX_ENTRIES", 1, 20_000)?,
                setting: "SANDBOX_WORKSPACE_MAX_ENTRIES",
            },
            bytes: size_limit(vars, "SANDBOX_WORKSPACE_MAX_BYTES", 2 << 30)?,
            file_bytes: size_limit(vars, "SANDBOX_WORKSPACE_MAX_FILE_BYTES", 512 << 20)?,
            packed_bytes: size_limit(vars, "SANDBOX_MAX_WORKSPACE_ARCHIVE_BYTES", 1 << 30)?,
            floor: floor(vars)?,
            ..archive::Limits::NONE
        },
        status_is_activity: vars.flag("SANDBOX_STATUS_IS_ACTIVITY")?,
    })
}

pub fn saves(vars: &Vars, root: &Path, disk: DiskLimits) -> Result<SaveSettings> {
    let retain = match vars.text("SANDBOX_RETAIN")? {
        None | Some("0" | "0s") => None,
        Some(_) => Some(vars.duration("SANDBOX_RETAIN", 0)?),
    };
    let max_bytes = size_limit(vars, "SANDBOX_SAVE_MAX_BYTES", 20 << 30)?;
    let limits = archive::Limits {
        entries: Limit {
            max: disk.files.saturating_mul(2),
            setting: "twice SANDBOX_DISK_FILE_LIMIT",
        },
        bytes: max_bytes,
        file_bytes: max_bytes,
        floor: floor(vars)?,
        ..archive::Limits::NONE
    };
    Ok(SaveSettings {
        store: store(vars, root)?,
        retain,
        keep_interrupted: vars.duration("SANDBOX_KEEP_INTERRUPTED", 24 * 3600)?,
        disk_limit_bytes: disk.bytes,
        limits,
    })
}

pub fn history(vars: &Vars) -> Result<HistorySettings> {
    let keep = match vars.text("SANDBOX_HISTORY")? {
        Some("0" | "0s") => Duration::ZERO,
        _ => vars.duration("SANDBOX_HISTORY", 7 * 86_400)?,
    };
    Ok(HistorySettings {
        keep,
        max_bytes: vars.size("SANDBOX_HISTORY_MAX_BYTES", 1 << 30)?.0,
        keeps_output: vars.flag("SANDBOX_HISTORY_OUTPUT")?,
    })
}

pub fn size_limit(vars: &Vars, setting: &'static str, default: u64) -> Result<Limit> {
    Ok(Limit {
        max: vars.size(setting, default)?.0,
        setting,
    })
}

fn store(vars: &Vars, root: &Path) -> Result<store::Settings> {
    let is_bucket = vars
        .text("SANDBOX_STORE")?
        .is_some_and(|value| value.starts_with("s3://"));
    let options = store::Options(if is_bucket {
        vars.secrets_with_prefix("AWS_")?
    } else {
        Vec::new()
    });
    let place = |value: &str| match value.strip_prefix("s3://") {
        Some(rest) => {
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            let options = options.clone();
            is_name(bucket).then(|| store::Settings::Bucket {
                bucket: bucket.into(),
                prefix: prefix.into(),
                options,
            })
        }
        None => Some(value.trim_start_matches("file://"))
            .filter(|path| !path.contains("://"))
            .and_then(|path| std::path::absolute(path).ok())
            .map(store::Settings::Folder),
    };
    Ok(vars
        .get("SANDBOX_STORE", "a folder or s3://bucket/prefix", place)?
        .unwrap_or_else(|| store::Settings::Folder(root.join(".executor/store"))))
}
