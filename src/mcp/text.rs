//! Showing and editing text for a model.

use crate::{
    error::{ErrorKind, Result},
    model::Transcript,
};

/// About 8,000 tokens.
pub const MAX_REPLY_BYTES: usize = 30_000;
pub const MAX_TEXT_BYTES: usize = 16 << 20;

/// Leaves out the middle of a text that has more bytes.
pub fn shorten(text: &str, max_bytes: usize) -> String {
    let mut transcript = Transcript::with_limit(max_bytes);
    transcript.push(text.as_bytes());
    transcript.into_text()
}

/// One line for each entry, as far as they fit. A folder has no size.
pub fn listing<'a>(entries: impl ExactSizeIterator<Item = (&'a str, Option<u64>)>) -> String {
    let count = entries.len();
    if count == 0 {
        return "The folder is empty.".into();
    }
    let mut lines = String::new();
    for (index, (path, size)) in entries.enumerate() {
        if lines.len() > MAX_REPLY_BYTES {
            return format!("{lines}[{} more: list a smaller folder.]", count - index);
        }
        lines += &match size {
            Some(size) => format!("{path} {size}\n"),
            None => format!("{path}/\n"),
        };
    }
    lines
}

/// Gives up to `max_lines` lines from line `first`, counted from 1, and a note on how to get the rest.
pub fn page(text: &str, first: usize, max_lines: usize) -> String {
    let total = text.lines().count();
    if first > total {
        return format!("[The file has {total} lines.]");
    }
    let mut shown = String::new();
    for (line, number) in text.split_inclusive('\n').zip(1..).skip(first - 1) {
        let fits = shown.len() + line.len() <= MAX_REPLY_BYTES;
        if number == first && !fits {
            let start = &line[..(0..=MAX_REPLY_BYTES)
                .rfind(|&end| line.is_char_boundary(end))
                .unwrap_or(0)];
            let length = line.len();
            return format!(
                "{start}\n[Line {number} of {total} has {length} bytes, and was cut. Use run_command for the rest of it.]"
            );
        }
        if !fits || number - first == max_lines {
            return format!("{shown}[The file has {total} lines. Go on with offset {number}.]");
        }
        shown += line;
    }
    shown
}

/// Gives the new text, and the number of replacements.
pub fn replace(text: &str, old: &str, new: &str, everywhere: bool) -> Result<(String, usize)> {
    if old.is_empty() {
        return Err(ErrorKind::Invalid.error("old_text is empty: use write_file to make a file"));
    }
    // A model writes line feeds, whatever the file has.
    let uses_crlf = text.contains("\r\n") && text.matches("\r\n").count() == text.matches('\n').count();
    let as_in_file = |part: &str| match uses_crlf {
        true => part.replace("\r\n", "\n").replace('\n', "\r\n"),
        false => part.to_owned(),
    };
    let old = as_in_file(old);
    let new = as_in_file(new);
    match text.matches(&old).count() {
        0 => Err(ErrorKind::Invalid.error("old_text is not in the file: read it again, and copy the text exactly")),
        count @ 2.. if !everywhere => Err(ErrorKind::Invalid.error(format!(
            "old_text is in the file {count} times: add the lines around it, or set replace_all"
        ))),
        count if text.len() - count * old.len() + count * new.len() > MAX_TEXT_BYTES => {
            Err(ErrorKind::TooLarge.error("the file would have more than 16 MiB: use run_command on it"))
        }
        count => Ok((text.replace(&old, &new), count)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn following_the_notes_gives_every_line_once() {
        let mut random = fastrand::Rng::with_seed(20);
        for _ in 0..50 {
            let lines = (0..random.usize(1..200)).map(|_| "é".repeat(random.usize(..900)) + "\n");
            let text: String = lines.collect();
            let max_lines = random.usize(1..100);
            let mut read = String::new();
            let mut shown = page(&text, 1, max_lines);
            while let Some((lines, note)) = shown.split_once('[') {
                assert!(lines.len() <= MAX_REPLY_BYTES && lines.lines().count() <= max_lines);
                read += lines;
                let offset = note.trim_end_matches(".]").rsplit(' ').next().unwrap();
                shown = page(&text, offset.parse().unwrap(), max_lines);
            }
            assert_eq!(read + &shown, text);
        }
    }

    #[test]
    fn a_line_that_is_too_long_is_cut_between_characters() {
        let shown = page(&format!("a{}", "é".repeat(20_000)), 1, 10);
        assert!(shown.len() < MAX_REPLY_BYTES + 200 && shown.contains("é\n[Line 1 of 1 has 40001 bytes"));
    }

    #[test]
    fn an_edit_keeps_the_files_line_ends_and_refuses_to_guess() {
        let edited = replace("a\r\nb\r\n", "a\nb", "c\nd", false).unwrap();
        assert_eq!(edited, ("c\r\nd\r\n".into(), 1));
        assert!(
            replace("a a", "a", "b", false)
                .unwrap_err()
                .to_string()
                .contains("2 times")
        );
        assert_eq!(replace("a a", "a", "b", true).unwrap(), ("b b".into(), 2));
        assert!(replace("a", "b", "c", true).is_err());
        let many = "a".repeat(5000);
        assert_eq!(
            replace(&many, "a", &many, true).unwrap_err().kind(),
            ErrorKind::TooLarge
        );
    }
}
