//! Hosts and gateways on NATS.

mod nats_faults;
mod runs;
