//! The daemon's private parsers, compiled once more so that the targets can reach them.
#![allow(dead_code)]

#[path = "../src/egress/address.rs"]
pub mod address;
#[path = "../src/runner/decoder.rs"]
pub mod decoder;
#[path = "../src/error/mod.rs"]
pub mod error;
#[path = "../src/model/mod.rs"]
pub mod model;
#[path = "../src/egress/policy.rs"]
pub mod policy;
#[path = "../src/protocol.rs"]
pub mod protocol;
#[path = "../src/workspace/mod.rs"]
pub mod workspace;
