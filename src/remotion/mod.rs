//! All that is particular to Remotion and npm.

mod dependencies;
mod install;
mod progress;

pub use dependencies::{extra_dependencies, needed_dependencies};
pub use install::{Project, install_command, locked_version};
pub use progress::ProgressReader;

use crate::protocol::{Request, WORKSPACE};

/// Where an image keeps what a new workspace starts with.
pub const TEMPLATE: &str = "/opt/remotion-template";
pub const BROWSER: &str = "/workspace/node_modules/.remotion/headless-shell";
const REMOTION: &str = "/workspace/node_modules/.bin/remotion";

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

/// Tells a Remotion command where the browser is, and spares it the start-up of `npx`.
pub fn adapt(request: &mut Request) {
    let words: Vec<&str> = request.argv.iter().map(String::as_str).collect();
    let ["npx", "remotion", "render" | "still" | "compositions", options @ ..] = &words[..] else {
        return;
    };
    // Clients pass --chromium-executable, which Remotion 4 ignores. It would then download a browser.
    let given = option(options, "--browser-executable");
    let browser = given
        .or(option(options, "--chromium-executable"))
        .unwrap_or(BROWSER)
        .to_owned();
    if given.is_none() {
        request.argv.insert(3, format!("--browser-executable={browser}"));
    }
    request.needs.push(browser);
    // Elsewhere, npx might find another copy.
    if request.cwd == WORKSPACE {
        request.shortcut = [&[REMOTION.to_owned()], &request.argv[2..]].concat();
    }
}

/// How many stills and listings of compositions fit into that much memory at once. Each has a bundler
/// and a browser, which take about 750 MiB for a project with three.js.
pub fn previews_at_once(memory_bytes: u64) -> usize {
    (memory_bytes >> 30).max(1) as usize
}

/// Whether it is a still or a listing of compositions.
pub fn is_preview(argv: &[String]) -> bool {
    matches!(argv, [npx, remotion, what, ..] if npx == "npx" && remotion == "remotion" && (what == "still" || what == "compositions"))
}

/// What lets a render fit into less memory. An argument may be a whole shell script.
pub fn memory_hint(argv: &[String]) -> Option<&'static str> {
    let mentions = |text: &str| argv.iter().any(|argument| argument.contains(text));
    let is_render =
        mentions("remotion") && mentions("render") || argv.starts_with(&["npm", "run", "render"].map(String::from));
    if !is_render {
        return None;
    }
    Some(if mentions("gif") {
        "Remotion holds all frames of a GIF in memory, at 4 bytes a pixel: \
        make fewer or smaller ones with --every-nth-frame=2, --scale=0.5 or --frames"
    } else {
        "a render needs less memory with --concurrency=1 or --scale=0.5, or else a higher SANDBOX_MEMORY_LIMIT"
    })
}

/// Whether a name in `TMPDIR` is that of a render's scratch files, which only a clean exit removes.
pub fn is_scratch_file(name: &str) -> bool {
    let starts = [
        "remotion-",
        "react-motion-render",
        "puppeteer_dev_chrome_profile-",
        "org.chromium.",
        ".org.chromium.",
    ];
    starts.iter().any(|start| name.starts_with(start))
}

/// The value of `--name=value` or `--name value`.
fn option<'a>(words: &[&'a str], name: &str) -> Option<&'a str> {
    let values = words
        .iter()
        .enumerate()
        .filter_map(|(at, word)| match word.strip_prefix(name)? {
            "" => words.get(at + 1).copied().filter(|value| !value.starts_with('-')),
            rest => rest.strip_prefix('='),
        });
    values.rev().find(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapted(line: &str) -> Request {
        let argv = line.split(' ').map(str::to_owned).collect();
        let mut request = Request {
            argv,
            cwd: WORKSPACE.into(),
            ..Request::default()
        };
        adapt(&mut request);
        request
    }

    #[test]
    fn the_browser_is_named_exactly_once() {
        for (line, browser) in [
            ("npx remotion compositions", BROWSER),
            ("npx remotion still Main --chromium-executable=/a", "/a"),
            ("npx remotion render --chromium-executable /b Main", "/b"),
            (
                "npx remotion render --chromium-executable=/a --browser-executable /c",
                "/c",
            ),
        ] {
            let request = adapted(line);
            let words: Vec<&str> = request.shortcut.iter().map(String::as_str).collect();
            assert_eq!(
                words
                    .iter()
                    .filter(|word| word.starts_with("--browser-executable"))
                    .count(),
                1,
                "{line}"
            );
            assert_eq!(option(&words, "--browser-executable"), Some(browser), "{line}");
            assert_eq!(request.needs, [browser]);
            assert_eq!(request.shortcut[1..], request.argv[2..]);
        }
    }

    #[test]
    fn only_a_render_gets_a_hint_about_memory() {
        let has_hint = |line| memory_hint(&adapted(line).argv).is_some();
        assert!(has_hint("npm run render") && has_hint("npx remotion render"));
        assert!(!has_hint("npm install react-test-renderer"));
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
