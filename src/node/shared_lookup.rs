//! Lets callers that ask the engine the same thing at once share its answer, and never gives one that is out of date.

use crate::error::Result;
use tokio::{sync::Mutex, time::Instant};

pub struct SharedLookup<T> {
    last: Mutex<Option<Lookup<T>>>,
}

struct Lookup<T> {
    /// Callers that came before this may have the result.
    is_shared_until: Instant,
    result: Result<T>,
}

impl<T: Clone> SharedLookup<T> {
    pub fn new() -> Self {
        Self { last: Mutex::new(None) }
    }

    /// Returns the result of a lookup that began after this call, which may be another caller's. A failure may
    /// also be that of the lookup that was under way.
    pub async fn run(&self, look_up: impl Future<Output = Result<T>>) -> Result<T> {
        let asked_at = Instant::now();
        let mut last = self.last.lock().await;
        if let Some(lookup) = &*last
            && asked_at < lookup.is_shared_until
        {
            return lookup.result.clone();
        }
        let started_at = Instant::now();
        let result = look_up.await;
        *last = Some(Lookup {
            // All who have waited get a failure, so that an engine that hangs costs each of them only one timeout.
            is_shared_until: if result.is_ok() { started_at } else { Instant::now() },
            result: result.clone(),
        });
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;
    use futures::future::join_all;
    use std::{cell::Cell, time::Duration};

    /// Returns what each of five callers got: the number of a lookup, or nothing for a failure.
    async fn five_at_once(shared: &SharedLookup<u32>, count: &Cell<u32>, fails: bool) -> Vec<Option<u32>> {
        let look_up = async || {
            count.set(count.get() + 1);
            tokio::time::sleep(Duration::from_millis(2)).await;
            if fails {
                return Err(ErrorKind::Unavailable.error("no answer"));
            }
            Ok(count.get())
        };
        let results = join_all((0..5).map(|_| shared.run(look_up()))).await;
        results.into_iter().map(Result::ok).collect()
    }

    #[tokio::test]
    async fn callers_that_wait_share_the_next_answer_or_this_failure() {
        let shared = SharedLookup::new();
        let count = Cell::new(0);
        assert_eq!(five_at_once(&shared, &count, false).await, [1, 2, 2, 2, 2].map(Some));
        assert_eq!(five_at_once(&shared, &count, true).await, [None; 5]);
        assert_eq!(five_at_once(&shared, &count, false).await, [4, 5, 5, 5, 5].map(Some));
    }
}
