//! Credentials for one run. Only their hashes are kept.

use super::{Sandbox, manifest::Manifest};
use crate::{
    error::{ErrorKind, Result},
    model::ExecutionId,
    task::lock,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};
use uuid::Uuid;

const MAX_TOKENS: usize = 1000;

/// The run that a token claims to be for.
pub fn run_of_token(token: &[u8]) -> Option<ExecutionId> {
    str::from_utf8(token).ok()?.strip_prefix("run_")?.split_once('_')?.0.parse().ok()
}

pub fn hash(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, bytes))
}

pub fn mint(manifest: &mut Manifest) -> String {
    let token = format!("run_{}_{}{}", manifest.execution_id, Uuid::new_v4().simple(), Uuid::new_v4().simple());
    manifest.token_hashes.push(hash(token.as_bytes()));
    token
}

impl Sandbox {
    pub(crate) async fn issue_token(&self) -> Result<String> {
        let token = {
            let mut manifest = lock(&self.0.manifest);
            if manifest.token_hashes.len() >= MAX_TOKENS {
                return Err(ErrorKind::Conflict.error(format!("this run has {MAX_TOKENS} tokens already")));
            }
            mint(&mut manifest)
        };
        self.persist(false).await.map(|()| token)
    }

    /// The time that comparing hashes takes tells nothing about a token.
    pub(crate) fn accepts_token(&self, token: &[u8]) -> bool {
        lock(&self.0.manifest).token_hashes.contains(&hash(token))
    }
}
