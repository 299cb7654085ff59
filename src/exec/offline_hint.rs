//! Explains why an install has failed in a sandbox that has no network.

const PACKAGE_MANAGERS: [&str; 7] = ["npm", "pnpm", "yarn", "bun", "pip", "pip3", "uv"];
const FETCHING_VERBS: [&str; 6] = ["install", "i", "ci", "add", "download", "sync"];
const HINT: &str = "this sandbox has no network. If the command needs a package index, name one in SANDBOX_EGRESS_ALLOW \
    and in the run's egress, or in SANDBOX_NPM_REGISTRY, or put the packages into the image";

/// There is one if the command installs packages. An argument may be a whole shell script.
pub(super) fn offline_hint(argv: &[String]) -> Option<&'static str> {
    let is_separator = |letter: char| letter.is_whitespace() || ";&|(".contains(letter);
    let words = argv.iter().flat_map(|argument| argument.split(is_separator));
    if words.clone().any(|word| matches!(word, "--offline" | "--no-index")) {
        return None;
    }
    let mut previous = "";
    for word in words.filter(|word| !word.is_empty() && !word.starts_with('-')) {
        if FETCHING_VERBS.contains(&word) && PACKAGE_MANAGERS.contains(&previous) {
            return Some(HINT);
        }
        previous = word.rsplit('/').next().unwrap_or(word);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_install_gets_the_hint() {
        let has_hint =
            |argv: &[&str]| offline_hint(&argv.iter().map(|word| word.to_string()).collect::<Vec<_>>()).is_some();
        assert!(has_hint(&["npm", "--silent", "i", "left-pad"]));
        assert!(has_hint(&["sh", "-c", "cd a&&/opt/venv/bin/pip install x"]));
        assert!(has_hint(&["python", "-m", "pip", "download", "x"]));
        assert!(!has_hint(&["pip", "install", "--no-index", "."]));
        assert!(!has_hint(&["npm", "run", "install"]));
        assert!(!has_hint(&["install", "-m", "755", "pip", "bin"]));
    }
}
