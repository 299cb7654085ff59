//! Typed reads of the environment, whose errors name the variable.

use crate::{
    error::{ErrorKind, Result},
    model::Size,
};
use regex_lite::Regex;
use secrecy::SecretString;
use std::{collections::HashMap, ffi::OsString, fmt::Display, str::FromStr, time::Duration};

/// Settings by name. An empty one is absent.
pub struct Vars(HashMap<OsString, OsString>);

impl Vars {
    /// The variables of this process.
    pub fn from_env() -> Self {
        Self::new(std::env::vars_os())
    }

    pub fn new<K: Into<OsString>, V: Into<OsString>>(vars: impl IntoIterator<Item = (K, V)>) -> Self {
        Self(
            vars.into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    /// A copy in which the absent ones among these names have the given values.
    pub fn with_defaults(&self, defaults: &[(&str, &str)]) -> Self {
        let mut all = self.0.clone();
        for (name, value) in defaults {
            if matches!(self.text(name), Ok(None)) {
                all.insert(name.into(), value.into());
            }
        }
        Self(all)
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        let Some(value) = self.0.get(std::ffi::OsStr::new(name)) else {
            return Ok(None);
        };
        let value = value.to_str().ok_or_else(|| refuse(format!("{name} is not UTF-8")))?;
        let value = value.trim();
        // The value is not shown, since it may be a secret.
        if ['"', '\'']
            .into_iter()
            .any(|quote| value.len() > 1 && value.starts_with(quote) && value.ends_with(quote))
        {
            return Err(refuse(format!(
                "{name} has quotes around its value, as an --env-file leaves them: remove them"
            )));
        }
        Ok(Some(value).filter(|value| !value.is_empty()))
    }

    /// `expected` completes "must be ...". Not for secrets: a bad value is quoted.
    pub fn get<T>(&self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let parse = |value| parse(value).ok_or_else(|| refuse(format!("{name} must be {expected}, not {value:?}")));
        self.text(name)?.map(parse).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.get(name, "true or false", parse_flag)?.unwrap_or(false))
    }

    pub fn count<T: FromStr + PartialOrd + Display>(&self, name: &str, least: T, default: T) -> Result<T> {
        let expected = format!("a number, {least} or more");
        Ok(self
            .get(name, &expected, |value| {
                value.parse().ok().filter(|count| *count >= least)
            })?
            .unwrap_or(default))
    }

    pub fn size(&self, name: &str, default: u64) -> Result<Size> {
        // Only a setting that says "bytes" in its name is likely to mean so few of them.
        let bare = self
            .text(name)?
            .filter(|value| value.parse::<f64>().is_ok_and(|bytes| bytes < f64::from(1 << 20)));
        if let Some(number) = bare.filter(|number| *number != "0" && !name.ends_with("_BYTES")) {
            return Err(refuse(format!(
                "{name}={number} would be {number} bytes: add a unit, as in {number}m or {number}g"
            )));
        }
        Ok(self
            .get(name, "a size such as 512m or 2g", |value| value.parse().ok())?
            .unwrap_or(Size(default)))
    }

    pub fn duration(&self, name: &str, default_seconds: u64) -> Result<Duration> {
        let sensible = Duration::from_millis(1)..Duration::from_secs(100 * 365 * 86_400);
        let parse = |value: &str| {
            humantime::parse_duration(value)
                .ok()
                .filter(|time| sensible.contains(time))
        };
        Ok(self
            .get(name, "a duration above zero, such as 30s or 1h30m", parse)?
            .unwrap_or(Duration::from_secs(default_seconds)))
    }

    pub fn name(&self, name: &str) -> Result<Option<String>> {
        self.get(
            name,
            "up to 63 letters, digits, dots, dashes and underscores",
            |value| is_name(value).then(|| value.into()),
        )
    }

    pub fn list(&self, name: &str) -> Result<impl Iterator<Item = &str>> {
        Ok(self
            .text(name)?
            .unwrap_or_default()
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty()))
    }

    /// A list whose items are parsed, with a message of their own.
    pub fn parsed_list<T, E: Display>(&self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>> {
        self.list(name)?
            .map(|item| parse(item).map_err(|error| refuse(format!("{name}: {error}"))))
            .collect()
    }

    /// One of a few words, the first of which is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let expected = format!(
            "one of {}",
            choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ")
        );
        let find = |value: &str| {
            choices
                .iter()
                .find(|(word, _)| word.eq_ignore_ascii_case(value))
                .map(|choice| choice.1)
        };
        Ok(self.get(name, &expected, find)?.unwrap_or(choices[0].1))
    }

    pub fn secrets_with_prefix(&self, prefix: &str) -> Result<Vec<(String, SecretString)>> {
        let mut found = Vec::new();
        for name in self
            .0
            .keys()
            .filter_map(|name| name.to_str())
            .filter(|name| name.starts_with(prefix))
        {
            found.extend(self.text(name)?.map(|value| (name.to_owned(), value.into())));
        }
        Ok(found)
    }

    /// From `name`, or from the file that `name_FILE` names.
    pub fn secret(&self, name: &str) -> Result<Option<SecretString>> {
        match (self.text(name)?, self.text(&format!("{name}_FILE"))?) {
            (Some(_), Some(_)) => Err(refuse(format!("set {name} or {name}_FILE, not both"))),
            (value, None) => Ok(value.map(Into::into)),
            (None, Some(file)) => {
                let text =
                    std::fs::read_to_string(file).map_err(|error| refuse(format!("{name}_FILE: {file}: {error}")))?;
                Ok(Some(text.trim_start_matches('\u{feff}').trim())
                    .filter(|value| !value.is_empty())
                    .map(Into::into))
            }
        }
    }
}

pub fn refuse(message: impl Display) -> crate::Error {
    ErrorKind::Setup.error(message)
}

pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// Whether engines, labels and file systems all take it as a name.
pub fn is_name(text: &str) -> bool {
    Regex::new("^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,62}$").is_ok_and(|pattern| pattern.is_match(text))
}
