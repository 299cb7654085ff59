//! Which hosts are alive, as far as one gateway can tell from their heartbeats.
//!
//! A gateway that hears nothing can't tell whether the hosts or its own connection have failed. So it
//! writes to the same bucket itself, and counts a host's silence only while its own writes are echoed back.

use crate::{
    api::HostInfo,
    error::Result,
    fleet::{
        messages::{Heartbeat, HostAddress},
        nats::{HOST_TIMEOUT, with_timeout},
    },
    task::lock,
};
use async_nats::jetstream::kv::{Entry, Store};
use futures::StreamExt;
use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout};

const ECHO_INTERVAL: Duration = Duration::from_millis(500);
/// A longer pause between echoes means that contact with NATS was lost.
const ECHO_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Presence {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    hosts: HashMap<HostAddress, LastHeartbeat>,
    contact: Option<Contact>,
}

struct LastHeartbeat {
    heartbeat: Heartbeat,
    received: Instant,
}

/// The latest period in which echoes came without a break.
#[derive(Clone, Copy)]
struct Contact {
    first_echo: Instant,
    last_echo: Instant,
}

impl Presence {
    pub fn has_contact(&self) -> bool {
        lock(&self.state)
            .contact
            .is_some_and(|contact| contact.last_echo.elapsed() < ECHO_TIMEOUT)
    }

    pub async fn wait_for_contact(&self) -> Result<()> {
        while !self.has_contact() {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    pub fn is_lost(&self, host: &HostAddress) -> bool {
        lock(&self.state).is_lost(host)
    }

    /// The host's own clock, as of its last heartbeat.
    pub fn clock_of(&self, host: &HostAddress) -> u64 {
        lock(&self.state).hosts.get(host).map_or(0, |last| last.heartbeat.clock)
    }

    /// Lists the hosts that are not lost, with the one that was heard last at the front.
    pub fn hosts(&self) -> Vec<(HostAddress, HostInfo)> {
        let state = lock(&self.state);
        let mut hosts: Vec<_> = state.hosts.iter().filter(|(host, _)| !state.is_lost(host)).collect();
        hosts.sort_by_key(|(_, last)| Reverse(last.received));
        hosts
            .into_iter()
            .map(|(host, last)| (host.clone(), last.heartbeat.info.clone()))
            .collect()
    }

    /// Writes this gateway's own entry to the bucket, and reads all entries. It never returns.
    pub async fn follow_heartbeats(self: Arc<Self>, bucket: Store, gateway_name: String) {
        let own_key = format!("gateway={gateway_name}");
        let write = async {
            loop {
                let _ = with_timeout(bucket.put(&own_key, "".into())).await;
                sleep(ECHO_INTERVAL).await;
            }
        };
        let read = async {
            loop {
                if let Ok(mut entries) = with_timeout(bucket.watch_with_history(">")).await {
                    while let Ok(Some(Ok(entry))) = timeout(ECHO_TIMEOUT, entries.next()).await {
                        self.note_entry(&entry, &own_key);
                    }
                }
                sleep(ECHO_INTERVAL).await;
            }
        };
        tokio::join!(write, read);
    }

    fn note_entry(&self, entry: &Entry, own_key: &str) {
        if entry.key == own_key {
            lock(&self.state).note_echo(Instant::now());
        } else if let Some((pool, host)) = entry.key.split_once('.')
            && let Ok(mut heartbeat) = serde_json::from_slice::<Heartbeat>(&entry.value)
        {
            // Permissions restrict the key that a host writes, but not the value, so the key's pool counts.
            heartbeat.info.pool = pool.into();
            let address = HostAddress {
                pool: pool.into(),
                host: host.into(),
            };
            lock(&self.state).hosts.insert(
                address,
                LastHeartbeat {
                    heartbeat,
                    received: Instant::now(),
                },
            );
        }
    }
}

impl State {
    fn note_echo(&mut self, now: Instant) {
        let first_echo = match self.contact {
            Some(contact) if now - contact.last_echo < ECHO_TIMEOUT => contact.first_echo,
            _ => now,
        };
        self.contact = Some(Contact {
            first_echo,
            last_echo: now,
        });
        if now - first_echo > HOST_TIMEOUT {
            self.hosts
                .retain(|_, last| now.saturating_duration_since(last.received) <= HOST_TIMEOUT);
        }
    }

    /// An unknown host is lost once this gateway has listened for long enough to have heard it.
    fn is_lost(&self, host: &HostAddress) -> bool {
        match self.hosts.get(host) {
            Some(last) => last.heartbeat.is_last,
            None => self
                .contact
                .is_some_and(|contact| contact.last_echo - contact.first_echo > HOST_TIMEOUT),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_lost_only_after_a_whole_timeout_in_which_it_could_have_been_heard() {
        let host = HostAddress {
            pool: "a".into(),
            host: "b".into(),
        };
        let info = serde_json::json!({"id": "", "pool": "", "engine": "", "capacity": 0, "running": 0, "lastSeen": ""});
        let heartbeat = Heartbeat {
            info: serde_json::from_value(info).unwrap(),
            clock: 0,
            is_last: false,
        };
        let mut random = fastrand::Rng::with_seed(9);
        let mut state = State::default();
        let mut now = Instant::now();
        let mut silent_seconds = 0;
        let mut losses = 0;
        state.note_echo(now);
        for _ in 0..20_000 {
            let is_outage = random.u8(..30) == 0;
            let is_heard = random.u8(..12) == 0;
            now += Duration::from_secs(if is_outage { random.u64(3..60) } else { 1 });
            if is_heard {
                state.hosts.insert(
                    host.clone(),
                    LastHeartbeat {
                        heartbeat: heartbeat.clone(),
                        received: now,
                    },
                );
            }
            state.note_echo(now);
            silent_seconds = if is_outage || is_heard { 0 } else { silent_seconds + 1 };
            assert_eq!(state.is_lost(&host), silent_seconds > HOST_TIMEOUT.as_secs());
            losses += usize::from(state.is_lost(&host));
        }
        assert!(losses > 100);
    }
}
