//! Run tokens: credentials that are good for one run alone. Only their hashes are kept.

use crate::{
    error::{ErrorKind, Result},
    model::{ExecutionId, sha256},
    persist::{LiveManifest, Manifest},
};
use secrecy::SecretString;
use std::sync::Arc;
use uuid::Uuid;

const MAX_TOKENS: usize = 1000;

pub struct RunTokens {
    manifest: Arc<LiveManifest>,
}

impl RunTokens {
    pub fn new(manifest: Arc<LiveManifest>) -> Self {
        Self { manifest }
    }

    pub async fn issue(&self) -> Result<SecretString> {
        let token = {
            let mut manifest = self.manifest.lock();
            if manifest.token_hashes.len() >= MAX_TOKENS {
                return Err(ErrorKind::Conflict.error(format!("this run has {MAX_TOKENS} tokens already")));
            }
            add_token(&mut manifest)
        };
        self.manifest.write().await?;
        Ok(token)
    }

    /// The comparison need not take constant time, because timing reveals only parts of a hash.
    pub fn accepts(&self, token: &[u8]) -> bool {
        self.manifest.lock().token_hashes.contains(&sha256(token))
    }
}

/// Makes a token, and adds its hash to the manifest.
pub fn add_token(manifest: &mut Manifest) -> SecretString {
    let token = format!(
        "run_{}_{}{}",
        manifest.execution_id,
        Uuid::new_v4().simple(),
        Uuid::new_v4().simple()
    );
    manifest.token_hashes.push(sha256(token.as_bytes()));
    token.into()
}

/// The run that a token names. This does not check that the token is valid.
pub fn run_of_token(token: &[u8]) -> Option<ExecutionId> {
    let (execution_id, _secret) = str::from_utf8(token).ok()?.strip_prefix("run_")?.split_once('_')?;
    execution_id.parse().ok()
}
