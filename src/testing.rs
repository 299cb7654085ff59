//! What unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Gives property tests the same cases on every run, so that a failure can be repeated.
pub fn seeded() -> Config {
    Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
