/// The commands that may be run, as prefixes of their argument lists. It catches mistakes and stops
/// no attacker: whoever may write `package.json` may run anything.
#[derive(Clone, Debug)]
pub struct Allowlist(Vec<Vec<String>>);

impl Allowlist {
    /// Each prefix is words with spaces between them, or `*` for every command. A word `*/name`
    /// stands for any path whose last part is that name.
    pub fn new<'a>(prefixes: impl IntoIterator<Item = &'a str>) -> Self {
        let words = |prefix: &str| match prefix.trim() {
            "" => None,
            "*" => Some(Vec::new()),
            prefix => Some(prefix.split_whitespace().map(str::to_owned).collect()),
        };
        Self(prefixes.into_iter().filter_map(words).collect())
    }

    pub fn allows(&self, argv: &[String]) -> bool {
        let starts_with = |prefix: &Vec<String>| {
            prefix.len() <= argv.len() && prefix.iter().zip(argv).all(|(word, argument)| matches(word, argument))
        };
        argv.first().is_some_and(|program| !program.is_empty()) && self.0.iter().any(starts_with)
    }
}

fn matches(word: &str, argument: &str) -> bool {
    // An option such as `--eval=code//name` is no path.
    let file_name = argument.rsplit('/').next().filter(|_| !argument.starts_with('-'));
    word == argument || word.strip_prefix("*/").is_some_and(|name| file_name == Some(name))
}

impl std::fmt::Display for Allowlist {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spell = |words: &Vec<String>| {
            if words.is_empty() {
                "any program".into()
            } else {
                words.join(" ")
            }
        };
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
    fn a_file_name_matches_in_any_folder_but_not_in_an_option() {
        for script in ["check.mjs", "./check.mjs", "/opt/tools/check.mjs"] {
            assert!(allows("node */check.mjs", &["node", script, "more"]), "{script}");
        }
        for script in ["recheck.mjs", "check.mjs/other.js", "--eval=1//check.mjs", ""] {
            assert!(!allows("node */check.mjs", &["node", script, "check.mjs"]), "{script}");
        }
    }

    #[test]
    fn only_a_star_allows_everything() {
        assert!(allows("ls,*", &["rm"]));
        assert!(!allows("ls,, ,", &["rm"]));
        assert!(!allows("*", &[""]));
    }
}
