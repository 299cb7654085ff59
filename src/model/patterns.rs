use regex_lite::Regex;

/// An operator's patterns for names and URLs. A final `*` stands for anything, and any other for
/// anything but a `/`, so that a wildcard in a host can't match a path.
#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<Regex>);

impl Patterns {
    pub fn new<'a>(patterns: impl Iterator<Item = &'a str>) -> Self {
        let compile = |pattern: &str| {
            let (fixed, rest) = pattern.strip_suffix('*').map_or((pattern, ""), |fixed| (fixed, ".*"));
            let parts: Vec<String> = fixed.split('*').map(regex_lite::escape).collect();
            Regex::new(&format!("^{}{rest}$", parts.join("[^/]*"))).ok()
        };
        Self(patterns.filter_map(compile).collect())
    }

    pub fn allow(&self, text: &str) -> bool {
        self.0.iter().any(|pattern| pattern.is_match(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_final_star_crosses_a_slash() {
        let patterns = Patterns::new(["https://*.a.test/team/*", "node:2*-slim"].into_iter());
        assert!(
            ["https://git.a.test/team/x/y", "node:22-slim"]
                .iter()
                .all(|text| patterns.allow(text))
        );
        for text in [
            "https://b.test/.a.test/team/x",
            "https://git.a.test/teams/x",
            "https://git.aXtest/team/x",
            "x/node:22-slim",
        ] {
            assert!(!patterns.allow(text), "{text}");
        }
        assert!(!Patterns::default().allow(""));
    }
}
