//! Work that outlives its run: the manifest on disk, which run holds which name, and saves.

mod ledger;
mod manifest;
mod manifest_writer;
mod reservations;
mod save_store;

pub use ledger::{KeyClaim, SaveLedger};
pub use manifest::{Manifest, StoredManifest};
pub use manifest_writer::ManifestWriter;
pub use reservations::{Reservation, Reservations};
pub use save_store::{RestoreRequest, SaveSettings, SaveStore};
