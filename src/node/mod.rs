//! This machine: `SANDBOX_ROOT`, images and their templates, short-lived jobs, and the trial at start-up.
//!
//! Nothing here knows about runs.

mod containers;
mod extra_ca;
mod files;
mod folder_remover;
mod image_folder;
mod images;
mod job;
mod quota;
mod root;
mod shared_lookup;
mod templates;
mod trial;

pub use containers::HelperContainers;
pub use extra_ca::{ExtraCa, ca_variables, public_cas};
pub use files::{make_folder, names_in, rename_for_removal, sync_parent, write_atomically};
pub use folder_remover::FolderRemover;
pub use images::{CurrentImage, ImageSettings, Images, PullPolicy};
pub use job::{Job, Jobs};
pub use quota::ProjectQuotas;
pub use root::{EGRESS_PREFIX, Folders, Root, RootSettings, SANDBOX_PREFIX};
pub use templates::{Template, TemplateSettings, Templates};
pub use trial::{Trial, TrialFindings, TrialSettings};
