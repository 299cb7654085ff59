use super::WorkspacePath;
use crate::error::Error;
use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

const MAX_PATH: usize = 4095;
/// A command's folder, at which a relative path starts.
const WORKSPACE: &str = "/workspace";

/// What the paths of a file operation mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Every path is below the workspace, even an absolute one.
    #[default]
    Workspace,
    /// A path means what it means to a command.
    Container,
}

/// An absolute path inside a container. It must never be resolved on the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerPath(String);

impl ContainerPath {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ContainerPath {
    type Err = Error;

    /// A `..` stays, because what it means depends on the links before it.
    fn from_str(text: &str) -> Result<Self, Error> {
        let path: PathBuf = Path::new(WORKSPACE).join(text).components().collect();
        if path.as_os_str().len() > MAX_PATH || text.contains('\0') {
            return Err(Error::invalid_path());
        }
        Ok(Self(path.to_string_lossy().into_owned()))
    }
}

impl From<&WorkspacePath> for ContainerPath {
    fn from(path: &WorkspacePath) -> Self {
        Self(format!("{WORKSPACE}/{path}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_means_what_it_means_to_a_command() {
        for (text, expected) in [
            ("/tmp//a/./b/", "/tmp/a/b"),
            ("", "/workspace"),
            ("src/a", "/workspace/src/a"),
            ("../tmp", "/workspace/../tmp"),
            (r"a\b", r"/workspace/a\b"),
        ] {
            assert_eq!(text.parse::<ContainerPath>().unwrap().as_str(), expected);
        }
        assert!("a\0".parse::<ContainerPath>().is_err());
        assert!("a/".repeat(2048).parse::<ContainerPath>().is_err());
    }
}
