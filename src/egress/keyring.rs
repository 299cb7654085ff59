//! Decides whether a request may be sent to a secret's host, and puts the secrets into it. Nothing here does I/O.

use super::{
    request_rule::ClearPath,
    secret::{SecretRule, SecretValue},
};
use crate::task::lock;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use hyper::{
    header::{AUTHORIZATION, HeaderName, HeaderValue},
    http::request::Parts,
};
use secrecy::{ExposeSecret, SecretString};
use std::{collections::HashMap, sync::Mutex};
use url::Host;

/// Some servers let a header that starts like this replace the method, the host or the path that was checked.
const OVERRIDING_HEADERS: [&str; 7] = [
    "forwarded",
    "x-forwarded-",
    "x-host",
    "x-http-method",
    "x-method-override",
    "x-original-",
    "x-rewrite-url",
];
/// PHP reads a dot or a space in a parameter's name as an underscore.
const OVERRIDING_PARAMETERS: [&str; 4] = ["_method", ".method", " method", "$httpMethod"];
/// A header that starts like this carries no credential, and servers often send it back. It gets no value.
const ECHOED_HEADERS: [&str; 15] = [
    "accept",
    "access-control-",
    "content-",
    "expect",
    "host",
    "if-",
    "origin",
    "range",
    "referer",
    "traceparent",
    "trailer",
    "transfer-encoding",
    "user-agent",
    "x-correlation-id",
    "x-request-id",
];
const BASIC: &str = "Basic ";

/// A run's secrets, in its proxy.
pub struct Keyring {
    rules: Vec<SecretRule>,
    values: Mutex<HashMap<String, SecretString>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Denial {
    NotAllowed(String),
    /// The secret of that name has no value, as after an adoption.
    Missing(String),
}

impl Keyring {
    pub fn new(rules: Vec<SecretRule>) -> Self {
        Self {
            rules,
            values: Mutex::default(),
        }
    }

    pub fn set(&self, SecretValue { name, value }: SecretValue) {
        lock(&self.values).insert(name, value);
    }

    pub fn rules_for(&self, host: &Host, port: u16) -> Vec<&SecretRule> {
        let is_for_host = |rule: &&SecretRule| rule.hosts.iter().any(|listed| listed.allows(host, port));
        self.rules.iter().filter(is_for_host).collect()
    }

    /// Returns the names of the secrets that the request now holds. After a denial it must not be sent.
    pub fn apply(&self, host: &Host, port: u16, request: &mut Parts) -> Result<Vec<String>, Denial> {
        let rules = self.rules_for(host, port);
        let used: Vec<&SecretRule> = rules.iter().copied().filter(|rule| is_used(rule, request)).collect();
        // A checkout's credential does not close the other repositories of its host.
        let mut limiting = rules.iter().filter(|rule| rule.placeholder.is_some()).peekable();
        if used.is_empty() && limiting.peek().is_some() && !limiting.any(|rule| check(rule, request).is_ok()) {
            return Err(Denial::NotAllowed("no secret for this host allows the request".into()));
        }
        for rule in &used {
            check(rule, request).map_err(|why| Denial::NotAllowed(format!("secret {}: {why}", rule.name)))?;
        }
        for rule in &used {
            let value = lock(&self.values).get(&rule.name).cloned();
            let value = value.ok_or_else(|| Denial::Missing(rule.name.clone()))?;
            insert(rule, value.expose_secret(), request);
        }
        Ok(used.iter().map(|rule| rule.name.clone()).collect())
    }
}

fn is_used(rule: &SecretRule, request: &Parts) -> bool {
    let Some(placeholder) = &rule.placeholder else {
        return !request.headers.contains_key(AUTHORIZATION) && check(rule, request).is_ok();
    };
    let mut headers = request
        .headers
        .iter()
        .filter(|(name, _)| !is_among(name, &ECHOED_HEADERS));
    headers.any(|(_, header)| with_replacement(header, placeholder, "").is_some())
}

/// Many servers take an underscore in a header's name for a dash.
fn is_among(name: &HeaderName, starts: &[&str]) -> bool {
    let name = name.as_str().replace('_', "-");
    starts.iter().any(|start| name.starts_with(start))
}

fn check(rule: &SecretRule, request: &Parts) -> Result<(), &'static str> {
    let overriding = request
        .headers
        .iter()
        .filter(|(name, _)| is_among(name, &OVERRIDING_HEADERS));
    let overrides: Vec<&[u8]> = overriding.map(|(_, header)| header.as_bytes()).collect();
    let is_trace = |method: &[u8]| method.eq_ignore_ascii_case(b"TRACE");
    if is_trace(request.method.as_str().as_bytes()) || overrides.iter().copied().any(is_trace) {
        return Err("TRACE would send it back");
    }
    let Some(allow) = &rule.allow else {
        return Ok(());
    };
    let path = ClearPath::parse(request.uri.path()).ok_or("servers may read this path in different ways")?;
    let query = request.uri.query().unwrap_or_default().replace(';', "&");
    let mut parameters = form_urlencoded::parse(query.as_bytes());
    if !overrides.is_empty() || parameters.any(|(name, _)| OVERRIDING_PARAMETERS.contains(&&*name)) {
        return Err("the request overrides its own method, host or path");
    }
    if allow.iter().any(|rule| rule.allows(request.method.as_str(), &path)) {
        Ok(())
    } else {
        Err("its allow list does not have this method and path")
    }
}

fn insert(rule: &SecretRule, value: &str, request: &mut Parts) {
    let Some(placeholder) = &rule.placeholder else {
        request.headers.extend(basic(value).map(|login| (AUTHORIZATION, login)));
        return;
    };
    for (name, header) in &mut request.headers {
        if let Some(replaced) = with_replacement(header, placeholder, value)
            && !is_among(name, &ECHOED_HEADERS)
        {
            *header = replaced;
        }
    }
}

/// Returns nothing if the header does not hold the placeholder, either as it is or inside Basic credentials.
fn with_replacement(header: &HeaderValue, placeholder: &str, value: &str) -> Option<HeaderValue> {
    let text = str::from_utf8(header.as_bytes()).ok()?;
    if text.contains(placeholder) {
        return text.replace(placeholder, value).try_into().ok();
    }
    let (_, encoded) = text
        .split_at_checked(BASIC.len())
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(BASIC))?;
    let login = BASE64_STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('='));
    let login = String::from_utf8(login.ok()?).ok()?;
    basic(&login.replace(placeholder, value)).filter(|_| login.contains(placeholder))
}

fn basic(login: &str) -> Option<HeaderValue> {
    format!("{BASIC}{}", BASE64_STANDARD.encode(login)).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use hyper::Request;
    use proptest::prelude::*;

    /// `A` is for `GET /a` on a.test, `B` for all of b.test, and the checkout is a.test/repo.
    fn keyring() -> Keyring {
        let rule = |name: &str, host: &str, allow| SecretRule {
            placeholder: Some(format!("<{name}>")),
            ..SecretRule::for_variable(name.into(), vec![host.parse().unwrap()], allow)
        };
        let keyring = Keyring::new(vec![
            rule("A", "a.test:443", Some(vec!["GET /a".parse().unwrap()])),
            rule("B", "b.test:443", None),
            rule("UNSET", "b.test:443", None),
            SecretRule::for_repository(&"https://git.test/repo".parse().unwrap()).unwrap(),
        ]);
        for (name, value) in [("A", "value-a"), ("B", "value-b"), ("checkout", "user:value-git")] {
            keyring.set(SecretValue {
                name: name.into(),
                value: value.into(),
            });
        }
        keyring
    }

    /// Returns the headers that would be sent, with Basic credentials decoded.
    fn send(host: &str, method: &str, path: &str, headers: &[(&str, &str)]) -> Result<String, Denial> {
        let request = Request::builder().method(method).uri(path);
        let request = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value));
        let (mut request, ()) = request.body(()).unwrap().into_parts();
        keyring().apply(&Host::parse(host).unwrap(), 443, &mut request)?;
        let decode = |header: &HeaderValue| match header.to_str().unwrap().strip_prefix(BASIC) {
            Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap(),
            None => header.to_str().unwrap().to_owned(),
        };
        Ok(request.headers.values().map(decode).collect::<Vec<_>>().join(","))
    }

    #[test]
    fn placeholders_are_replaced_in_headers_and_in_basic_credentials() {
        let login = format!("basic {}", BASE64_STANDARD_NO_PAD.encode("user:<A>"));
        let headers = [("authorization", &*login), ("x-key", "<A> <B> <A>")];
        assert_eq!(
            send("a.test", "GET", "/a?q=1", &headers).unwrap(),
            "user:value-a,value-a <B> value-a"
        );
        assert_eq!(
            send("b.test", "GET", "/", &[("x", "<UNSET>")]),
            Err(Denial::Missing("UNSET".into()))
        );
        let echoed = [("x", "<B>"), ("host", "<B>"), ("origin", "<B>")];
        assert_eq!(send("b.test", "GET", "/", &echoed).unwrap(), "value-b,<B>,<B>");
        assert!(send("b.test", "trace", "/", &[("x", "<B>")]).is_err());
        assert!(send("a.test", "GET", "/a?q=1;.method=DELETE", &headers).is_err());
        assert!(send("a.test", "GET", "/a?_method=DELETE", &headers).is_err());
        assert!(
            send(
                "a.test",
                "GET",
                "/a",
                &[("x", "<A>"), ("X_HTTP_Method_Override", "PUT")]
            )
            .is_err()
        );
        assert!(send("a.test", "GET", "/other", &[]).is_err());
    }

    #[test]
    fn a_checkouts_credential_is_added_for_its_repository_alone() {
        assert_eq!(
            send("git.test", "POST", "/repo/git-receive-pack", &[]).unwrap(),
            "user:value-git"
        );
        assert_eq!(
            send("git.test", "GET", "/repo/info/refs", &[("authorization", "own")]).unwrap(),
            "own"
        );
        for path in [
            "/other/info/refs",
            "/repo/../other/info/refs",
            "/repo2/info/refs",
            "/repo/settings",
        ] {
            assert_eq!(send("git.test", "GET", path, &[]).unwrap(), "", "{path}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_value_is_sent_exactly_where_its_rule_allows(
            host in r"(a|b|git|x\.a)\.test",
            method in "GET|POST|TRACE",
            path in "/a|/b|/a/|/a/\\.\\./a|/repo/info/refs",
            text in "(<A>|<B>|<|A>|x){1,3}",
            is_basic: bool,
        ) {
            let header = if is_basic { format!("Basic {}", BASE64_STANDARD.encode(&text)) } else { text.clone() };
            let sent = send(&host, &method, &path, &[("x-key", &header)]).unwrap_or_default();
            let line = format!("{method} {host}{path}");
            prop_assert_eq!(sent.contains("value-a"), text.contains("<A>") && line == "GET a.test/a");
            prop_assert_eq!(sent.contains("value-b"), text.contains("<B>") && host == "b.test" && method != "TRACE");
            prop_assert_eq!(sent.contains("value-git"), line == "GET git.test/repo/info/refs");
        }
    }
}
