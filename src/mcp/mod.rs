//! A Model Context Protocol server that gives a model one sandbox. It uses the HTTP API, like any other client.

mod commands;
mod files;
mod output_folder;
mod run;
mod server;
mod text;
mod video;

pub use output_folder::OutputFolder;
pub use run::Run;
pub use server::serve;
