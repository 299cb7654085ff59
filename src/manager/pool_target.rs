//! How many instances the pool should hold. It grows to the last burst of creates, and shrinks by what goes unused.

/// The rule has no clock: its caller says when a period has ended.
pub struct PoolTarget {
    min: usize,
    max: usize,
    target: usize,
    /// The creates of the current burst, which lasts until the pool is full again.
    creates_since_full: usize,
    /// The most instances that one burst has needed in this period.
    largest_burst: usize,
}

impl PoolTarget {
    pub fn new(min: usize, max: usize) -> Self {
        Self {
            min,
            max: max.max(min),
            target: min,
            creates_since_full: 0,
            largest_burst: 0,
        }
    }

    pub fn get(&self) -> usize {
        self.target
    }

    pub fn note_create(&mut self) {
        self.creates_since_full = (self.creates_since_full + 1).min(self.max);
        self.largest_burst = self.largest_burst.max(self.creates_since_full);
        self.target = self.target.max(self.creates_since_full);
    }

    pub fn note_full(&mut self) {
        self.creates_since_full = 0;
    }

    pub fn end_period(&mut self) {
        self.target = self.largest_burst.max(self.min);
        self.largest_burst = self.creates_since_full;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_fits_the_largest_burst_of_this_period_and_the_last_within_its_bounds(
            min in 0..4usize,
            max in 4..12usize,
            periods in vec(vec(0..16usize, 0..4), 0..8),
        ) {
            let mut target = PoolTarget::new(min, max);
            let mut largest_of_last_period = 0;
            for bursts in periods {
                let mut largest = 0;
                for burst in bursts {
                    for _ in 0..burst {
                        target.note_create();
                    }
                    target.note_full();
                    largest = largest.max(burst);
                    prop_assert_eq!(target.get(), largest.max(largest_of_last_period).clamp(min, max));
                }
                target.end_period();
                prop_assert_eq!(target.get(), largest.clamp(min, max));
                largest_of_last_period = largest;
            }
        }
    }
}
