use super::WorkspacePath;
use crate::error::{Error, ErrorKind};
use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

const MAX_PATH: usize = 4095;
const WORKSPACE: &str = "/workspace";
const HOME: &str = "/workspace/.sandbox-home";

/// What the paths of a file operation mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Scope {
    /// Every path is below the workspace, even an absolute one.
    #[default]
    Workspace,
    /// A path means what it means to a command.
    Container,
}

/// An absolute path inside a container. It must never be resolved on the host.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ContainerPath(String);

impl ContainerPath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads a path as a shell would in this folder. A `..` stays, because what it means depends on the links before it.
    pub fn join(&self, text: &str) -> Result<Self, Error> {
        let path = match Path::new(text).strip_prefix("~") {
            Ok(below_home) => Path::new(HOME).join(below_home),
            Err(_) => Path::new(&self.0).join(text),
        };
        let path: PathBuf = path.components().collect();
        if path.as_os_str().len() > MAX_PATH || text.contains('\0') {
            return Err(Error::invalid_path());
        }
        Ok(Self(path.to_string_lossy().into_owned()))
    }
}

impl Default for ContainerPath {
    fn default() -> Self {
        Self(WORKSPACE.into())
    }
}

impl FromStr for ContainerPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::default().join(text)
    }
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_lowercase().as_str() {
            "" | "workspace" => Ok(Self::Workspace),
            "container" => Ok(Self::Container),
            _ => Err(ErrorKind::Invalid.error("invalid scope: use workspace or container")),
        }
    }
}

impl From<&WorkspacePath> for ContainerPath {
    fn from(path: &WorkspacePath) -> Self {
        Self(format!("{WORKSPACE}/{path}").trim_end_matches('/').into())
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
            ("~/.gitconfig", "/workspace/.sandbox-home/.gitconfig"),
            ("~a", "/workspace/~a"),
            ("../tmp", "/workspace/../tmp"),
            (r"a\b", r"/workspace/a\b"),
        ] {
            assert_eq!(text.parse::<ContainerPath>().unwrap().as_str(), expected);
        }
        assert!("a\0".parse::<ContainerPath>().is_err());
        assert!("a/".repeat(2048).parse::<ContainerPath>().is_err());
    }
}
