//! A caller's request for a checkout, validated.

use crate::{
    egress::{Secret, SecretRule, git_login},
    error::{Error, ErrorKind, Result},
    model::WorkspacePath,
    workspace::{MODULES, TEMPORARY},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

const MAX_URL_BYTES: usize = 2048;
const MAX_REFERENCE_BYTES: usize = 1024;
const MAX_CREDENTIAL_BYTES: usize = 16 << 10;

/// What git prints for 401, 403 and 404. Servers hide a private repository behind any of them.
const WANTS_LOGIN: [&str; 4] = ["could not read Username", "error: 401", "error: 403", "not found"];

#[derive(Clone)]
pub struct Checkout {
    pub url: Url,
    /// A branch, a tag, a full ref or a commit. It is empty for the default branch.
    pub reference: String,
    pub dir: WorkspacePath,
    /// `user:password`.
    login: Option<SecretString>,
}

impl Checkout {
    /// A credential with no colon is a token.
    pub fn new(url: &str, reference: &str, dir: &str, credential: &SecretString) -> Result<Self> {
        Ok(Self {
            url: parse_url(url)?,
            reference: parse_reference(reference)?,
            dir: parse_dir(dir)?,
            login: parse_login(credential)?,
        })
    }

    /// The ways in which an operator may have written its URL in a pattern.
    pub fn spellings(&self) -> [String; 3] {
        let bare = self.url.as_str().trim_end_matches('/').trim_end_matches(".git");
        [self.url.to_string(), bare.into(), format!("{bare}.git")]
    }

    /// The credential, as a secret that the run's git can use for this repository.
    pub fn secret_for_push(&self) -> Result<Secret> {
        let rule = SecretRule::for_repository(&self.url).map_err(|why| invalid("push", &why))?;
        let login = self.login.as_ref();
        let login = login.ok_or_else(|| invalid("push", "it needs checkout.credential"))?;
        let value = rule.parse_value(login).map_err(|why| invalid("credential", why))?;
        Ok(Secret { rule, value })
    }

    pub fn password(&self) -> Option<&str> {
        Some(self.login.as_ref()?.expose_secret().split_once(':')?.1)
    }

    pub(super) fn authorization_header(&self) -> Option<String> {
        let login = self.login.as_ref()?;
        Some(format!(
            "Authorization: Basic {}",
            BASE64_STANDARD.encode(login.expose_secret())
        ))
    }

    /// Removes the credential from a failed fetch's error, in case a server has echoed it, or says that one is needed.
    pub(super) fn explain(&self, error: Error) -> Error {
        let Some(login) = &self.login else {
            let output = error.output().unwrap_or_default();
            let wants_login = WANTS_LOGIN.iter().any(|words| output.contains(words));
            let hint = "the server wants a login, or has no such repository: give checkout.credential";
            return if wants_login {
                error.with_hint(hint.into())
            } else {
                error
            };
        };
        let login = login.expose_secret();
        let (user, password) = login.split_once(':').unwrap_or_default();
        let secret = if password.is_empty() { user } else { password };
        let encoded = BASE64_STANDARD.encode(login);
        error.map_text(|text| text.replace(&encoded, "[credential]").replace(secret, "[credential]"))
    }
}

fn invalid(field: &str, rule: &str) -> Error {
    ErrorKind::Invalid.error(format!("invalid checkout.{field}: {rule}"))
}

fn parse_url(text: &str) -> Result<Url> {
    let is_usable = |url: &Url| ["http", "https"].contains(&url.scheme()) && url.as_str().len() <= MAX_URL_BYTES;
    let url = Url::parse(text.trim()).ok().filter(is_usable);
    let url = url.ok_or_else(|| invalid("url", "it must be an http:// or https:// URL"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid(
            "url",
            "give the login as checkout.credential, which is stored nowhere",
        ));
    }
    // A server may read these as a way out of the path that the operator allows.
    let path = url.path().to_ascii_lowercase();
    let has_ambiguous_path = ["%2f", "%5c", ";"].iter().any(|part| path.contains(part));
    if url.query().is_some() || url.fragment().is_some() || has_ambiguous_path {
        return Err(invalid(
            "url",
            "it may have no query, fragment, semicolon or encoded slash",
        ));
    }
    Ok(url)
}

fn parse_reference(text: &str) -> Result<String> {
    let reference = text.trim();
    let is_special_to_git = |letter: char| letter.is_control() || " ~^:?*[\\".contains(letter);
    if reference.len() > MAX_REFERENCE_BYTES
        || reference.starts_with(['-', '+'])
        || reference.contains(is_special_to_git)
        || reference.contains("..")
        || reference.contains("@{")
    {
        return Err(invalid("ref", "it must be a branch, a tag, a full ref or a commit"));
    }
    Ok(if reference == "HEAD" {
        String::new()
    } else {
        reference.into()
    })
}

fn parse_dir(text: &str) -> Result<WorkspacePath> {
    let text = if text.is_empty() { "repo" } else { text };
    let is_reserved = |dir: &WorkspacePath| matches!(dir.as_str().split('/').next(), Some(MODULES | TEMPORARY));
    let dir = text.parse().ok().filter(|dir| !is_reserved(dir));
    dir.ok_or_else(|| {
        invalid(
            "dir",
            "it must lie inside the workspace, and not in node_modules or .sandbox-tmp",
        )
    })
}

fn parse_login(credential: &SecretString) -> Result<Option<SecretString>> {
    match credential.expose_secret().trim() {
        "" => Ok(None),
        long if long.len() > MAX_CREDENTIAL_BYTES => Err(invalid("credential", "it is over 16 KiB")),
        credential => Ok(Some(git_login(credential))),
    }
}
