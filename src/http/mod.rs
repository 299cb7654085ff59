//! The HTTP server of a daemon and of a gateway.
//!
//! `routes.rs` lists the routes, and each handler's own attribute gives its method, path and description.

mod archives;
mod attach;
mod auth;
mod base64_file;
mod body;
mod controls;
mod events;
mod exec;
mod failure;
mod files;
mod fleet_bridge;
pub mod gateway;
mod gateway_runs;
mod idle_connections;
mod large_field;
mod lifetime;
mod observe;
mod openapi;
mod ports;
mod range;
mod request;
mod request_limit;
mod routes;
mod run_filters;
mod runs;
mod sandboxes;
mod server;
mod state;
mod trace;
mod tracked_commands;
mod unread;
mod upgrade;
mod watches;
mod workspaces;

pub use axum::Router;
pub use body::{Budget, without_long_pauses};
pub use fleet_bridge::host_router;
pub use request_limit::{RequestLimiter, holding};
pub use routes::{openapi_document, router};
pub use server::{Settings, serve};
pub use upgrade::{asks_for_websocket, with_takeover};
