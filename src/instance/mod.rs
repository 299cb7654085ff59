//! An instance is a started container with its folders, its runners and its egress proxy.
//!
//! The pool holds instances that no run has used. A sandbox is an instance that has been given to a run.

mod container;
mod egress_process;
mod egress_proxy;
mod factory;
mod helper_process;
mod lifecycle;
mod long_pause;
mod loopback;
mod oom;
mod process;
mod runner_pool;
mod start;
mod state;
mod writable;

pub use container::Instance;
pub use egress_process::LoggedDecision;
pub use egress_proxy::{EgressProxies, no_egress};
pub use factory::{InstanceFactory, InstanceSettings};
pub use helper_process::{HelperFailure, HelperProcess};
pub use long_pause::PauseEnd;
pub use process::{DiskAdmission, Process};
pub use runner_pool::Role;
pub use writable::{WritablePlan, declared_writable};
