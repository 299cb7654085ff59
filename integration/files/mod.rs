//! Files and archives, in and out of a sandbox.

mod archives;
pub mod exact_copies;
mod large_downloads;
mod paths;
mod routes;
mod transfers;
mod watches;
