//! A project on this machine.

use super::files::ProjectFiles;
use crate::{Error, ErrorKind, Result, error::Doing, remotion::needed_dependencies};
use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

pub struct Project {
    /// It is canonical.
    pub dir: PathBuf,
    pub files: ProjectFiles,
    pub dependencies: BTreeMap<String, String>,
    /// As an argument for Remotion.
    pub entry: Option<String>,
}

impl Project {
    /// `included` are sent even if git ignores them.
    pub fn read(dir: &Path, entry: Option<&Path>, included: &[PathBuf]) -> Result<Self> {
        let manifest = dir.join("package.json");
        if !manifest.is_file() {
            return Err(invalid(format!(
                "{} is no project: it has no package.json",
                dir.display()
            )));
        }
        let dependencies = needed_dependencies(&read_text(&manifest)?)
            .map_err(|error| invalid(format!("{} is not valid: {error}", manifest.display())))?;
        let dir = dir.canonicalize().doing(format_args!("read {}", dir.display()))?;
        let entry = entry.map(|entry| path_in_project(&dir, entry)).transpose()?;
        let included = included
            .iter()
            .map(|path| path_in_project(&dir, path))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self {
            // The dot keeps a name that starts with a dash from being read as an option.
            entry: entry.map(|entry| format!("./{}", entry.display())),
            files: ProjectFiles::find(&dir, &included)?,
            dependencies,
            dir,
        })
    }
}

/// A relative path is looked for in the project, as Remotion does, and then in the current folder.
pub fn locate(project: &Path, path: &Path) -> PathBuf {
    let in_project = project.join(path);
    if in_project.exists() { in_project } else { path.into() }
}

/// The path from the project's folder. Its last part may be a link that leads elsewhere.
fn path_in_project(project: &Path, path: &Path) -> Result<PathBuf> {
    let located = std::path::absolute(locate(project, path)).doing(format_args!("find {}", path.display()))?;
    located.metadata().doing(format_args!("find {}", path.display()))?;
    let folder = located.parent().and_then(|folder| folder.canonicalize().ok());
    let relative = folder.and_then(|folder| Some(folder.strip_prefix(project).ok()?.join(located.file_name()?)));
    relative.ok_or_else(|| invalid(format!("{} is not inside the project", path.display())))
}

pub fn read_text(file: &Path) -> Result<String> {
    fs::read_to_string(file).doing(format_args!("read {}", file.display()))
}

pub fn invalid(message: impl std::fmt::Display) -> Error {
    ErrorKind::Invalid.error(message)
}
