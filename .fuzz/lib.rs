//! The daemon's private parsers, compiled once more so that the targets can reach them.
#![allow(dead_code)]

#[path = "../src/egress/address.rs"]
pub mod address;
#[path = "../src/runner/decoder.rs"]
pub mod decoder;
#[path = "../src/error.rs"]
pub mod error;
#[path = "../src/model/mod.rs"]
pub mod model;
#[path = "../src/egress/policy.rs"]
pub mod policy;
#[path = "../src/runner/wire.rs"]
pub mod wire;
#[path = "../src/workspace/mod.rs"]
pub mod workspace;
