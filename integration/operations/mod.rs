//! Installing, starting and watching the daemon, and its faults.

mod compose;
mod doctor;
mod faults;
pub mod history;
mod monitoring;
mod startup;
