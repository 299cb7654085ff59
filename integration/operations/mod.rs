//! Installing, starting and watching the daemon, and its faults.

mod compose;
mod doctor;
mod faults;
mod monitoring;
mod startup;
