use crate::error::Error;
use std::{fmt, path::Path, str::FromStr};

const MAX_PATH: usize = 4095;
const MAX_NAME: usize = 255;

/// A path below the workspace's root, with no `.`, `..` or empty part. Where its links lead is for
/// the kernel to check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkspacePath(String);

impl WorkspacePath {
    /// Empty for the root.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for WorkspacePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.replace('\\', "/");
        let mut names = text.split('/').filter(|name| !matches!(*name, "" | ".")).peekable();
        names.next_if(|first| *first == "workspace" && text.starts_with('/'));
        let mut kept = Vec::new();
        for name in names {
            match name {
                ".." => drop(kept.pop().ok_or_else(Error::invalid_path)?),
                _ if name.len() > MAX_NAME || name.contains('\0') => return Err(Error::invalid_path()),
                _ => kept.push(name),
            }
        }
        Some(kept.join("/"))
            .filter(|path| path.len() <= MAX_PATH)
            .map(Self)
            .ok_or_else(Error::invalid_path)
    }
}

impl AsRef<Path> for WorkspacePath {
    fn as_ref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl fmt::Display for WorkspacePath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<String> {
        text.parse::<WorkspacePath>().ok().map(|path| path.0)
    }

    #[test]
    fn spellings_of_one_path_agree() {
        for text in [
            "src/a.ts",
            "/src/a.ts",
            "/workspace/src/a.ts",
            r"src\a.ts",
            "./src//a.ts",
            "src/b/../a.ts/",
        ] {
            assert_eq!(parse(text).as_deref(), Some("src/a.ts"), "{text}");
        }
        for text in ["", "/", ".", "/workspace", r"\workspace\", "a/.."] {
            assert_eq!(parse(text).as_deref(), Some(""), "{text}");
        }
        assert_eq!(parse("workspace/a").as_deref(), Some("workspace/a"));
        assert_eq!(parse("/workspaces/..a").as_deref(), Some("workspaces/..a"));
    }

    #[test]
    fn leaving_and_impossible_paths_are_refused() {
        for text in [
            "..",
            "/../a",
            "/workspace/../a",
            r"a\..\..\b",
            "a\0",
            &"n".repeat(256),
            &"a/".repeat(2049),
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn accepted_paths_are_clean_and_stable() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = ["/", "/", "\\", ".", "..", "a", "é", "workspace", " "];
        let texts = (0..20_000).map(|_| {
            (0..random.usize(..9))
                .map(|_| parts[random.usize(..9)])
                .collect::<String>()
        });
        let accepted: Vec<String> = texts
            .filter_map(|text| parse(&text))
            .filter(|path| !path.is_empty())
            .collect();
        assert!(accepted.len() > 10_000);
        for path in accepted {
            assert!(path.split('/').all(|name| !matches!(name, "" | "." | "..")), "{path}");
            assert_eq!(parse(&path), Some(path));
        }
    }
}
