//! The HTTP API as a whole, and the life of a run.

mod ambiguous_requests;
mod lifecycle;
mod options;
pub mod overload;
mod profile;
mod routes;
mod warnings;
