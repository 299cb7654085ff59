//! Finds progress in what Remotion prints when it has no terminal.

use crate::model::{Progress, Stage};

/// Only the start of a line matters.
const KEPT: usize = 64;

/// Reads one stream, in chunks of any size.
#[derive(Default)]
pub struct ProgressReader {
    line: Vec<u8>,
    last: Option<Progress>,
}

impl ProgressReader {
    /// What the lines that end in this chunk report: the latest of each stage, without repeats.
    pub fn read(&mut self, chunk: &[u8]) -> Vec<Progress> {
        let mut found = Vec::<Progress>::new();
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', chunk) {
            self.keep(&chunk[start..end]);
            if let Some(progress) = parse(&self.line).filter(|progress| self.last != Some(*progress)) {
                found.retain(|earlier| earlier.stage != progress.stage);
                found.push(*self.last.insert(progress));
            }
            self.line.clear();
            start = end + 1;
        }
        self.keep(&chunk[start..]);
        found
    }

    fn keep(&mut self, part: &[u8]) {
        self.line.extend(&part[..part.len().min(KEPT - self.line.len())]);
    }
}

fn parse(line: &[u8]) -> Option<Progress> {
    let stages = [
        ("Bundling ", Stage::Bundling),
        ("Rendered ", Stage::Rendering),
        ("Encoded ", Stage::Encoding),
    ];
    let (rest, stage) = stages
        .into_iter()
        .find_map(|(word, stage)| Some((line.strip_prefix(word.as_bytes())?, stage)))?;
    let figures = str::from_utf8(rest.split(|byte| b", ".contains(byte)).next()?).ok()?;
    let (done, total) = figures
        .strip_suffix('%')
        .map_or_else(|| figures.split_once('/'), |done| Some((done, "100")))?;
    Some(Progress {
        stage,
        done: done.parse().ok()?,
        total: total.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_chunking_ends_each_stage_at_the_same_figures() {
        let text = format!(
            "Bundling 6%\nBundling 100%\nRendered 0/9\r\nRendered 9/9, time remaining: 0s\n{}Rendered 1/2\n\
             Rendered frames\nEncoded 9/9\nEncoded 9/9\nEncoded 10/",
            "x".repeat(200)
        );
        for size in 1..text.len() {
            let mut reader = ProgressReader::default();
            let found: Vec<_> = text
                .as_bytes()
                .chunks(size)
                .flat_map(|chunk| reader.read(chunk))
                .collect();
            let ends: Vec<_> = found
                .chunk_by(|a, b| a.stage == b.stage)
                .map(|run| run[run.len() - 1])
                .collect();
            let ends: Vec<_> = ends.iter().map(|end| (end.stage, end.done, end.total)).collect();
            assert_eq!(
                ends,
                [
                    (Stage::Bundling, 100, 100),
                    (Stage::Rendering, 9, 9),
                    (Stage::Encoding, 9, 9)
                ]
            );
            assert!(size > 1 || found.len() == 5);
        }
    }
}
