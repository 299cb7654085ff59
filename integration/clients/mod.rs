//! The command line, the libraries and MCP.

pub mod cli;
mod console;
mod cp;
mod e2b;
mod mcp;
mod rust;
mod sdks;
mod shell;
