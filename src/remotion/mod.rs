//! All that is particular to Remotion and npm.

mod dependencies;
mod progress;

pub use dependencies::extra_dependencies;
pub use progress::ProgressReader;

use crate::{
    error::{ErrorKind, Result},
    model::Command,
    runner::wire::{Request, WORKSPACE},
};
use regex_lite::Regex;
use std::sync::LazyLock;

/// Where an image keeps what a new workspace starts with.
pub const TEMPLATE: &str = "/opt/remotion-template";
pub const BROWSER: &str = "/workspace/node_modules/.remotion/headless-shell";
const REMOTION: &str = "/workspace/node_modules/.bin/remotion";
const MAX_PACKAGES: usize = 1000;

pub const ALLOWED: [&str; 8] = [
    "npm run build",
    "npm run render",
    "npm run typecheck",
    "npm run compositions",
    "npm run lint",
    "npx remotion render",
    "npx remotion still",
    "npx remotion compositions",
];

/// Every sandbox's environment.
pub const ENVIRONMENT: [&str; 6] = [
    // Chrome overflows the small /tmp on real footage.
    "TMPDIR=/workspace/tmp",
    "HOME=/tmp",
    "npm_config_cache=/workspace/tmp/.npm",
    "npm_config_update_notifier=false",
    "npm_config_audit=false",
    "npm_config_fund=false",
];

/// Tells a Remotion command where the browser is, and spares it the start-up of `npx`.
pub fn adapt(request: &mut Request) {
    let words: Vec<&str> = request.argv.iter().map(String::as_str).collect();
    let ["npx", "remotion", "render" | "still" | "compositions", options @ ..] = &words[..] else { return };
    // Clients pass --chromium-executable, which Remotion 4 ignores. It would then download a browser.
    let given = option(options, "--browser-executable");
    let browser = given.or(option(options, "--chromium-executable")).unwrap_or(BROWSER).to_owned();
    if given.is_none() {
        request.argv.insert(3, format!("--browser-executable={browser}"));
    }
    request.needs.push(browser);
    // Elsewhere, npx might find another copy.
    if request.cwd == WORKSPACE {
        request.shortcut = [&[REMOTION.to_owned()], &request.argv[2..]].concat();
    }
}

/// Whether a name in `tmp` is that of a render's scratch files, which only a clean exit removes.
pub fn is_litter(name: &str) -> bool {
    let starts =
        ["remotion-", "react-motion-render", "puppeteer_dev_chrome_profile-", "org.chromium.", ".org.chromium."];
    starts.iter().any(|start| name.starts_with(start))
}

/// The value of `--name=value` or `--name value`.
fn option<'a>(words: &[&'a str], name: &str) -> Option<&'a str> {
    let values = words.iter().enumerate().filter_map(|(at, word)| match word.strip_prefix(name)? {
        "" => words.get(at + 1).copied().filter(|value| !value.starts_with('-')),
        rest => rest.strip_prefix('='),
    });
    values.rev().find(|value| !value.is_empty())
}

pub fn install_command(packages: &[String]) -> Result<Command> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(@[a-z0-9][a-z0-9\-_.]*/)?[a-z0-9][a-z0-9\-_.]*(@[a-zA-Z0-9.\-_]+)?$").expect("a valid pattern")
    });
    if !(1..=MAX_PACKAGES).contains(&packages.len()) {
        return Err(ErrorKind::Invalid.error(format!("packages must hold between 1 and {MAX_PACKAGES} names")));
    }
    if let Some(name) = packages.iter().find(|name| name.len() > 1024 || !NAME.is_match(name)) {
        return Err(ErrorKind::Invalid.error(format!("invalid package name: {name:.200}")));
    }
    Ok(Command::new("npm", ["install", "--save", "--"].into_iter().chain(packages.iter().map(String::as_str))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapted(line: &str) -> Request {
        let argv = line.split(' ').map(str::to_owned).collect();
        let mut request = Request { argv, cwd: WORKSPACE.into(), ..Request::default() };
        adapt(&mut request);
        request
    }

    #[test]
    fn the_browser_is_named_exactly_once() {
        for (line, browser) in [
            ("npx remotion compositions", BROWSER),
            ("npx remotion still Main --chromium-executable=/a", "/a"),
            ("npx remotion render --chromium-executable /b Main", "/b"),
            ("npx remotion render --chromium-executable=/a --browser-executable /c", "/c"),
        ] {
            let request = adapted(line);
            let words: Vec<&str> = request.shortcut.iter().map(String::as_str).collect();
            assert_eq!(words.iter().filter(|word| word.starts_with("--browser-executable")).count(), 1, "{line}");
            assert_eq!(option(&words, "--browser-executable"), Some(browser), "{line}");
            assert_eq!(request.needs, [browser]);
            assert_eq!(request.shortcut[1..], request.argv[2..]);
        }
    }

    #[test]
    fn other_commands_are_left_alone() {
        for line in ["npm run render", "npx remotion bundle", "npx remotion"] {
            let request = adapted(line);
            assert_eq!(request.argv.join(" "), line);
            assert!(request.shortcut.is_empty() && request.needs.is_empty());
        }
    }
}
