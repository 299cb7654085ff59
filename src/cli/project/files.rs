//! Which of a project's files are sent: those that git would track.

use super::remote::Remote;
use crate::{ErrorKind, Result, cli::text::printable, error::Doing};
use futures::{StreamExt, TryStreamExt, stream};
use ignore::WalkBuilder;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};
use tokio_util::io::ReaderStream;

const MAX_FILES: usize = 100_000;
/// Skipped files that are named for each reason. The others are counted.
const MAX_NAMED: usize = 50;
const UPLOADS_AT_ONCE: usize = 8;
/// No one expects these to be sent, so they are not named.
const NEVER_SENT: [&str; 2] = [".git", "node_modules"];
/// With one of these, npm would replace packages of the image that satisfy the project's ranges.
const LOCKFILES: [&str; 3] = ["package-lock.json", "npm-shrinkwrap.json", "yarn.lock"];

/// What tells that a file has been edited or replaced.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    size: u64,
    inode: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

#[derive(Default)]
pub struct ProjectFiles {
    folder: PathBuf,
    /// By the path from the project's folder.
    sent: BTreeMap<String, Version>,
    /// Reasons, by that path.
    skipped: BTreeMap<PathBuf, &'static str>,
}

impl ProjectFiles {
    /// `folder` must be canonical. `included` are paths from it that are sent in any case.
    pub fn find(folder: &Path, included: &[PathBuf]) -> Result<Self> {
        let mut files = Self {
            folder: folder.into(),
            ..Self::default()
        };
        let is_in_repository = folder.ancestors().any(|folder| folder.join(".git").exists());
        // A downloaded project is no repository yet. Its own .gitignore counts, and those above it don't.
        files.walk(
            WalkBuilder::new(folder)
                .hidden(false)
                .ignore(false)
                .require_git(is_in_repository)
                .parents(is_in_repository),
        )?;
        files.skip_links_to_unsent_files();
        for name in LOCKFILES {
            if files.sent.remove(name).is_some() {
                files
                    .skipped
                    .insert(name.into(), "the ranges in package.json choose the versions");
            }
        }
        for path in included {
            files.skipped.retain(|skipped, _| !skipped.starts_with(path));
            files.walk(WalkBuilder::new(folder.join(path)).standard_filters(false))?;
        }
        if !files.sent.contains_key("package.json") {
            let reason = files
                .skipped
                .get(Path::new("package.json"))
                .unwrap_or(&"in a folder that git ignores");
            return Err(ErrorKind::Invalid.error(format!("package.json is {reason}: --include package.json sends it")));
        }
        Ok(files)
    }

    /// A link could otherwise send `.env` or `.git/config` under another name.
    fn skip_links_to_unsent_files(&mut self) {
        let is_sent = |name: &String| {
            let target = self.folder.join(name).canonicalize().unwrap_or_default();
            self.relative(&target)
                .to_str()
                .is_some_and(|target| self.sent.contains_key(target))
        };
        for name in self
            .sent
            .keys()
            .filter(|name| !is_sent(name))
            .cloned()
            .collect::<Vec<_>>()
        {
            self.sent.remove(&name);
            self.skipped.insert(name.into(), "a link to a file that is not sent");
        }
    }

    /// The text of npm's lockfile, if the user has included it.
    pub fn lockfile(&self) -> Option<String> {
        fs::read_to_string(
            self.folder
                .join(LOCKFILES.iter().find(|name| self.sent.contains_key(**name))?),
        )
        .ok()
    }

    fn walk(&mut self, walk: &mut WalkBuilder) -> Result<()> {
        let project = self.folder.clone();
        let is_wanted = move |entry: &ignore::DirEntry| {
            !is_never_sent(entry.path()) && (!entry.path_is_symlink() || leads_into(&project, entry.path()))
        };
        let mut visited = BTreeSet::new();
        let mut present = Vec::new();
        // An entry that the walk can't visit, such as a link to nothing, is named below.
        for entry in walk.follow_links(true).filter_entry(is_wanted).build().flatten() {
            let path = entry.into_path();
            let metadata = path.metadata().doing(format_args!("read {}", path.display()))?;
            if metadata.is_dir() {
                let names = fs::read_dir(&path).and_then(|names| names.collect::<io::Result<Vec<_>>>());
                present.extend(
                    names
                        .doing(format_args!("read {}", path.display()))?
                        .iter()
                        .map(fs::DirEntry::path),
                );
            } else if let Some(name) = self.relative(&path).to_str().filter(|_| metadata.is_file()) {
                let version = Version {
                    size: metadata.len(),
                    inode: metadata.ino(),
                    changed_seconds: metadata.ctime(),
                    changed_nanoseconds: metadata.ctime_nsec(),
                };
                self.sent.insert(name.into(), version);
            } else {
                self.skipped
                    .insert(self.relative(&path).into(), "not a plain file with a name in UTF-8");
            }
            visited.insert(path);
            if visited.len() > MAX_FILES {
                let advice = "list what the video does not need in .gitignore";
                return Err(ErrorKind::TooLarge.error(format!("the project has over {MAX_FILES} files: {advice}")));
            }
        }
        for path in present
            .iter()
            .filter(|path| !visited.contains(*path) && !is_never_sent(path))
        {
            self.skipped
                .insert(self.relative(path).into(), self.why_not_visited(path));
        }
        Ok(())
    }

    fn why_not_visited(&self, path: &Path) -> &'static str {
        match path.canonicalize() {
            Err(_) => "a link to nothing",
            Ok(target) if path.is_symlink() && !target.starts_with(&self.folder) => "a link out of the project",
            Ok(target) if path.is_symlink() && path.starts_with(&target) => "a link to a folder above it",
            Ok(_) => "ignored by git",
        }
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.folder).unwrap_or(path)
    }

    /// One line for each reason.
    fn describe_skipped(&self) -> Vec<String> {
        let mut by_reason = BTreeMap::<&str, Vec<String>>::new();
        for (path, reason) in &self.skipped {
            let slash = if self.folder.join(path).is_dir() { "/" } else { "" };
            by_reason
                .entry(reason)
                .or_default()
                .push(format!("{}{slash}", path.display()));
        }
        let describe = |(reason, mut names): (&str, Vec<String>)| {
            if names.len() > MAX_NAMED {
                let others = names.split_off(MAX_NAMED).len();
                names.push(format!("and {others} more"));
            }
            format!("skipping {} ({reason})", names.join(", "))
        };
        by_reason.into_iter().map(describe).collect()
    }

    /// Replaces the sandbox's project. An archive would be quicker, but the daemon leaves `dist` and
    /// other folders out of one.
    pub async fn send(&self, remote: &Remote<'_>) -> Result<()> {
        remote.announce("uploading");
        for line in self.describe_skipped() {
            remote.say(&line);
        }
        if !self.skipped.is_empty() {
            remote.say("--include PATH sends one of these all the same");
        }
        let empty_archive = tar::Builder::new(Vec::new()).into_inner().doing("make an archive")?;
        remote
            .client
            .import(remote.id, stream::iter([Ok(empty_archive.into())]))
            .await?;

        remote
            .bar
            .set_length(self.sent.values().map(|version| version.size).sum());
        stream::iter(self.sent.keys())
            .map(|name| self.upload(remote, name))
            .buffer_unordered(UPLOADS_AT_ONCE)
            .try_collect()
            .await
    }

    /// Brings the sandbox from these files to those that were found later. What fails is tried again by the next call.
    pub async fn send_edits(&mut self, remote: &Remote<'_>, later: &Self) -> Result<()> {
        let removed: Vec<String> = self
            .sent
            .keys()
            .filter(|name| !later.sent.contains_key(*name))
            .cloned()
            .collect();
        for name in removed {
            remote.client.remove(remote.id, &name).await?;
            self.sent.remove(&name);
        }
        let mut result = Ok(());
        for (name, version) in &later.sent {
            if self.sent.get(name) == Some(version) {
                continue;
            }
            if !self.sent.contains_key(name) {
                // A folder may have had this name.
                remote.client.remove(remote.id, name).await?;
            }
            match self.upload(remote, name).await {
                Ok(()) => drop(self.sent.insert(name.clone(), *version)),
                // One file that can't be sent must not hold the others back.
                Err(error) => result = Err(error),
            }
        }
        result
    }

    async fn upload(&self, remote: &Remote<'_>, name: &str) -> Result<()> {
        let file = tokio::fs::File::open(self.folder.join(name))
            .await
            .doing(format_args!("read {name}"))?;
        let bar = remote.bar.clone();
        let content = ReaderStream::with_capacity(file, 256 << 10).inspect_ok(move |chunk| bar.inc(chunk.len() as u64));
        remote
            .client
            .upload(remote.id, name, content)
            .await
            .map_err(|error| error.context(printable(name)))
    }
}

fn is_never_sent(path: &Path) -> bool {
    NEVER_SENT.iter().any(|name| path.ends_with(name))
}

/// Someone else's project could otherwise send this machine's private files into a video.
fn leads_into(project: &Path, link: &Path) -> bool {
    link.canonicalize().is_ok_and(|target| target.starts_with(project))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn what_git_would_track_is_sent_and_the_rest_is_named() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        let project = top.join("project");
        let files = "package.json package-lock.json .env dist/a.js out/a.mp4 src/a.tsx src/b.log src/keep.log \
                     node_modules/a/a.js ../media/clip.mp4";
        for file in files.split(' ').map(|file| project.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        fs::write(
            project.join(".gitignore"),
            "\u{feff}.env\r\nout\r\n*.log\r\n!keep.log\r\n",
        )
        .unwrap();
        fs::write(top.join(".gitignore"), "dist\n").unwrap();
        for (link, target) in [
            ("inside", "dist"),
            ("outside", "../media"),
            ("broken", "none"),
            ("src/up", ".."),
        ] {
            symlink(target, project.join(link)).unwrap();
        }
        let sent = |files: &ProjectFiles| files.sent.keys().cloned().collect::<Vec<_>>().join(" ");

        let found = ProjectFiles::find(&project, &[]).unwrap();
        assert_eq!(
            sent(&found),
            ".gitignore dist/a.js inside/a.js package.json src/a.tsx src/keep.log"
        );
        assert_eq!(
            found.describe_skipped(),
            [
                "skipping outside/ (a link out of the project)",
                "skipping src/up/ (a link to a folder above it)",
                "skipping broken (a link to nothing)",
                "skipping .env, out/, src/b.log (ignored by git)",
                "skipping package-lock.json (the ranges in package.json choose the versions)",
            ]
        );

        // Inside a repository, the .gitignore above the project counts too.
        fs::create_dir(top.join(".git")).unwrap();
        let found = ProjectFiles::find(&project, &[".env", "outside", "package-lock.json"].map(PathBuf::from)).unwrap();
        assert_eq!(
            sent(&found),
            ".env .gitignore outside/clip.mp4 package-lock.json package.json src/a.tsx src/keep.log"
        );
        assert_eq!(
            found.describe_skipped()[0],
            "skipping inside/a.js (a link to a file that is not sent)"
        );
        assert_eq!(
            found.describe_skipped()[3..],
            ["skipping dist/, out/, src/b.log (ignored by git)"]
        );

        fs::remove_file(project.join("package.json"))
            .and_then(|()| symlink("../media/clip.mp4", project.join("package.json")))
            .unwrap();
        let refusal = ProjectFiles::find(&project, &[]).err().unwrap().to_string();
        assert!(
            refusal.starts_with("package.json is a link out of the project"),
            "{refusal}"
        );
    }
}
