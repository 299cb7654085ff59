//! Hosts and gateways on NATS.

mod history;
mod nats_faults;
mod runs;
