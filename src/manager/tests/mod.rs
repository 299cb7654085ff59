//! The lifecycle on an engine in memory.

mod fake;
mod interleaving;
mod interruptions;
