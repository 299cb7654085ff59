//! The npm command that adds packages to a project.

use super::dependencies::declared_dependencies;
use crate::{
    error::{ErrorKind, Result},
    model::Command,
};
use nodejs_semver::{Range, Version};
use regex_lite::Regex;
use serde::Deserialize;
use std::{collections::BTreeMap, sync::LazyLock};

const MAX_PACKAGES: usize = 1000;

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(@[a-z0-9][a-z0-9\-_.]*/)?[a-z0-9][a-z0-9\-_.]*(@[a-zA-Z0-9.\-_]+)?$").expect("a valid pattern")
});
static EXACT_VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\d{1,9}\.\d{1,9}\.\d{1,9}(-[a-zA-Z0-9.\-]{1,64})?$").expect("a valid pattern"));

/// What a project's files say about its packages.
#[derive(Default)]
pub struct Project {
    declared: BTreeMap<String, String>,
    /// The version of Remotion that it has once npm has run in it.
    remotion_version: Option<String>,
}

/// Remotion refuses to work with its own packages in another version. So one that is named without
/// a version gets the project's, or the one in which the same request installs `remotion`.
pub fn install_command(packages: &[String], project: &Project) -> Result<Command> {
    if !(1..=MAX_PACKAGES).contains(&packages.len()) {
        return Err(ErrorKind::Invalid.error(format!("packages must hold between 1 and {MAX_PACKAGES} names")));
    }
    if let Some(name) = packages.iter().find(|name| name.len() > 1024 || !NAME.is_match(name)) {
        return Err(ErrorKind::Invalid.error(format!("invalid package name: {name:.200}")));
    }
    let version = packages
        .iter()
        .find_map(|name| name.strip_prefix("remotion@"))
        .or(project.remotion_version.as_deref());
    let mut command = Command::new("npm", ["install", "--save", "--"]).cwd(".");
    for name in packages {
        let is_bare = name.strip_prefix("@remotion/").is_some_and(|rest| !rest.contains('@'));
        // Given the name alone, npm takes the newest version in the range that package.json has.
        let is_settled = project.wants_another_version(name) && version == project.remotion_version.as_deref();
        command.argv.push(match version {
            Some(version) if is_bare && !is_settled => format!("{name}@{version}"),
            _ => name.clone(),
        });
    }
    Ok(command)
}

#[derive(Deserialize)]
struct Package {
    version: Option<String>,
}

#[derive(Deserialize)]
struct Lockfile {
    packages: BTreeMap<String, Package>,
}

/// The version of a package in the text of a `package-lock.json`.
pub fn locked_version(lockfile: &str, name: &str) -> Option<String> {
    serde_json::from_str::<Lockfile>(lockfile)
        .ok()?
        .packages
        .remove(&format!("node_modules/{name}"))?
        .version
}

impl Project {
    /// Whether `package.json` asks for that package in a range that leaves out the project's Remotion.
    fn wants_another_version(&self, name: &str) -> bool {
        let range = self.declared.get(name).and_then(|range| Range::parse(range).ok());
        let version = self
            .remotion_version
            .as_ref()
            .and_then(|version| Version::parse(version).ok());
        range
            .zip(version)
            .is_some_and(|(range, version)| !range.satisfies(&version))
    }

    /// `read` gives the text of one of its files.
    pub fn read(read: impl Fn(&str) -> Option<String>) -> Self {
        let declared = read("package.json")
            .and_then(|text| declared_dependencies(&text).ok())
            .unwrap_or_default();
        let is_exact = |version: &String| EXACT_VERSION.is_match(version);
        let locked = || locked_version(&read("package-lock.json")?, "remotion");
        let installed = || {
            serde_json::from_str::<Package>(&read("node_modules/remotion/package.json")?)
                .ok()?
                .version
        };
        // A restored project may name another version than the image's node_modules has, and npm follows it.
        let named = declared.get("remotion").cloned().filter(is_exact);
        Self {
            remotion_version: named.or_else(locked).or_else(installed).filter(is_exact),
            declared,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn installed(packages: &str, version: Option<&str>) -> String {
        let packages: Vec<String> = packages.split(' ').map(str::to_owned).collect();
        let declared = [
            ("@remotion/a".into(), "^4.0.1".into()),
            ("@remotion/own".into(), "^4.0.5".into()),
        ]
        .into();
        install_command(
            &packages,
            &Project {
                declared,
                remotion_version: version.map(Into::into),
            },
        )
        .unwrap()
        .argv[4..]
            .join(" ")
    }

    #[test]
    fn only_remotions_packages_without_a_version_get_the_projects() {
        assert_eq!(
            installed(
                "@remotion/a @remotion/b@4.0.2 @remotion/own remotion-x @other/c",
                Some("4.0.1")
            ),
            "@remotion/a@4.0.1 @remotion/b@4.0.2 @remotion/own remotion-x @other/c"
        );
        assert_eq!(
            installed("@remotion/own remotion@4.0.9", Some("4.0.1")),
            "@remotion/own@4.0.9 remotion@4.0.9"
        );
        assert_eq!(installed("@remotion/a", None), "@remotion/a");
    }

    #[test]
    fn the_version_is_the_named_one_or_else_the_locked_one_or_else_the_installed_one() {
        let version = |named: &str, lockfile: &str, installed: &str| {
            Project::read(|path| match path {
                "package.json" => Some(format!(r#"{{"dependencies":{{"remotion":"{named}"}}}}"#)),
                "package-lock.json" => Some(lockfile.into()),
                _ => Some(format!(r#"{{"version":"{installed}"}}"#)),
            })
            .remotion_version
        };
        let lockfile = r#"{"packages":{"":{},"node_modules/remotion":{"version":"4.0.2"}}}"#;
        assert_eq!(version("4.0.1", lockfile, "4.0.3").as_deref(), Some("4.0.1"));
        assert_eq!(version("^4.0.0", lockfile, "4.0.3").as_deref(), Some("4.0.2"));
        assert_eq!(version("^4.0.0", "", "4.0.3").as_deref(), Some("4.0.3"));
        assert_eq!(version("^4.0.0", "", "git+https://a.test/x"), None);
    }
}
