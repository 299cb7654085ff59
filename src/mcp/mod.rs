//! A Model Context Protocol server that gives a model one sandbox. It uses the HTTP API, like any other client.

mod arguments;
mod commands;
mod files;
mod input_folders;
mod instructions;
mod jobs;
mod look;
mod output_folder;
mod pictures;
mod remotion_output;
mod render;
mod run;
mod server;
mod sources;
mod text;
mod tools;
mod transfers;
mod video_report;

pub use input_folders::InputFolders;
pub use output_folder::OutputFolder;
pub use run::Run;
pub use server::serve;
pub use tools::Tools;
