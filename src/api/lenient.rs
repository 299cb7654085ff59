//! Reads JSON into structs as Go does: field names in any letter case, the last of a name counts,
//! unknown fields are skipped, `null` is absent, and whatever follows the first value is ignored.
//! Unlike Go, it also takes a field's name in snake case, and a whole number however it is written.
//!
//! It works on slices of the body, so it builds nothing that the struct does not keep. Its messages
//! name the field and never its value, which may be a secret.

use serde::{
    Deserialize, Deserializer,
    de::{
        self, Expected, IntoDeserializer, MapAccess, SeqAccess, Unexpected, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
};
use serde_json::value::RawValue;
use std::{collections::BTreeMap, fmt};

const MAX_ITEMS: usize = 65_536;
/// Below this, a float holds every whole number.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

/// Unknown fields that are named, and the length of each name.
const MAX_UNKNOWN: usize = 20;
const MAX_NAME: usize = 100;

/// A value, and the first few fields of its JSON that it has no use for.
#[derive(Debug)]
pub struct Parsed<T> {
    pub value: T,
    /// Each with the fields above it, such as `checkout.branch`.
    pub unknown: Vec<String>,
}

pub fn from_str<'a, T: Deserialize<'a>>(text: &'a str) -> Result<Parsed<T>, String> {
    let mut values = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter::<&RawValue>();
    let first = values
        .next()
        .ok_or("the body is empty")?
        .map_err(|error| error.to_string())?;
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| {
        if unknown.len() < MAX_UNKNOWN {
            // The library marks an optional field with a question mark.
            unknown.push(format!("{:.MAX_NAME$}", path.to_string().replace(".?.", ".")));
        }
    };
    let noting = serde_ignored::Deserializer::new(Value(first.get()), &mut note);
    let value = serde_path_to_error::deserialize(noting).map_err(|error| error.to_string())?;
    Ok(Parsed { value, unknown })
}

/// Whether a name in a request is that of this field, in any letter case and with or without underscores.
pub fn is_name_of(field: &str, name: &str) -> bool {
    let letters = name
        .bytes()
        .filter(|&byte| byte != b'_')
        .map(|byte| byte.to_ascii_lowercase());
    !name.starts_with('_') && letters.eq(field.bytes().map(|byte| byte.to_ascii_lowercase()))
}

/// A string as it stands in the body: between its quotes, with its escapes.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Escaped<'a>(pub &'a str);

impl<'de: 'a, 'a> Deserialize<'de> for Escaped<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl<'de> Visitor<'de> for Text {
            type Value = &'de str;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_borrowed_str<E>(self, text: &'de str) -> Result<&'de str, E> {
                Ok(text)
            }
        }
        deserializer.deserialize_bytes(Text).map(Self)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Problem(String);

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self(match expected.to_string() {
            name if name.starts_with("struct ") || name == "a map" => "expected an object".into(),
            name if name == "a sequence" => "expected a list".into(),
            name if ["i64", "u64", "u32", "u16"].contains(&name.as_str()) => "expected a whole number in range".into(),
            name if name == "f64" => "expected a number".into(),
            name => format!("expected {name}"),
        })
    }

    fn invalid_value(value: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(value, expected)
    }
}

/// The text of one valid JSON value.
#[derive(Clone, Copy)]
struct Value<'a>(&'a str);

impl<'a> Value<'a> {
    fn parse<T: Deserialize<'a>>(self) -> Result<T, Problem> {
        serde_json::from_str(self.0).map_err(de::Error::custom)
    }

    /// The members of an object or list, in order.
    fn members(self) -> Result<Vec<(String, Value<'a>)>, Problem> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Vec<(String, &'de RawValue)>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object or a list")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                bounded(std::iter::from_fn(|| map.next_entry().transpose()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                bounded(std::iter::from_fn(|| list.next_element().transpose()).map(|item| Ok((String::new(), item?))))
            }
        }
        let members = serde_json::Deserializer::from_str(self.0)
            .deserialize_any(Members)
            .map_err(de::Error::custom)?;
        Ok(members
            .into_iter()
            .map(|(name, value)| (name, Value(value.get())))
            .collect())
    }
}

fn bounded<T, E: de::Error>(items: impl Iterator<Item = Result<T, E>>) -> Result<Vec<T>, E> {
    let items = items.take(MAX_ITEMS + 1).collect::<Result<Vec<T>, E>>()?;
    if items.len() > MAX_ITEMS {
        Err(E::custom(format!("more than {MAX_ITEMS} items")))
    } else {
        Ok(items)
    }
}

impl<'de> IntoDeserializer<'de, Problem> for Value<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0.as_bytes().first() {
            Some(b'{') => visitor.visit_map(MapDeserializer::new(
                self.members()?.into_iter().filter(|(_, value)| value.0 != "null"),
            )),
            Some(b'[') => visitor.visit_seq(SeqDeserializer::new(
                self.members()?.into_iter().map(|(_, value)| value),
            )),
            Some(b'"') => visitor.visit_string(self.parse()?),
            Some(b't' | b'f') => visitor.visit_bool(self.parse()?),
            // Only as an item of a list, where Go reads it as the empty string.
            Some(b'n') => visitor.visit_str(""),
            _ => match self.0.parse() {
                Ok(whole) => visitor.visit_i64(whole),
                Err(_) => {
                    let number = self.parse()?;
                    match as_whole_number(number) {
                        Some(whole) => visitor.visit_i64(whole),
                        None => visitor.visit_f64(number),
                    }
                }
            },
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let members = match self.0.as_bytes().first() {
            Some(b'{') => self.members()?,
            Some(b'n') => Vec::new(),
            _ => return Err(de::Error::invalid_type(Unexpected::Unit, &visitor)),
        };
        let mut by_name = BTreeMap::new();
        for (name, value) in members.into_iter().filter(|(_, value)| value.0 != "null") {
            let field = fields.iter().find(|field| is_name_of(field, &name));
            by_name.insert(field.map_or(name, |&field| field.to_owned()), value);
        }
        visitor.visit_map(MapDeserializer::new(by_name.into_iter()))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_some(self)
    }

    /// For [`Escaped`].
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) => visitor.visit_borrowed_str(text),
            None => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier
    }
}

/// Python writes a computed number as 600.0.
pub fn as_whole_number(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < MAX_EXACT_FLOAT).then_some(number as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, rename_all = "camelCase")]
    struct Sample {
        some_text: String,
        list: Vec<String>,
        number: Option<i64>,
    }

    fn read(text: &str) -> Result<Sample, String> {
        from_str(text).map(|parsed| parsed.value)
    }

    #[test]
    fn what_go_accepts_is_accepted() {
        let expected = Sample {
            some_text: "a+".into(),
            list: vec!["b".into(), String::new()],
            number: None,
        };
        for text in [
            r#"{"someText":"a+","list":["b",""]}"#,
            r#"{"some_text":"a+","_list":7,"list":["b",""]}"#,
            r#" {"SomeText":"a\u002B","LIST":["b",null],"number":null,"other":{"x":[1e999]}} trailing"#,
            "\u{feff}{\"sometext\":\"z\",\r\n\"someText\":\"a+\",\"list\":[\"b\",\"\"],\"list\":null}",
        ] {
            assert_eq!(read(text).as_ref(), Ok(&expected), "{text}");
        }
        assert_eq!(read("null"), Ok(Sample::default()));
    }

    #[test]
    fn a_whole_number_is_one_however_it_is_written() {
        for number in ["600", "600.0", "6e2", "6.0E+2", "60000e-2"] {
            assert_eq!(read(&format!(r#"{{"number":{number}}}"#)).unwrap().number, Some(600));
        }
        assert!(read(r#"{"number":1e19}"#).is_err());
    }

    #[test]
    fn a_refusal_names_the_field_and_not_its_value() {
        for (text, message) in [
            ("", "the body is empty"),
            ("[]", "expected an object"),
            (r#"{"list":"secret"}"#, "list: expected a list"),
            (r#"{"list":["a",1234]}"#, "list[1]: expected a string"),
            (r#"{"number":1.5}"#, "number: expected a whole number in range"),
            (r#"{"number":"#, "EOF while parsing a value at line 1 column 10"),
        ] {
            assert_eq!(read(text), Err(message.into()));
        }
        let long = format!(r#"{{"list":[{}""]}}"#, r#""","#.repeat(MAX_ITEMS));
        assert!(read(&long).unwrap_err().starts_with("list: more than 65536 items"));
    }
}
