//! What depends on the engine: lockdown, processes, images, overlays, forks and ports.

mod forks;
mod images;
mod isolation;
mod node_modules;
mod ordinary_linux;
mod pauses;
pub mod pool;
mod ports;
mod processes;
mod writable;
