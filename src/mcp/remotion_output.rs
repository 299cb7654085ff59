//! Runs Remotion for a tool, and takes from its output what a model can use.

use super::{
    commands::{Ran, run_to_end},
    jobs::Reporter,
    run::RunSandbox,
};
use crate::{
    error::{ErrorKind, Result},
    model::Command,
};
use percent_encoding::percent_decode_str;
use regex_lite::Regex;
use rmcp::model::JsonObject;
use std::{collections::BTreeSet, sync::LazyLock};

const MAX_MISSING_FILES: usize = 20;

/// The lines about progress, and those of a stack that are within packages.
static NOISE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let progress = r"^(Bundling \d|Bundled code|Rendered \d|Encoded \d|Getting composition|Copying public dir|.{0,3}Cached bundle)";
    Regex::new(&format!(r"{progress}|^\s*at .*(node_modules/|node:internal)")).ok()
});
/// The browser names a file by its address on the bundle's server. For a video, that is encoded within another address.
static STATIC_FILE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"localhost(?::\d+/public/|%3A\d+%2Fpublic%2F)([^\s"\]&]*[^\s"\]&:.,')])"#).ok());

pub fn command(action: &str, composition: &str, path: &str, props: Option<&JsonObject>) -> Result<Command> {
    let composition = composition.trim();
    if composition.is_empty() || composition.starts_with('-') {
        return Err(ErrorKind::Invalid.error("composition must be the id of one, such as Main"));
    }
    let mut command = Command::new("npx", ["remotion", action, composition, path]);
    if let Some(props) = props {
        let props = serde_json::Value::Object(props.clone());
        command.argv.push(format!("--props={props}"));
    }
    Ok(command)
}

/// The output has no noise.
pub async fn run(sandbox: &RunSandbox, command: &Command, reporter: &Reporter) -> Result<Ran> {
    let ran = run_to_end(sandbox, command, reporter).await?;
    Ok(Ran {
        output: without_noise(&ran.output),
        ..ran
    })
}

fn without_noise(output: &str) -> String {
    let is_noise = |line: &str| line.trim().is_empty() || NOISE.iter().any(|noise| noise.is_match(line));
    output
        .lines()
        .filter(|line| !is_noise(line))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Names the files in `public/` that the output mentions and that are not there. A render does not always fail for one.
pub async fn missing_files_note(sandbox: &RunSandbox, output: &str) -> Option<String> {
    let mut missing = Vec::new();
    for name in static_files_in(output).into_iter().take(MAX_MISSING_FILES) {
        let path = format!("public/{name}");
        let found = sandbox.client.stat(sandbox.id, &path).await;
        if found.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            missing.push(format!("{path:.200}"));
        }
    }
    (!missing.is_empty()).then(|| format!("staticFile() names what is missing: {}.", missing.join(", ")))
}

fn static_files_in(output: &str) -> BTreeSet<String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mentions = STATIC_FILE.iter().flat_map(|pattern| pattern.captures_iter(output));
    mentions
        .map(|mention| match mention[0].starts_with("localhost:") {
            true => decode(&mention[1]),
            false => decode(&decode(&mention[1])),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_projects_own_stack_lines_are_kept() {
        let output =
            "Bundling 6%\n Error  boom\n\n  at Scene (src/root.tsx:3)\n  at run (node_modules/react-dom/x.js:1)";
        assert_eq!(without_noise(output), " Error  boom\n  at Scene (src/root.tsx:3)");
    }

    #[test]
    fn static_files_are_found_in_both_spellings() {
        let output =
            "[http://localhost:3000/public/my%20logo.png] 404. Could not load http://localhost:3000/public/a.mp3.
            http://localhost:3001/proxy?src=http%3A%2F%2Flocalhost%3A3000%2Fpublic%2Fb%2520c.mp4&time=0";
        assert_eq!(
            Vec::from_iter(static_files_in(output)),
            ["a.mp3", "b c.mp4", "my logo.png"]
        );
    }
}
