use crate::error::{Error, ErrorKind};
use regex_lite::Regex;
use std::{str::FromStr, sync::LazyLock};

/// `[registry/]repository[:tag][@digest]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageName(String);

impl ImageName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn digest(&self) -> Option<&str> {
        self.0.split_once('@').map(|(_, digest)| digest)
    }

    pub fn tag(&self) -> &str {
        self.parts().1
    }

    /// As it was written.
    pub fn repository(&self) -> &str {
        self.parts().0
    }

    /// With the registry that Docker would assume.
    pub fn full_repository(&self) -> String {
        match self.repository().split_once('/') {
            Some((first, _)) if first == "localhost" || first.contains(['.', ':']) => self.repository().into(),
            Some(_) => format!("docker.io/{}", self.repository()),
            None => format!("docker.io/library/{}", self.repository()),
        }
    }

    /// The ways in which an operator may have written it in a pattern. The tag counts for nothing
    /// beside a digest, which alone says what is pulled.
    pub fn spellings(&self) -> [String; 4] {
        let version = self
            .digest()
            .map_or_else(|| format!(":{}", self.tag()), |digest| format!("@{digest}"));
        let short = self.repository();
        let full = self.full_repository();
        [
            format!("{short}{version}"),
            format!("{full}{version}"),
            short.into(),
            full,
        ]
    }

    fn parts(&self) -> (&str, &str) {
        let name = self.0.split('@').next().unwrap_or_default();
        name.rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((name, "latest"))
    }
}

impl FromStr for ImageName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            let registry = "[a-zA-Z0-9][a-zA-Z0-9.-]*(:[0-9]+)?/";
            let repository = "[a-z0-9]+(([./]|_+|-+)[a-z0-9]+)*";
            Regex::new(&format!(
                r"^({registry})?{repository}(:\w[\w.-]*)?(@sha256:[0-9a-f]{{64}})?$"
            ))
            .expect("a valid pattern")
        });
        let text = text.trim();
        let invalid = || {
            ErrorKind::Invalid
                .error("invalid image: write [registry/]name[:tag][@sha256:digest], with the name in lower case")
        };
        if text.len() <= 512 && NAME.is_match(text) {
            Ok(Self(text.into()))
        } else {
            Err(invalid())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_apart_as_engines_take_them() {
        let digest = format!("sha256:{}", "0".repeat(64));
        for (text, full) in [
            ("node", "docker.io/library/node:latest"),
            ("a/b:1.2", "docker.io/a/b:1.2"),
            ("host:5000/b", "host:5000/b:latest"),
            (&format!("r.test/a/b:1@{digest}"), &format!("r.test/a/b@{digest}")),
        ] {
            assert_eq!(text.parse::<ImageName>().unwrap().spellings()[1], full);
        }
        for text in [
            "",
            "Node",
            "a/../b",
            "a//b",
            "a?b",
            "dir:/etc",
            "a:",
            "a@sha256:1",
            "-a",
        ] {
            assert!(text.parse::<ImageName>().is_err(), "{text}");
        }
    }
}
