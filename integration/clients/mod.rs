//! The command line, the libraries and MCP.

pub mod cli;
mod console;
mod cp;
mod mcp;
mod rust;
mod sdks;
mod shell;
