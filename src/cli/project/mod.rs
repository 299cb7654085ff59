//! Puts a local Remotion project into a sandbox. `render` and `studio` both begin with that.

mod files;
mod local;
pub mod packages;
mod remote;

pub use local::{Project, invalid, locate, read_text};
pub use remote::Remote;
