//! Running commands, and reading and steering them.

pub mod background;
mod exec;
mod input;
mod streaming;
