//! Gives a sandbox the packages that a project asks for, or says how the image's differ.

use super::{local::Project, remote::Remote};
use crate::{Result, error::ErrorCode, remotion::locked_version};
use futures::TryStreamExt;
use nodejs_semver::{Range, Version};

const MAX_MANIFEST_BYTES: u64 = 4 << 20;

/// A package that the project asks for.
struct Dependency<'a> {
    name: &'a str,
    range: &'a str,
    in_image: Option<Version>,
}

impl Dependency<'_> {
    fn is_satisfied(&self) -> bool {
        self.in_image.as_ref().is_some_and(|version| self.admits(version))
    }

    /// A range that can't be parsed is a URL, a path or a tag, which only npm can resolve.
    fn admits(&self, version: &Version) -> bool {
        ["", "latest"].contains(&self.range) || Range::parse(self.range).is_ok_and(|range| range.satisfies(version))
    }

    fn describe(&self) -> String {
        let in_image = self.in_image.as_ref().map_or("none".into(), Version::to_string);
        format!(
            "  {}: the project asks for {}, and the image has {in_image}",
            self.name, self.range
        )
    }
}

pub async fn provide(remote: &Remote<'_>, project: &Project) -> Result<()> {
    let declared = &project.dependencies;
    let lockfile = project.files.lockfile();
    let mut dependencies = Vec::new();
    for (name, range) in declared {
        dependencies.push(Dependency {
            name,
            range: range.trim(),
            in_image: installed_version(remote, name).await,
        });
    }
    // Whichever package is named, npm installs all that the lockfile lists.
    let locked = |name: &String| Some(format!("{name}@{}", locked_version(lockfile.as_deref()?, name)?));
    let wanted = declared
        .keys()
        .find_map(locked)
        .map_or_else(|| to_install(&dependencies), |one| vec![one]);
    if wanted.is_empty() {
        return Ok(());
    }
    remote.announce("installing");
    let Err(error) = remote.client.install(remote.id, &wanted).await else {
        return Ok(());
    };

    // The render goes on, since a near version usually works and the video may not use a missing package.
    remote.say("warning: going on with the image's packages, which differ from the project's:");
    for dependency in dependencies.iter().filter(|dependency| !dependency.is_satisfied()) {
        remote.say(&dependency.describe());
    }
    if error.has_code(ErrorCode::NoEgress) {
        remote.say(
            "The sandbox can't reach a registry. To have them installed, start the daemon with SANDBOX_NPM_REGISTRY. \
             Or put the image's versions in package.json, or build an image that has the project's.",
        );
    } else {
        remote.say(&format!(
            "They could not be installed: {error}\n{}",
            error.output().unwrap_or_default().trim_end()
        ));
    }
    Ok(())
}

/// Given a name alone, npm takes the range from `package.json`. A range would let it pick a newer
/// `@remotion/*` than the image's Remotion, which refuses that, so those get the image's version.
fn to_install(dependencies: &[Dependency<'_>]) -> Vec<String> {
    let remotion = dependencies
        .iter()
        .find(|dependency| dependency.name == "remotion" && dependency.is_satisfied());
    let kept_version = remotion.and_then(|remotion| remotion.in_image.as_ref());
    let argument = |dependency: &Dependency<'_>| match kept_version {
        Some(version) if dependency.name.starts_with("@remotion/") && dependency.admits(version) => {
            format!("{}@{version}", dependency.name)
        }
        _ => dependency.name.into(),
    };
    dependencies
        .iter()
        .filter(|dependency| !dependency.is_satisfied())
        .map(argument)
        .collect()
}

async fn installed_version(remote: &Remote<'_>, name: &str) -> Option<Version> {
    let (size, content) = remote
        .client
        .download(remote.id, &format!("node_modules/{name}/package.json"))
        .await
        .ok()?;
    if size > MAX_MANIFEST_BYTES {
        return None;
    }
    let bytes = content.try_collect::<Vec<_>>().await.ok()?.concat();
    Version::parse(serde_json::from_slice::<serde_json::Value>(&bytes).ok()?["version"].as_str()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each dependency is its name, its range and the image's version, if there is one.
    fn installs(dependencies: &[(&str, &str, &str)]) -> String {
        let dependency = |&(name, range, version)| Dependency {
            name,
            range,
            in_image: Version::parse(version).ok(),
        };
        to_install(&dependencies.iter().map(dependency).collect::<Vec<_>>()).join(" ")
    }

    #[test]
    fn the_images_package_is_used_exactly_where_it_satisfies_the_range() {
        for range in [
            "^4.0.0",
            "~4.2",
            "4.x",
            "*",
            "",
            "latest",
            ">=3 <5",
            "3 || 4",
            "4.2.1",
            "4.0.0 - 4.9.0",
        ] {
            assert_eq!(installs(&[("a", range, "4.2.1")]), "", "{range}");
        }
        for range in [
            "^3.0.0",
            "^4.3.0",
            "4.2.0",
            "next",
            "file:../a",
            "npm:b@4.2.1",
            "github:a/b#4.2.1",
        ] {
            assert_eq!(installs(&[("a", range, "4.2.1")]), "a", "{range}");
        }
        assert_eq!(installs(&[("a", "*", "")]), "a");
    }

    #[test]
    fn remotions_packages_stay_at_one_version() {
        let remotion = ("remotion", "^4.0.0", "4.0.5");
        assert_eq!(
            installs(&[remotion, ("@remotion/a", "^4.0.0", "")]),
            "@remotion/a@4.0.5"
        );
        assert_eq!(installs(&[remotion, ("@remotion/a", "^4.0.9", "")]), "@remotion/a");
    }
}
