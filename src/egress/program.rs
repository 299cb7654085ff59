//! The daemon's own executable, made to run in any image.
//!
//! It is copied with the loader and the libraries that it runs on now. So the proxy needs no image
//! of its own, and is always of the daemon's version.

use crate::{
    error::{Doing, Result},
    workspace::remove_tree,
};
use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

pub struct Program {
    pub folder: PathBuf,
    pub argv: Vec<String>,
    pub env: Vec<String>,
}

impl Program {
    /// Where the folder must be mounted.
    pub const MOUNT: &str = "/.sandbox/proxy";

    pub fn install(folder: PathBuf) -> Result<Self> {
        let open_to_all = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o755));
        remove_tree(&folder)?;
        fs::create_dir(&folder)
            .and_then(|()| open_to_all(&folder))
            .doing("make the proxy's folder")?;
        let install = |from: &str, name: &str| {
            let copy = folder.join(name);
            fs::copy(from, &copy)
                .and_then(|_| open_to_all(&copy))
                .doing(format_args!("copy {from} for the proxy"))?;
            Ok(format!("{}/{name}", Self::MOUNT))
        };

        let mut argv = Vec::new();
        let mut libraries = Vec::new();
        let maps = fs::read_to_string("/proc/self/maps").doing("list the daemon's libraries")?;
        let code = maps.lines().filter(|line| line.contains(" r-xp "));
        for path in code
            .filter_map(|line| Some(&line[line.find('/')?..]))
            .collect::<BTreeSet<_>>()
        {
            match path.rsplit('/').next().filter(|name| name.contains(".so")) {
                Some(name) if name.starts_with("ld-") => argv.push(install(path, name)?),
                Some(name) => libraries.push(install(path, name)?),
                None => {}
            }
        }
        argv.extend([install("/proc/self/exe", "sandbox-executor")?, "egress-proxy".into()]);
        // Preloaded, because a library's file is not always named as programs ask for it.
        let env = vec![
            format!("LD_PRELOAD={}", libraries.join(":")),
            "TOKIO_WORKER_THREADS=1".into(),
        ];
        Ok(Self { folder, argv, env })
    }
}
