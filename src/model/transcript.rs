use std::collections::VecDeque;

/// A command's output within a fixed amount of memory: its first and its last bytes.
pub struct Transcript {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Default for Transcript {
    fn default() -> Self {
        Self::with_limit(8 << 20)
    }
}

impl Transcript {
    pub fn with_limit(limit: usize) -> Self {
        Self {
            half: limit / 2,
            head: Vec::new(),
            tail: VecDeque::new(),
            dropped: 0,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(head);
        let excess = (self.tail.len() + rest.len()).saturating_sub(self.half);
        let from_tail = excess.min(self.tail.len());
        self.tail.drain(..from_tail);
        self.tail.extend(&rest[excess - from_tail..]);
        self.dropped += excess as u64;
    }

    pub fn is_truncated(&self) -> bool {
        self.dropped > 0
    }

    /// Bad bytes become U+FFFD. The cut does not: it moves to the nearest whole characters.
    pub fn into_text(mut self) -> String {
        if self.is_truncated() {
            let partial = self.head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            let orphans = self
                .tail
                .iter()
                .take(3)
                .take_while(|&&byte| byte & 0xc0 == 0x80)
                .count();
            self.head.truncate(self.head.len() - partial);
            self.tail.drain(..orphans);
            let dropped = self.dropped + (partial + orphans) as u64;
            self.head
                .extend(format!("\n[... {dropped} bytes of output dropped ...]\n").bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_chunking_keeps_both_ends_whole() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let text: String = (0..random.usize(..60))
                .map(|_| ['a', 'é', '€', '🎬'][random.usize(..4)])
                .collect();
            let mut transcript = Transcript::with_limit(64);
            for chunk in text.as_bytes().chunks(random.usize(1..100)) {
                transcript.push(chunk);
            }
            assert_eq!(transcript.is_truncated(), text.len() > 64);
            let kept = transcript.into_text();
            let Some((head, rest)) = kept.split_once("\n[... ") else {
                assert_eq!(kept, text);
                continue;
            };
            let (dropped, tail) = rest.split_once(" bytes of output dropped ...]\n").unwrap();
            assert!(text.starts_with(head) && text.ends_with(tail) && head.len() > 28 && tail.len() > 28);
            assert_eq!(head.len() + dropped.parse::<usize>().unwrap() + tail.len(), text.len());
        }
    }
}
