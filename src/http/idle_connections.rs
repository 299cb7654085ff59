//! Tracks the connections that have no request under way, so that a full server can close the oldest of them.

use crate::task::lock;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct IdleConnections {
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    last_position: u64,
    /// The token that closes each connection, in the order in which they became idle.
    by_position: BTreeMap<u64, CancellationToken>,
}

/// One open connection. It leaves the queue when it is dropped.
pub struct TrackedConnection {
    /// Cancelled if the connection must make way for a new one.
    pub evicted: CancellationToken,
    queue: Arc<Mutex<Queue>>,
    position: Mutex<u64>,
}

/// Keeps a connection out of the queue while one of its requests is under way.
pub struct RequestGuard {
    connection: Arc<TrackedConnection>,
}

impl IdleConnections {
    /// Adds a new connection, which is idle until its first request.
    pub fn track(&self) -> Arc<TrackedConnection> {
        let connection = TrackedConnection {
            evicted: CancellationToken::new(),
            queue: self.queue.clone(),
            position: Mutex::default(),
        };
        connection.join_queue();
        Arc::new(connection)
    }

    pub fn evict_oldest(&self) {
        if let Some((_, evicted)) = lock(&self.queue).by_position.pop_first() {
            evicted.cancel();
        }
    }
}

impl TrackedConnection {
    pub fn begin_request(self: &Arc<Self>) -> RequestGuard {
        self.leave_queue();
        RequestGuard {
            connection: self.clone(),
        }
    }

    fn join_queue(&self) {
        let queue = &mut *lock(&self.queue);
        let mut position = lock(&self.position);
        queue.by_position.remove(&position);
        queue.last_position += 1;
        *position = queue.last_position;
        queue.by_position.insert(*position, self.evicted.clone());
    }

    fn leave_queue(&self) {
        lock(&self.queue).by_position.remove(&lock(&self.position));
    }
}

impl Drop for TrackedConnection {
    fn drop(&mut self) {
        self.leave_queue();
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.connection.join_queue();
    }
}
