//! Decodes base64 as it stands inside a JSON string, from pieces of any size.

use crate::{Error, ErrorKind, Result};
use base64::{
    DecodeError, Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Line breaks and spaces are skipped. .NET writes `+` as `\u002B`, so escapes are everyday input.
pub struct Base64Decoder {
    /// The request's field, for messages.
    field: &'static str,
    /// An escape that is not complete yet.
    escape: Vec<u8>,
    /// Letters that are not decoded yet.
    letters: Vec<u8>,
}

impl Base64Decoder {
    pub fn new(field: &'static str) -> Self {
        Self {
            field,
            escape: Vec::new(),
            letters: Vec::new(),
        }
    }

    /// Decodes a whole string.
    pub fn decode(field: &'static str, text: &str) -> Result<Vec<u8>> {
        let mut decoder = Self::new(field);
        let mut bytes = Vec::new();
        for piece in text.as_bytes().chunks(64 << 10) {
            decoder.push(piece, &mut bytes)?;
        }
        decoder.finish(&mut bytes)?;
        Ok(bytes)
    }

    /// Appends to `bytes` as much as can be decoded so far.
    pub fn push(&mut self, mut text: &[u8], bytes: &mut Vec<u8>) -> Result<()> {
        while let Some((&first, rest)) = text.split_first() {
            if first == b'\\' || !self.escape.is_empty() {
                self.continue_escape(first)?;
                text = rest;
            } else if first == b' ' {
                text = rest;
            } else {
                let (letters, rest) = text.split_at(memchr::memchr2(b'\\', b' ', text).unwrap_or(text.len()));
                self.letters.extend_from_slice(letters);
                text = rest;
            }
        }
        // The last group of four, which alone may be padded, waits for the end.
        let ready = self.letters.len().saturating_sub(1) / 4 * 4;
        if self.letters[..ready].ends_with(b"=") {
            return Err(self.not_base64());
        }
        self.decode_letters(ready, bytes)
    }

    /// Appends the last bytes, at the end of the string.
    pub fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        if !self.escape.is_empty() {
            return Err(self.not_json("an invalid escape"));
        }
        self.decode_letters(self.letters.len(), bytes)
    }

    fn continue_escape(&mut self, byte: u8) -> Result<()> {
        self.escape.push(byte);
        let letter = match self.escape[1..] {
            [] => return Ok(()),
            [b'u', ref digits @ ..] if digits.len() < 4 => return Ok(()),
            [b'u', ref digits @ ..] => {
                let code = digits
                    .iter()
                    .try_fold(0, |code, &digit| Some(code * 16 + char::from(digit).to_digit(16)?));
                u8::try_from(code.ok_or_else(|| self.not_json("an invalid escape"))?).ok()
            }
            [b'/'] => Some(b'/'),
            [b'n' | b'r' | b't' | b'f'] => Some(b' '),
            [b'"' | b'\\' | b'b'] => None,
            _ => return Err(self.not_json("an invalid escape")),
        };
        self.escape.clear();
        match letter {
            Some(space) if space.is_ascii_whitespace() => {}
            Some(letter) if letter.is_ascii_graphic() => self.letters.push(letter),
            _ => return Err(self.not_base64()),
        }
        Ok(())
    }

    fn decode_letters(&mut self, count: usize, bytes: &mut Vec<u8>) -> Result<()> {
        BASE64
            .decode_vec(&self.letters[..count], bytes)
            .map_err(|error| match error {
                DecodeError::InvalidByte(_, ..b' ') => {
                    self.not_json("a line break or control character with no escape")
                }
                _ => self.not_base64(),
            })?;
        self.letters.drain(..count);
        Ok(())
    }

    fn not_base64(&self) -> Error {
        ErrorKind::Invalid.error(format!("invalid {}: it is not base64", self.field))
    }

    fn not_json(&self, what: &str) -> Error {
        ErrorKind::Invalid.error(format!("invalid json body: {} has {what}", self.field))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(text: &str, piece_size: usize) -> Result<Vec<u8>> {
        let mut decoder = Base64Decoder::new("field");
        let mut bytes = Vec::new();
        text.as_bytes()
            .chunks(piece_size)
            .try_for_each(|piece| decoder.push(piece, &mut bytes))?;
        decoder.finish(&mut bytes).map(|()| bytes)
    }

    #[test]
    fn escapes_and_line_breaks_decode_wherever_the_pieces_end() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..3000 {
            let bytes: Vec<u8> = (0..random.usize(..60)).map(|_| random.u8(..)).collect();
            let mut spell = |letter: char| match random.u8(..8) {
                0 => format!("\\u{:04X}", letter as u32),
                1 => format!("{letter}\\r\\n"),
                2 => format!("{letter} "),
                _ if letter == '/' => "\\/".into(),
                _ => letter.into(),
            };
            let text: String = BASE64.encode(&bytes).chars().map(&mut spell).collect();
            assert_eq!(decoded(&text, random.usize(1..40)).unwrap(), bytes, "{text}");
        }
    }

    #[test]
    fn a_refusal_names_its_cause_wherever_the_pieces_end() {
        let not_base64 = [
            "QQ==QUJD",
            "QUJDQ",
            "QUJD!!!!",
            "QUJDé€é€",
            r"QUJD\\\\QUJD",
            r#"QUJD\"QUJ"#,
            r"QUJ\u0144",
        ];
        let not_json = [r"QUJD\x41", r"QUJD\u00", r"QUJD\u+041", "QUJD\nQUJD"];
        for (texts, start) in [
            (&not_base64[..], "invalid field: "),
            (&not_json[..], "invalid json body: field"),
        ] {
            for text in texts {
                for piece_size in 1..20 {
                    let message = decoded(text, piece_size).unwrap_err().to_string();
                    assert!(message.starts_with(start), "{text}: {message}");
                }
            }
        }
    }
}
