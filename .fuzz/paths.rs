//! A path that is accepted has only plain names in it.
#![no_main]

use sandbox_executor_fuzz::model::WorkspacePath;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(path) = text.parse::<WorkspacePath>() {
        let is_plain = |name: &str| !matches!(name, "" | "." | "..") && !name.contains(['\0', '\\']);
        assert!(path.as_str().is_empty() || path.as_str().split('/').all(is_plain));
        assert_eq!(path.as_str().parse().ok(), Some(path));
    }
});
