//! Keeps the values of a run's variables and secrets out of what is recorded and shown.

use std::{ops::Range, sync::Arc};

/// A shorter value, such as `1`, can't be kept secret, and masking it would leave no line readable.
const MIN_VALUE_BYTES: usize = 4;
/// Past this, the oldest value is forgotten. Only a run that keeps replacing a secret comes near it.
const MAX_VALUES: usize = 1 << 16;
const MAX_LINE_BYTES: usize = 2000;
const MASKED: &[u8] = b"***";

/// Clones are cheap, and share nothing that changes.
#[derive(Clone, Default)]
pub struct Mask {
    values: Arc<Vec<Arc<str>>>,
    longest: usize,
}

impl Mask {
    #[must_use]
    pub fn with<'a>(mut self, values: impl IntoIterator<Item = &'a str>) -> Self {
        for value in values
            .into_iter()
            .map(str::trim)
            .filter(|value| value.len() >= MIN_VALUE_BYTES)
        {
            let values = Arc::make_mut(&mut self.values);
            if values.len() == MAX_VALUES {
                values.remove(0);
            }
            values.push(value.into());
            self.longest = self.longest.max(value.len());
        }
        self
    }

    /// A text that is cut must keep this many bytes beyond the cut, so that a value across it is recognised.
    pub fn margin(&self) -> usize {
        self.longest
    }

    /// Gives up to `max_bytes` from the start of the text.
    pub fn start_of(&self, text: &str, max_bytes: usize) -> String {
        let shown_end = (0..=max_bytes.min(text.len()))
            .rfind(|&end| text.is_char_boundary(end))
            .unwrap_or(0);
        let window = &text.as_bytes()[..text.len().min(shown_end + self.margin())];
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
        for value in self.values.iter() {
            for start in memchr::memmem::find_iter(window, value.as_bytes()) {
                is_secret[start..start + value.len()].fill(true);
            }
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

    #[test]
    fn no_part_of_a_value_shows_wherever_the_text_is_cut() {
        let mask = Mask::default().with(["SECRET", "1"]);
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
            Mask::default().with(["it's me"]).command_line(&argv)
        };
        assert_eq!(
            line(&["sh", "-c", "echo it's me; don't", ""]),
            r"sh -c 'echo ***; don'\''t' ''"
        );
        assert!(line(&["word"; 100_000]).len() < MAX_LINE_BYTES + 20);
    }
}
