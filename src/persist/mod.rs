//! Work that outlives its run: the manifest on disk, which run holds which name, and saves.

mod folder_changes;
mod ledger;
mod live_manifest;
mod manifest;
mod reservations;
mod save_note;
mod save_store;

pub use folder_changes::{FolderChanges, apply_folder_changes};
pub use ledger::{KeyClaim, SaveLedger};
pub use live_manifest::LiveManifest;
pub use manifest::{CheckoutNote, Manifest, StoredManifest};
pub use reservations::{Reservation, Reservations};
pub use save_note::SaveNote;
pub use save_store::{FoundSaves, RestoreRequest, SaveSettings, SaveStore};
