//! The settings of all parts below [`Sandboxes`](crate::Sandboxes). `config/` fills them.

use super::{options::RunPolicy, pool::PoolSettings, registry::RegistrySettings};
use crate::{
    checkout::GitSettings,
    disk::DiskLimits,
    egress, engine,
    exec::ExecSettings,
    history::HistorySettings,
    instance::InstanceSettings,
    node::{ImageSettings, RootSettings, TrialSettings},
    persist::SaveSettings,
    sandbox::FileSettings,
};
use std::path::PathBuf;

/// How sandboxes are made and limited. `docs/settings.md` lists the variables that it is read from.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) engine: engine::Settings,
    pub(crate) root: RootSettings,
    pub(crate) images: ImageSettings,
    pub(crate) image_cache_bytes: crate::workspace::archive::Limit,
    pub(crate) trial: TrialSettings,
    pub(crate) extra_ca_file: Option<PathBuf>,
    pub(crate) instances: InstanceSettings,
    pub(crate) egress: egress::Policy,
    pub(crate) disk: DiskLimits,
    pub(crate) floor: crate::workspace::DiskFloor,
    pub(crate) exec: ExecSettings,
    pub(crate) files: FileSettings,
    pub(crate) saves: SaveSettings,
    pub(crate) git: GitSettings,
    pub(crate) history: HistorySettings,
    pub(crate) policy: RunPolicy,
    pub(crate) registry: RegistrySettings,
    pub(crate) pool: PoolSettings,
}
