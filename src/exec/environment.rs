//! A run's variables. They may hold secrets, so they are kept in memory alone, and an adopted run starts without them.

use crate::task::lock;
use secrecy::{ExposeSecret, SecretString};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

const MAX_NAMED_CHARACTERS: usize = 1000;

pub struct RunEnvironment {
    variables: Mutex<BTreeMap<String, SecretString>>,
    /// The names of the variables and secrets that the run's create gave, and that have no value at present.
    missing: Mutex<BTreeSet<String>>,
}

impl RunEnvironment {
    pub fn new(variables: BTreeMap<String, SecretString>, missing: BTreeSet<String>) -> Self {
        Self {
            variables: Mutex::new(variables),
            missing: Mutex::new(missing),
        }
    }

    /// Each is `NAME=value`.
    pub(super) fn assignments(&self) -> Vec<String> {
        let assign = |(name, value): (&String, &SecretString)| format!("{name}={}", value.expose_secret());
        lock(&self.variables).iter().map(assign).collect()
    }

    pub fn get(&self, name: &str) -> Option<SecretString> {
        lock(&self.variables).get(name).cloned()
    }

    pub fn is_missing(&self, name: &str) -> bool {
        lock(&self.missing).contains(name)
    }

    pub fn set(&self, name: &str, value: &SecretString) {
        lock(&self.variables).insert(name.into(), value.clone());
        self.note_supplied(name);
    }

    pub fn note_supplied(&self, name: &str) {
        lock(&self.missing).remove(name);
    }

    pub(super) fn warning(&self) -> Option<String> {
        let missing = lock(&self.missing);
        let names = missing.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        (!missing.is_empty()).then(|| {
            format!(
                "since the daemon's restart the run has no value for {names:.MAX_NAMED_CHARACTERS$}: repeat its create"
            )
        })
    }
}
