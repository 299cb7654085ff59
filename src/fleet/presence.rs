//! Which hosts are there, as one gateway hears it.
//!
//! A gateway that hears nothing can't tell whose fault that is. So it writes to the same bucket
//! itself, and counts a host's silence only while its own writes keep coming back.

use super::{
    LEASE, ask,
    messages::{Beat, Place},
};
use crate::task::lock;
use async_nats::jetstream::kv::Store;
use futures::StreamExt;
use std::{collections::HashMap, sync::Mutex, time::Duration};
use tokio::time::{Instant, sleep, timeout};

const ECHO_INTERVAL: Duration = Duration::from_millis(500);
/// A longer pause between echoes is a break in contact.
const ECHO_LIMIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Presence(Mutex<Heard>);

#[derive(Default)]
struct Heard {
    hosts: HashMap<Place, (Beat, Instant)>,
    /// The first and the last echo of the latest unbroken stretch.
    contact: Option<(Instant, Instant)>,
}

impl Presence {
    pub fn has_contact(&self) -> bool {
        lock(&self.0).contact.is_some_and(|(_, last)| last.elapsed() < ECHO_LIMIT)
    }

    pub fn is_lost(&self, place: &Place) -> bool {
        lock(&self.0).is_lost(place)
    }

    pub fn clock_of(&self, place: &Place) -> u64 {
        lock(&self.0).hosts.get(place).map_or(0, |(beat, _)| beat.clock)
    }

    /// Those that are not lost, the one last heard of first.
    pub fn hosts(&self) -> Vec<(Place, Beat)> {
        let heard = lock(&self.0);
        let mut hosts: Vec<_> = heard.hosts.iter().filter(|(place, _)| !heard.is_lost(place)).collect();
        hosts.sort_by_key(|(_, (_, seen))| std::cmp::Reverse(*seen));
        hosts.into_iter().map(|(place, (beat, _))| (place.clone(), beat.clone())).collect()
    }

    pub async fn keep_up(&self, bucket: &Store, own_name: &str) {
        let own_key = format!("gateway={own_name}");
        let echo = async {
            loop {
                let _ = ask(bucket.put(&own_key, "".into())).await;
                sleep(ECHO_INTERVAL).await;
            }
        };
        let listen = async {
            loop {
                if let Ok(mut entries) = ask(bucket.watch_with_history(">")).await {
                    while let Ok(Some(Ok(entry))) = timeout(ECHO_LIMIT, entries.next()).await {
                        let mut heard = lock(&self.0);
                        if entry.key == own_key {
                            heard.echo(Instant::now());
                        } else if let (Some((pool, host)), Ok(mut beat)) =
                            (entry.key.split_once('.'), serde_json::from_slice::<Beat>(&entry.value))
                        {
                            // The key is what permissions vouch for.
                            beat.info.pool = pool.into();
                            heard.hosts.insert(Place { pool: pool.into(), host: host.into() }, (beat, Instant::now()));
                        }
                    }
                }
                sleep(ECHO_INTERVAL).await;
            }
        };
        tokio::join!(echo, listen);
    }
}

impl Heard {
    fn echo(&mut self, now: Instant) {
        let first = self.contact.filter(|(_, last)| now - *last < ECHO_LIMIT).map_or(now, |(first, _)| first);
        self.contact = Some((first, now));
        if now - first > LEASE {
            self.hosts.retain(|_, (_, seen)| now.saturating_duration_since(*seen) <= LEASE);
        }
    }

    /// One that has never been heard of is lost once it has had a lease's time to speak.
    fn is_lost(&self, place: &Place) -> bool {
        match self.hosts.get(place) {
            Some((beat, _)) => beat.is_last,
            None => self.contact.is_some_and(|(first, last)| last - first > LEASE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_lost_only_after_a_whole_lease_in_which_it_could_have_been_heard() {
        let place = Place { pool: "a".into(), host: "b".into() };
        let info = serde_json::json!({"id": "", "pool": "", "engine": "", "capacity": 0, "running": 0, "lastSeen": ""});
        let beat = Beat { info: serde_json::from_value(info).unwrap(), clock: 0, is_last: false };
        let (mut random, mut heard, mut now) = (fastrand::Rng::with_seed(9), Heard::default(), Instant::now());
        let (mut silent_seconds, mut losses) = (0, 0);
        heard.echo(now);
        for _ in 0..20_000 {
            let (is_outage, speaks) = (random.u8(..30) == 0, random.u8(..12) == 0);
            now += Duration::from_secs(if is_outage { random.u64(3..60) } else { 1 });
            if speaks {
                heard.hosts.insert(place.clone(), (beat.clone(), now));
            }
            heard.echo(now);
            silent_seconds = if is_outage || speaks { 0 } else { silent_seconds + 1 };
            assert_eq!(heard.is_lost(&place), silent_seconds > LEASE.as_secs());
            losses += usize::from(heard.is_lost(&place));
        }
        assert!(losses > 100);
    }
}
