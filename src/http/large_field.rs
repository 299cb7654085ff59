//! Takes the text of one field out of a JSON object as it arrives, so that the text is never held whole.
//!
//! This only follows strings and brackets. What is left is the same JSON with that string empty, and
//! the usual parser judges it.

use crate::api::lenient::is_name_of;

/// No spelling of a field's name, with every letter escaped, is longer.
const MAX_NAME: usize = 256;

/// A part of the input.
#[derive(Debug)]
pub enum Part<'a> {
    /// JSON outside the field's text.
    Json(&'a [u8]),
    /// The field's text begins. This comes again if the object has the field twice.
    Start,
    /// Some of the text, with its escapes.
    Text(&'a [u8]),
    End,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    BeforeObject,
    OutsideStrings,
    InOtherString,
    InField,
    AfterObject,
}

pub struct FieldSplitter {
    field: &'static str,
    place: Place,
    depth: usize,
    after_backslash: bool,
    after_colon: bool,
    /// The start of the latest string, with its quotes. After a colon, that is the member's name.
    last_string: Vec<u8>,
}

impl FieldSplitter {
    /// The field's name matches as it does for the parser, and only in the outermost object.
    pub fn new(field: &'static str) -> Self {
        Self {
            field,
            place: Place::BeforeObject,
            depth: 0,
            after_backslash: false,
            after_colon: false,
            last_string: Vec::new(),
        }
    }

    pub fn split<'a>(&mut self, mut input: &'a [u8]) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        while !input.is_empty() {
            if self.place == Place::InField {
                let Some(quote) = self.find_closing_quote(input) else {
                    parts.push(Part::Text(input));
                    break;
                };
                parts.extend([Part::Text(&input[..quote]), Part::End, Part::Json(b"\"")]);
                self.place = Place::OutsideStrings;
                input = &input[quote + 1..];
            } else {
                let Some(quote) = input.iter().position(|&byte| self.step(byte) == Place::InField) else {
                    parts.push(Part::Json(input));
                    break;
                };
                parts.extend([Part::Json(&input[..=quote]), Part::Start]);
                input = &input[quote + 1..];
            }
        }
        parts
    }

    fn find_closing_quote(&mut self, text: &[u8]) -> Option<usize> {
        let mut position = usize::from(std::mem::take(&mut self.after_backslash));
        loop {
            position += memchr::memchr2(b'"', b'\\', &text[position..])?;
            if text[position] == b'"' {
                return Some(position);
            }
            position += 2;
            if position > text.len() {
                self.after_backslash = true;
                return None;
            }
        }
    }

    /// Reads one byte outside the field's text, and returns the place after it.
    fn step(&mut self, byte: u8) -> Place {
        match self.place {
            Place::BeforeObject if byte == b'{' => {
                self.depth = 1;
                self.place = Place::OutsideStrings;
            }
            // White space or a byte order mark may come first. Any other value has no fields.
            Place::BeforeObject if byte.is_ascii_graphic() => self.place = Place::AfterObject,
            Place::OutsideStrings if !byte.is_ascii_whitespace() => self.step_outside_strings(byte),
            Place::InOtherString => {
                if self.last_string.len() < MAX_NAME {
                    self.last_string.push(byte);
                }
                let is_escaped = std::mem::take(&mut self.after_backslash);
                match byte {
                    b'"' if !is_escaped => self.place = Place::OutsideStrings,
                    b'\\' if !is_escaped => self.after_backslash = true,
                    _ => {}
                }
            }
            _ => {}
        }
        self.place
    }

    fn step_outside_strings(&mut self, byte: u8) {
        let is_value = std::mem::replace(&mut self.after_colon, byte == b':');
        match byte {
            b'"' if is_value && self.depth == 1 && self.last_string_is_field() => self.place = Place::InField,
            b'"' => {
                self.last_string.clear();
                self.last_string.push(byte);
                self.place = Place::InOtherString;
            }
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' if self.depth == 1 => self.place = Place::AfterObject,
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
    }

    fn last_string_is_field(&self) -> bool {
        serde_json::from_slice::<String>(&self.last_string).is_ok_and(|name| is_name_of(self.field, &name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::lenient::{self, Escaped};

    #[derive(serde::Deserialize)]
    struct Sample<'a> {
        #[serde(borrow)]
        big: Option<Escaped<'a>>,
    }

    fn parsed(json: &str) -> Option<Option<String>> {
        lenient::from_str::<Sample<'_>>(json)
            .ok()
            .map(|sample| sample.value.big.map(|text| text.0.to_owned()))
    }

    #[test]
    fn splitting_finds_what_the_parser_finds_wherever_the_pieces_end() {
        let names = [
            r#""big""#,
            r#""B_IG""#,
            r#""b\u0069g""#,
            r#""bigger""#,
            r#""a\"big""#,
            r#""\\""#,
        ];
        let values = [
            r#""one""#,
            r#""t\"w}o\\""#,
            r#""""#,
            r#""big""#,
            "null",
            "7",
            r#"{"big":"inner"}"#,
            r#"["big",{"]":"["}]"#,
        ];
        let starts = ["", " \r\n", "\u{feff}", "null ", "["];
        let ends = ["}", "}\n", r#"} {"big":"later"}"#, ""];
        let mut random = fastrand::Rng::with_seed(12);
        let mut with_text = 0;
        for _ in 0..5000 {
            let count = random.usize(..4);
            let mut pick = |from: &[&'static str]| from[random.usize(..from.len())];
            let members: Vec<String> = (0..count)
                .map(|_| [pick(&names), pick(&[":", " : "]), pick(&values)].concat())
                .collect();
            let json = format!("{}{{{}{}", pick(&starts), members.join(","), pick(&ends));

            let mut splitter = FieldSplitter::new("big");
            let mut rest = Vec::new();
            let mut text = Vec::new();
            for part in json
                .as_bytes()
                .chunks(random.usize(1..20))
                .flat_map(|piece| splitter.split(piece))
            {
                match part {
                    Part::Json(bytes) => rest.extend(bytes),
                    Part::Start => text.clear(),
                    Part::Text(bytes) => text.extend(bytes),
                    Part::End => {}
                }
            }
            let expected = parsed(&json);
            assert_eq!(
                parsed(str::from_utf8(&rest).unwrap()),
                expected.clone().map(|big| big.map(|_| String::new()))
            );
            if let Some(expected) = expected {
                with_text += usize::from(!text.is_empty());
                assert_eq!(String::from_utf8(text).unwrap(), expected.unwrap_or_default(), "{json}");
            }
        }
        assert!(with_text > 300, "{with_text}");
    }
}
