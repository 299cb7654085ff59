//! The command line, the libraries and MCP.

pub mod cli;
mod mcp;
mod rust;
mod sdks;
mod shell;
