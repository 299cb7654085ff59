use crate::error::{Error, ErrorKind};
use std::{fmt, str::FromStr};
use uuid::{Uuid, fmt::Hyphenated};

/// The caller's name for a run: a UUID of any version and letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct ExecutionId(Uuid);

impl ExecutionId {
    /// A new id, for callers that have none of their own.
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// The id that the start of a hash spells.
    pub(crate) fn from_hash(hash: &[u8]) -> Self {
        Self(Uuid::from_bytes(hash.first_chunk().copied().unwrap_or_default()))
    }
}

impl FromStr for ExecutionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let id = Hyphenated::from_str(text).map_err(|_| {
            let hint = "it must be a UUID of your choice, such as 7d9f1c1e-5b0a-4c56-9d53-0c1f4f6e2a10";
            ErrorKind::Invalid
                .error("invalid workflowExecutionId")
                .with_hint(hint.into())
        })?;
        Ok(Self(id.into_uuid()))
    }
}

impl fmt::Display for ExecutionId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// For names that callers choose and that end up in URLs and file names.
pub fn check_label(field: &str, text: &str) -> Result<(), Error> {
    let is_plain = text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte));
    if is_plain && text.len() <= 128 && text.starts_with(char::is_alphanumeric) {
        return Ok(());
    }
    Err(ErrorKind::Invalid.error(format!(
        "invalid {field}: use up to 128 letters, digits and `._:-`, starting with a letter or digit"
    )))
}
