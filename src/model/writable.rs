use crate::error::{ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::path::{Component, Path, PathBuf};

/// The label in which an image names its folders, with commas between them or as a JSON list.
pub const WRITABLE_LABEL: &str = "sandbox-executor.writable";
const MAX_FOLDERS: usize = 16;
/// With its slashes escaped, a path must fit into one file name.
const MAX_PATH_BYTES: usize = 128;
/// The engine or the daemon mounts something at or below each of these.
const MOUNTED: [&str; 8] = [
    "/.sandbox",
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/tmp",
    "/var/tmp",
    "/workspace",
];
/// Folders below these may be writable, but they themselves hold files that the lockdown relies on.
const ONLY_IN_PART: [&str; 2] = ["/", "/etc"];

/// The folders of its image that a run may change. They are sorted, and none lies within another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WritableFolders(Vec<String>);

impl WritableFolders {
    pub fn parse(texts: &[impl AsRef<str>]) -> Result<Self> {
        let invalid = |why: String| ErrorKind::Invalid.error(format!("invalid writable: {why}"));
        if texts.len() > MAX_FOLDERS {
            return Err(invalid(format!("name up to {MAX_FOLDERS} folders")));
        }
        let parsed = texts
            .iter()
            .map(|text| parse_folder(text.as_ref().trim()).map_err(invalid));
        let mut all: Vec<PathBuf> = parsed.collect::<Result<_>>()?;
        all.sort();
        all.dedup_by(|later, earlier| later.starts_with(earlier));
        Ok(Self(all.iter().map(|path| path.display().to_string()).collect()))
    }

    pub fn from_label(label: &str) -> Result<Self> {
        let split = || {
            label
                .split(',')
                .filter(|text| !text.trim().is_empty())
                .map(str::to_owned)
        };
        let texts: Vec<String> = serde_json::from_str(label).unwrap_or_else(|_| split().collect());
        Self::parse(&texts).map_err(|error| error.context(format_args!("the image's label {WRITABLE_LABEL}")))
    }

    pub fn paths(&self) -> &[String] {
        &self.0
    }
}

fn parse_folder(text: &str) -> Result<PathBuf, String> {
    // Engines separate the parts of a mount with colons and commas.
    let is_usable = |letter: char| !letter.is_control() && !":,%\\\"".contains(letter);
    let path: PathBuf = Path::new(text).components().collect();
    let goes_up = path.components().any(|part| part == Component::ParentDir);
    if !path.is_absolute() || goes_up || text.len() > MAX_PATH_BYTES || !text.chars().all(is_usable) {
        let shown = format!("{text:.200}");
        return Err(format!(
            "{shown:?} is not an absolute path of up to 128 bytes, without `..` or any of :,%\\\""
        ));
    }
    if MOUNTED.iter().any(|mounted| path.starts_with(mounted)) {
        return Err(format!(
            "{} is not a folder of the image: the sandbox has its own",
            path.display()
        ));
    }
    if ONLY_IN_PART.iter().any(|whole| path == Path::new(whole)) {
        return Err(format!(
            "{} must stay read-only: name a folder below it",
            path.display()
        ));
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree_and_nested_folders_count_once() {
        let expected = WritableFolders::parse(&["/opt", "/opt-b", "/testbed"]).unwrap();
        assert_eq!(expected.paths().len(), 3);
        for label in [
            " /testbed/, /opt/venv,/opt-b,//opt/.,",
            r#"["/opt", "/testbed", "/opt-b", "/opt"]"#,
        ] {
            assert_eq!(WritableFolders::from_label(label).unwrap(), expected);
        }
    }

    #[test]
    fn a_folder_that_would_undo_the_lockdown_is_refused_by_name() {
        for path in [
            "/",
            "/etc",
            "/proc/1",
            "/.sandbox",
            "/workspace/a",
            "/a/../proc",
            "testbed",
            "/a:rw",
            "/a,b",
        ] {
            let error = WritableFolders::parse(&[path]).unwrap_err().to_string();
            assert!(error.contains(path), "{error}");
        }
    }
}
