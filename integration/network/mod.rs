//! The ways out of a sandbox, against servers of the suite's own.

pub mod checkout;
mod egress;
mod secrets;
