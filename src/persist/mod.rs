//! Work that outlives its run: the manifest on disk, which run holds which name, and saves.

mod ledger;
mod live_manifest;
mod manifest;
mod reservations;
mod save_store;

pub use ledger::{KeyClaim, SaveLedger};
pub use live_manifest::LiveManifest;
pub use manifest::{Manifest, StoredManifest};
pub use reservations::{Reservation, Reservations};
pub use save_store::{RestoreRequest, SaveSettings, SaveStore};
