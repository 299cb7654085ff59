use crate::error::{ErrorKind, Result};
use std::{collections::BTreeMap, str::FromStr};

const MAX_LABELS: usize = 64;
const MAX_KEY_BYTES: usize = 128;
const MAX_VALUE_BYTES: usize = 1024;

/// What a caller has noted on a run, to find it by.
pub type Labels = BTreeMap<String, String>;

pub fn check_labels(labels: &Labels) -> Result<()> {
    if labels.len() > MAX_LABELS || labels.values().any(|value| value.len() > MAX_VALUE_BYTES) {
        let message =
            format!("invalid labels: a run may have {MAX_LABELS}, with values of up to {MAX_VALUE_BYTES} bytes");
        return Err(ErrorKind::Invalid.error(message));
    }
    labels.keys().try_for_each(|key| check_key(key))
}

fn check_key(key: &str) -> Result<()> {
    let is_plain = key
        .chars()
        .all(|letter| letter.is_alphanumeric() || "._:/-".contains(letter));
    if key.is_empty() || key.len() > MAX_KEY_BYTES || !is_plain {
        let message = format!("invalid label: its key takes up to {MAX_KEY_BYTES} letters, digits and ._:/-");
        return Err(ErrorKind::Invalid.error(message));
    }
    Ok(())
}

/// `key=value`, or `key` alone for any value.
#[derive(Debug)]
pub struct LabelFilter {
    pub key: String,
    pub value: Option<String>,
}

impl LabelFilter {
    pub fn matches(&self, labels: &Labels) -> bool {
        labels
            .get(&self.key)
            .is_some_and(|value| self.value.as_ref().is_none_or(|wanted| wanted == value))
    }
}

impl FromStr for LabelFilter {
    type Err = crate::error::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) = match text.split_once('=') {
            Some((key, value)) => (key, Some(value.to_owned())),
            None => (text, None),
        };
        check_key(key)?;
        Ok(Self { key: key.into(), value })
    }
}
