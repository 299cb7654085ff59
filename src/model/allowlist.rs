/// The commands that may be run, as prefixes of their argument lists. It catches mistakes and stops
/// no attacker: whoever may write `package.json` may run anything.
#[derive(Clone, Debug)]
pub struct Allowlist(Vec<Vec<String>>);

impl Allowlist {
    /// Each prefix is words with spaces between them, or `*` for every command.
    pub fn new<'a>(prefixes: impl IntoIterator<Item = &'a str>) -> Self {
        let words = |prefix: &str| match prefix.trim() {
            "" => None,
            "*" => Some(Vec::new()),
            prefix => Some(prefix.split_whitespace().map(str::to_owned).collect()),
        };
        Self(prefixes.into_iter().filter_map(words).collect())
    }

    pub fn allows(&self, argv: &[String]) -> bool {
        argv.first().is_some_and(|program| !program.is_empty()) && self.0.iter().any(|prefix| argv.starts_with(prefix))
    }
}

impl std::fmt::Display for Allowlist {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spell = |words: &Vec<String>| if words.is_empty() { "any program".into() } else { words.join(" ") };
        formatter.write_str(&self.0.iter().map(spell).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(list: &str, argv: &[&str]) -> bool {
        Allowlist::new(list.split(',')).allows(&argv.iter().map(|word| word.to_string()).collect::<Vec<_>>())
    }

    #[test]
    fn prefixes_match_whole_words() {
        assert!(allows("ls, git  status", &["git", "status", "-s"]));
        assert!(!allows("git status", &["git", "statuses"]));
        assert!(!allows("git status", &["git status"]));
        assert!(!allows("git status", &["git"]));
    }

    #[test]
    fn only_a_star_allows_everything() {
        assert!(allows("ls,*", &["rm"]));
        assert!(!allows("ls,, ,", &["rm"]));
        assert!(!allows("*", &[""]));
    }
}
