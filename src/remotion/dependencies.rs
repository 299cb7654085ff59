//! How a project's packages differ from the template's.

use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    dependencies: Option<BTreeMap<String, String>>,
    dev_dependencies: Option<BTreeMap<String, String>>,
}

/// `name@spec`, sorted, of what the project's `package.json` asks for and the template's does not.
/// `None` if either can't be read.
pub fn extra_dependencies(project: &str, template: &str) -> Option<Vec<String>> {
    Some(specs(project)?.difference(&specs(template)?).cloned().collect())
}

/// The version or range of each package in a `package.json`, by name.
pub fn declared_dependencies(text: &str) -> serde_json::Result<BTreeMap<String, String>> {
    let manifest = parse(text)?;
    Ok(manifest
        .dev_dependencies
        .into_iter()
        .chain(manifest.dependencies)
        .flatten()
        .collect())
}

/// The same, without the development tools that never change a video.
pub fn needed_dependencies(text: &str) -> serde_json::Result<BTreeMap<String, String>> {
    const TOOLS: [&str; 7] = [
        "@types/",
        "typescript",
        "@typescript-eslint/",
        "eslint",
        "@eslint/",
        "@remotion/eslint-",
        "prettier",
    ];
    let manifest = parse(text)?;
    let mut needed = manifest.dev_dependencies.unwrap_or_default();
    needed.retain(|name, _| !TOOLS.iter().any(|start| name.starts_with(start)));
    needed.extend(manifest.dependencies.unwrap_or_default());
    Ok(needed)
}

fn parse(text: &str) -> serde_json::Result<Manifest> {
    // npm, too, reads past a byte order mark.
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
}

fn specs(text: &str) -> Option<BTreeSet<String>> {
    let manifest = parse(text).ok()?;
    let all = manifest
        .dependencies
        .into_iter()
        .chain(manifest.dev_dependencies)
        .flatten();
    Some(all.map(|(name, spec)| format!("{name}@{spec}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_packages_and_other_specs_are_extra_but_moved_ones_are_not() {
        let template = r#"{"dependencies":{"a":"1","b":"1"},"devDependencies":{"c":"1"}}"#;
        let project = "\u{feff}{\"dependencies\":{\"z\":\"^2\",\"c\":\"1\"},\r\n\"devDependencies\":{\"a\":\"2\"}}";
        assert_eq!(extra_dependencies(project, template).unwrap(), ["a@2", "z@^2"]);
        assert_eq!(
            extra_dependencies(r#"{"dependencies":null}"#, template).unwrap(),
            [""; 0]
        );
        assert_eq!(extra_dependencies("{", template), None);
        assert_eq!(extra_dependencies(project, ""), None);
    }
}
