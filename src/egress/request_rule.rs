//! Which requests a secret may be used for. Nothing here does I/O.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

const MAX_RULE_BYTES: usize = 4096;
/// Some server, or a proxy before it, reads each of these as the end of a segment, as a dot, or as the start of an
/// escape. The last five are Unicode's look-alikes, which some servers normalise.
const AMBIGUOUS: [char; 11] = [
    '/', '\\', ';', '?', '#', '%', '\u{2024}', '\u{2025}', '\u{ff0e}', '\u{ff0f}', '\u{ff3c}',
];
const ANY: &str = "*";

/// `METHOD /path`. A `*` stands for any method, for any one segment, or at the end for all that is below.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RequestRule {
    method: String,
    path: ClearPath,
}

/// A path that every server reads in the same way, as its decoded segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClearPath(Vec<String>);

impl ClearPath {
    /// Returns nothing for a path that servers may read in different ways.
    pub fn parse(path: &str) -> Option<Self> {
        let mut segments = Vec::new();
        for encoded in path.strip_prefix('/')?.split('/') {
            // Some servers merge two slashes, and others don't.
            if segments.last().is_some_and(String::is_empty) {
                return None;
            }
            let segment = percent_decode_str(encoded).decode_utf8().ok()?;
            let is_dots = !segment.is_empty() && segment.chars().all(|letter| letter == '.' || letter.is_whitespace());
            if is_dots || segment.contains(AMBIGUOUS) || segment.contains(char::is_control) {
                return None;
            }
            segments.push(segment.into_owned());
        }
        Some(Self(segments))
    }
}

impl RequestRule {
    pub fn allows(&self, method: &str, ClearPath(path): &ClearPath) -> bool {
        let ClearPath(pattern) = &self.path;
        let takes_the_rest = pattern.last().is_some_and(|last| last == ANY);
        let has_fitting_length = path.len() == pattern.len() || takes_the_rest && path.len() > pattern.len();
        let fits = |(wanted, found): (&String, &String)| wanted == found || wanted == ANY && !found.is_empty();
        (self.method == ANY || self.method == method) && has_fitting_length && pattern.iter().zip(path).all(fits)
    }
}

impl FromStr for RequestRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (method, path) = text.trim().split_once(char::is_whitespace)?;
            let path = ClearPath::parse(path.trim_start())?;
            let is_method = method == ANY || method.bytes().all(|byte| byte.is_ascii_alphabetic());
            let has_whole_stars = path.0.iter().all(|segment| segment == ANY || !segment.contains(ANY));
            (is_method && has_whole_stars && text.len() <= MAX_RULE_BYTES).then(|| Self {
                method: method.to_ascii_uppercase(),
                path,
            })
        };
        // The text is not quoted, since a URL that was pasted whole may hold a key.
        parse().ok_or_else(|| {
            "use a method and a path with no host or query, such as \"GET /v1/models/*\", where * is a whole segment"
                .into()
        })
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A space at the end of a rule would be trimmed when it is read again.
        let encode = |letter: char| {
            if letter.is_whitespace() {
                percent_encoding::utf8_percent_encode(&letter.to_string(), percent_encoding::NON_ALPHANUMERIC).collect()
            } else {
                letter.to_string()
            }
        };
        let path: String = self.path.0.join("/").chars().map(encode).collect();
        write!(formatter, "{} /{path}", self.method)
    }
}

impl TryFrom<String> for RequestRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<RequestRule> for String {
    fn from(rule: RequestRule) -> Self {
        rule.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    fn allows(rule: &str, request: &str) -> bool {
        let (method, path) = request.split_once(' ').unwrap();
        ClearPath::parse(path).is_some_and(|path| rule.parse::<RequestRule>().unwrap().allows(method, &path))
    }

    #[test]
    fn a_rule_matches_whole_segments_as_they_are_decoded() {
        for (rule, request, expected) in [
            (" post  /v1/messages\r\n", "POST /v1/%6dessages", true),
            ("POST /v1/messages", "GET /v1/messages", false),
            ("POST /v1/messages", "POST /v1/messages/", false),
            ("POST /v1/messages", "POST /v1/messages2", false),
            ("POST /v1/messages", "POST /V1/messages", false),
            ("GET /v1/models/*", "GET /v1/models/a/b", true),
            ("GET /v1/models/*", "GET /v1/models/", false),
            ("GET /v1/models/*", "GET /v1/models", false),
            ("* /repos/*/issues", "PUT /repos/%E6%97%A5/issues", true),
            ("* /repos/*/issues", "PUT /repos/a/b/issues", false),
            ("GET /", "GET /", true),
        ] {
            assert_eq!(allows(rule, request), expected, "{rule}, {request}");
        }
        for rule in [
            "",
            "/v1",
            "GET v1",
            "GET https://a.test/v1",
            "GET /v1?a=b",
            "GET /v1*",
            "GET /a/../b",
        ] {
            assert!(rule.parse::<RequestRule>().is_err(), "{rule}");
        }
    }

    /// What the most forgiving of servers would make of a path.
    fn read_loosely(path: &str) -> String {
        let once = percent_decode_str(path).decode_utf8_lossy();
        let twice = percent_decode_str(&once).decode_utf8_lossy().replace('\\', "/");
        let mut segments = Vec::new();
        for segment in twice.split(['?', '#', '\0']).next().unwrap().split('/') {
            match segment.split(';').next().unwrap().trim() {
                "" | "." => {}
                ".." => drop(segments.pop()),
                name => segments.push(name),
            }
        }
        segments.join("/")
    }

    fn pieces() -> impl Strategy<Value = String> {
        let piece = r"/|/|a|a|\.|\.\.|%2e|%2E%2e|%2f|%5c|\\|;|%3b|%25|%252e|%00|%20|%3f|%23|%c0%ae|%|/end";
        prop::collection::vec(piece, 0..6).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_allowed_path_is_read_as_one_outside_the_rule(tail in pieces()) {
            let path = format!("/open/{tail}");
            let read = read_loosely(&path);
            if allows("GET /open/*", &format!("GET {path}")) {
                prop_assert!(read.starts_with("open/"), "{read}");
            }
            if allows("GET /open/*/end", &format!("GET {path}")) {
                prop_assert!(matches!(read.split('/').collect::<Vec<_>>()[..], ["open", _, "end"]), "{read}");
            }
        }

        #[test]
        fn a_rule_is_the_same_after_it_was_stored(tail in pieces()) {
            if let Ok(rule) = format!("GET /{tail}").parse::<RequestRule>() {
                prop_assert_eq!(rule.to_string().parse(), Ok(rule));
            }
        }
    }
}
