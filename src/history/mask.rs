//! Keeps the values of a run's variables and secrets out of what is recorded and shown.

use crate::task::lock;
use std::{
    collections::BTreeSet,
    ops::{Bound, Range},
    sync::{Arc, Mutex},
};

/// A shorter value, such as `1`, can't be kept secret, and masking it would leave no line readable.
const MIN_PIECE_BYTES: usize = 4;
/// Past this, all text is masked, since no value may be forgotten.
const MAX_HELD_BYTES: usize = 8 << 20;
/// What the set takes for each piece, beside its bytes.
const BYTES_PER_ENTRY: usize = 48;
const MAX_LINE_BYTES: usize = 2000;
const MASKED: &[u8] = b"***";

/// One run's values. Clones share them, so a value that is added is masked everywhere from then on.
#[derive(Clone, Default)]
pub struct Mask(Arc<Mutex<Pieces>>);

#[derive(Default)]
struct Pieces {
    sorted: BTreeSet<Vec<u8>>,
    held_bytes: usize,
}

impl Pieces {
    fn add(&mut self, piece: &[u8]) {
        if piece.len() >= MIN_PIECE_BYTES && self.held_bytes <= MAX_HELD_BYTES && self.sorted.insert(piece.into()) {
            self.held_bytes += piece.len() + BYTES_PER_ENTRY;
        }
    }

    /// The length of the longest piece that the text begins with, or 0.
    fn longest_at_start_of(&self, mut text: &[u8]) -> usize {
        if self.held_bytes > MAX_HELD_BYTES {
            return 1;
        }
        // Every piece that the text begins with also begins the piece that sorts just before the text.
        while text.len() >= MIN_PIECE_BYTES {
            let up_to_text = (Bound::Unbounded, Bound::Included(text));
            let Some(before) = self.sorted.range::<[u8], _>(up_to_text).next_back() else {
                break;
            };
            if text.starts_with(before) {
                return before.len();
            }
            let common = before.iter().zip(text).take_while(|(a, b)| a == b).count();
            text = &text[..common];
        }
        0
    }
}

impl Mask {
    /// A value is looked for in pieces of up to this many bytes. A text that is cut must keep as many beyond the cut.
    pub const MARGIN: usize = 256;

    /// Each line counts by itself, because a terminal changes line ends.
    pub fn add<'a>(&self, values: impl IntoIterator<Item = &'a str>) {
        let mut pieces = lock(&self.0);
        for line in values.into_iter().flat_map(str::lines) {
            let line = line.trim().as_bytes();
            line.chunks(Self::MARGIN).for_each(|piece| pieces.add(piece));
            // The last of those may be too short to count.
            pieces.add(&line[line.len().saturating_sub(Self::MARGIN)..]);
        }
    }

    /// A fork has its source's files, in which any of its values may be.
    pub fn add_all_of(&self, other: &Self) {
        let theirs = lock(&other.0).sorted.clone();
        let mut pieces = lock(&self.0);
        theirs.iter().for_each(|piece| pieces.add(piece));
    }

    /// Gives up to `max_bytes` from the start of the text.
    pub fn start_of(&self, text: &str, max_bytes: usize) -> String {
        let shown_end = (0..=max_bytes.min(text.len()))
            .rfind(|&end| text.is_char_boundary(end))
            .unwrap_or(0);
        let window = &text.as_bytes()[..text.len().min(shown_end + Self::MARGIN)];
        let ellipsis = if shown_end < text.len() { "…" } else { "" };
        self.part_of(window, 0..shown_end) + ellipsis
    }

    /// Gives up to `max_bytes` from the end.
    pub fn end_of(&self, bytes: &[u8], max_bytes: usize) -> String {
        self.part_of(bytes, bytes.len().saturating_sub(max_bytes)..bytes.len())
    }

    /// Writes a command as a shell would take it. Each word is masked first, because quoting could hide a value.
    pub fn command_line(&self, argv: &[String]) -> String {
        let mut line = String::new();
        for word in argv {
            if line.len() >= MAX_LINE_BYTES {
                return line + "…";
            }
            let word = self.start_of(word, MAX_LINE_BYTES - line.len());
            let is_plain = !word.is_empty()
                && word
                    .chars()
                    .all(|letter| letter.is_alphanumeric() || "@%+=:,./_-".contains(letter));
            line += &if is_plain {
                word
            } else {
                format!("'{}'", word.replace('\'', r"'\''"))
            };
            line.push(' ');
        }
        line.pop();
        line
    }

    fn part_of(&self, window: &[u8], shown: Range<usize>) -> String {
        let mut is_secret = vec![false; window.len()];
        let pieces = lock(&self.0);
        for start in 0..window.len() {
            let length = pieces.longest_at_start_of(&window[start..]);
            is_secret[start..start + length].fill(true);
        }
        let mut masked = Vec::with_capacity(shown.len());
        for index in shown.clone() {
            if !is_secret[index] {
                masked.push(window[index]);
            } else if index == shown.start || !is_secret[index - 1] {
                masked.extend(MASKED);
            }
        }
        String::from_utf8_lossy(&masked).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask_of(values: &[&str]) -> Mask {
        let mask = Mask::default();
        mask.add(values.iter().copied());
        mask
    }

    #[test]
    fn the_search_finds_what_a_plain_one_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |longest| -> Vec<u8> { (0..random.usize(..longest)).map(|_| random.u8(b'a'..=b'b')).collect() };
        for _ in 0..2000 {
            let mut pieces = Pieces::default();
            (0..8).for_each(|_| pieces.add(&word(9)));
            let text = word(12);
            let matching = pieces.sorted.iter().filter(|piece| text.starts_with(piece));
            assert_eq!(
                pieces.longest_at_start_of(&text),
                matching.map(Vec::len).max().unwrap_or(0)
            );
        }
    }

    #[test]
    fn long_values_lines_and_too_many_values_are_masked() {
        let long = "x".repeat(Mask::MARGIN) + "yz";
        let mask = mask_of(&[&long, "first\nsecond"]);
        assert_eq!(
            mask.start_of(&format!("{long} first\r\nsecond"), 1000),
            "*** ***\r\n***"
        );
        let many: Vec<String> = (0..MAX_HELD_BYTES / BYTES_PER_ENTRY)
            .map(|n| format!("value {n}"))
            .collect();
        mask.add(many.iter().map(String::as_str));
        mask.add(["late"]);
        assert_eq!(mask.start_of("a late one", 1000), "***");
    }

    #[test]
    fn no_part_of_a_value_shows_wherever_the_text_is_cut() {
        let mask = mask_of(&["SECRET", "1"]);
        let text = "é1 SECRET é SECRET";
        for max_bytes in 0..=text.len() {
            for shown in [mask.start_of(text, max_bytes), mask.end_of(text.as_bytes(), max_bytes)] {
                assert!(!shown.contains(|letter: char| letter.is_ascii_uppercase()), "{shown}");
            }
        }
        assert_eq!(mask.start_of(text, 100), "é1 *** é ***");
    }

    #[test]
    fn a_line_is_quoted_masked_and_bounded() {
        let line = |words: &[&str]| {
            let argv: Vec<String> = words.iter().map(|word| word.to_string()).collect();
            mask_of(&["it's me"]).command_line(&argv)
        };
        assert_eq!(
            line(&["sh", "-c", "echo it's me; don't", ""]),
            r"sh -c 'echo ***; don'\''t' ''"
        );
        assert!(line(&["word"; 100_000]).len() < MAX_LINE_BYTES + 20);
    }
}
