use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// The last bytes of a command's output. Clones share them.
#[derive(Clone)]
pub struct Tail {
    max_bytes: usize,
    bytes: Arc<Mutex<VecDeque<u8>>>,
}

impl Tail {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            bytes: Arc::default(),
        }
    }

    pub fn push(&self, chunk: &[u8]) {
        let chunk = &chunk[chunk.len().saturating_sub(self.max_bytes)..];
        let mut bytes = self.lock();
        let excess = (bytes.len() + chunk.len()).saturating_sub(self.max_bytes);
        bytes.drain(..excess);
        bytes.extend(chunk);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.lock().make_contiguous().to_vec()
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<u8>> {
        self.bytes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
