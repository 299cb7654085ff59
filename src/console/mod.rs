//! Pages about a daemon's hosts, runs and saved work. It uses the HTTP API, like any other client.
//!
//! `templates/` has the pages, which askama escapes. `assets/` has their one style sheet and their one script.

mod actions;
mod files;
mod format;
mod lists;
mod page;
mod run;
mod server;
mod workspace;

pub use server::Console;
