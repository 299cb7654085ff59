//! The only places on the user's machine from which a model can read.

use super::output_folder::expand_home;
use crate::{
    error::{Doing, Error, ErrorKind, Result},
    model::WorkspacePath,
    workspace::{Modules, Workspace},
};
use rustix::process::{getegid, geteuid};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

/// Paths that begin so are likely to be the user's own.
const USERS_FOLDERS: [&str; 7] = ["/Users/", "/home/", "/root/", "/mnt/", "/media/", "/Volumes/", "~/"];

pub struct InputFolders(Vec<InputFolder>);

#[derive(Clone)]
pub struct InputFolder {
    /// As the user has named it.
    pub path: PathBuf,
    /// The same without links, which is how a host may show it to the model.
    real_path: PathBuf,
    /// The kernel keeps every path within it, whatever links it has.
    pub files: Arc<Workspace>,
}

/// A file or folder that a model has named.
pub struct Input {
    pub folder: InputFolder,
    pub path: WorkspacePath,
}

impl InputFolders {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| {
            let about = format!("use {} as --input-folder", path.display());
            let path = std::path::absolute(expand_home(path)).doing(&about)?;
            let real_path = path.canonicalize().doing(&about)?;
            let files = Workspace::open(&real_path, (geteuid().as_raw(), getegid().as_raw()), Modules::Plain);
            Ok(InputFolder {
                files: Arc::new(files.map_err(|error| error.context(format_args!("can't {about}")))?),
                path,
                real_path,
            })
        };
        paths.iter().map(open).collect::<Result<_>>().map(Self)
    }

    pub fn all(&self) -> Result<&[InputFolder]> {
        if self.0.is_empty() {
            let advice = "none of the user's files can be read: they must add `--input-folder FOLDER` to this server's arguments";
            return Err(ErrorKind::Setup.error(advice));
        }
        Ok(&self.0)
    }

    /// A relative path may be in any of the folders, but only in one.
    pub fn find(&self, source: &str) -> Result<Input> {
        let source = expand_home(Path::new(source));
        let mut found: Vec<Input> = self.all()?.iter().filter_map(|folder| folder.find(&source)).collect();
        // An absolute path is the same file in each folder that has it.
        if found.len() > 1 && source.is_relative() {
            return Err(ErrorKind::Invalid.error("several input folders have this path: give all of it"));
        }
        found.pop().ok_or_else(|| {
            let folders: Vec<String> = self.0.iter().map(|folder| folder.path.display().to_string()).collect();
            let message = format!(
                "{} is not in an input folder, which are: {}",
                source.display(),
                folders.join(", ")
            );
            ErrorKind::NotFound.error(message)
        })
    }

    /// Adds a hint to the failure of a sandbox's path, if the model has probably meant one of the user's.
    pub fn explain_missing(&self, path: &str, error: Error) -> Error {
        let has_drive_letter = path.get(1..3).is_some_and(|text| text == ":\\" || text == ":/");
        let is_users = has_drive_letter || USERS_FOLDERS.iter().any(|start| path.starts_with(start));
        let is_missing = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Forbidden);
        let is_on_users_machine = is_users || self.find(path).is_ok();
        if !is_missing || !is_on_users_machine {
            return error;
        }
        let hint =
            "this tool sees only the sandbox. For files on the user's machine, use list_input_files and import_file";
        error.with_hint(hint.into())
    }
}

impl InputFolder {
    fn find(&self, source: &Path) -> Option<Input> {
        let below = source.strip_prefix(&self.path).or(source.strip_prefix(&self.real_path));
        let relative = Some(below.unwrap_or(source)).filter(|path| path.is_relative())?;
        let path: WorkspacePath = format!("./{}", relative.display()).parse().ok()?;
        self.files.describe(&path).ok()?;
        Some(Input {
            folder: self.clone(),
            path,
        })
    }
}
