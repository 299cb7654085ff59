use crate::error::{ErrorKind, Result};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use std::{path::Path, sync::Arc};

const MAX_PATTERNS: usize = 100;
const MAX_PATTERN_BYTES: usize = 256;

/// What a caller wants left out of a listing or an archive, written as in `.gitignore`.
#[derive(Clone, Default)]
pub struct Exclusions(Option<Arc<Gitignore>>);

impl Exclusions {
    /// Each text may hold several patterns, with commas between them.
    pub fn parse<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| ErrorKind::Invalid.error(format!("invalid exclude: {why}"));
        let patterns = texts.into_iter().flat_map(|text| text.split(',')).map(str::trim);
        let patterns: Vec<&str> = patterns.filter(|pattern| !pattern.is_empty()).collect();
        if patterns.is_empty() {
            return Ok(Self::default());
        }
        if patterns.len() > MAX_PATTERNS || patterns.iter().any(|pattern| pattern.len() > MAX_PATTERN_BYTES) {
            return Err(invalid(&"use up to 100 patterns of up to 256 bytes"));
        }
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            // To git, a pattern that starts with `./` matches nothing.
            let anchored = pattern.strip_prefix("./").map(|rest| format!("/{rest}"));
            let added = builder.add_line(None, anchored.as_deref().unwrap_or(pattern));
            added.map_err(|error| invalid(&error))?;
        }
        Ok(Self(Some(Arc::new(builder.build().map_err(|error| invalid(&error))?))))
    }

    /// `path` is relative to the folder that is listed or packed.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let covers = |patterns: &Arc<Gitignore>| patterns.matched_path_or_any_parents(path, is_folder).is_ignore();
        path.is_relative() && self.0.as_ref().is_some_and(covers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_git() {
        let exclusions = Exclusions::parse([".venv, .git/", "*.pyc", "./build"]).unwrap();
        for (path, is_covered) in [
            (".venv/bin/python", true),
            ("a/.git/HEAD", true),
            ("a/b.pyc", true),
            ("build/a", true),
            ("a/build/b", false),
            (".gitignore", false),
        ] {
            assert_eq!(exclusions.covers(path.as_ref(), false), is_covered, "{path}");
        }
        assert!(Exclusions::parse(["a,".repeat(101).as_str()]).is_err());
    }
}
