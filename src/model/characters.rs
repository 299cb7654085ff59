use bytes::Bytes;

/// Moves the cuts between a stream's chunks so that none falls inside a UTF-8 character.
#[derive(Default)]
pub struct WholeCharacters(Vec<u8>);

impl WholeCharacters {
    /// All that has come so far, but for the start of an unfinished character.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let mut all: Bytes = if self.0.is_empty() {
            chunk
        } else {
            [&self.0, &chunk[..]].concat().into()
        };
        let is_unfinished = |start: &usize| {
            str::from_utf8(&all[*start..]).is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
        };
        let cut = (all.len().saturating_sub(3)..all.len())
            .find(is_unfinished)
            .unwrap_or(all.len());
        self.0 = all.split_off(cut).to_vec();
        all
    }

    /// What was held back, at the stream's end.
    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.0).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_read_one_by_one_give_the_text_of_the_whole() {
        let mut random = fastrand::Rng::with_seed(4);
        let parts: [&[u8]; 7] = [
            b"a",
            "é".as_bytes(),
            "€".as_bytes(),
            "🎬".as_bytes(),
            b"\xff",
            b"\xe2\x82",
            b"\x80",
        ];
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..random.usize(..12))
                .flat_map(|_| parts[random.usize(..7)])
                .copied()
                .collect();
            let mut whole = WholeCharacters::default();
            let mut pieces: Vec<Bytes> = bytes
                .chunks(random.usize(1..6))
                .map(|chunk| whole.push(Bytes::copy_from_slice(chunk)))
                .collect();
            pieces.push(whole.finish());
            assert_eq!(pieces.concat(), bytes);
            let text: String = pieces.iter().map(|piece| String::from_utf8_lossy(piece)).collect();
            assert_eq!(text, String::from_utf8_lossy(&bytes));
        }
    }
}
