//! What a create may ask for beyond the operator's defaults.

use super::{Settings, checkout::Checkout};
use crate::{
    egress::Rule,
    error::{ErrorKind, Result},
    model::{Command, ImageName, Lowered, check_environment, check_label},
    store::Version,
};
use std::{collections::BTreeMap, time::Duration};

const MAX_RULES: usize = 1000;

#[derive(Clone, Default)]
pub struct Options {
    pub image: Option<ImageName>,
    pub limits: Lowered,
    /// With none, all that the operator allows.
    pub egress: Option<Vec<Rule>>,
    pub key: Option<String>,
    pub checkout: Option<Checkout>,
    pub setup: Option<Command>,
    pub env: BTreeMap<String, String>,
    pub inject_token: bool,
    pub time_limit: Option<Duration>,
    pub claim: Option<KeyClaim>,
}

/// A fleet's hold on the key.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct KeyClaim {
    pub epoch: u64,
    /// The save that the fleet has on record.
    pub saved: Option<Version>,
}

impl Options {
    /// All that can be refused before anything is made.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        let forbidden =
            |what: String, setting: &str| Err(ErrorKind::Forbidden.error(format!("{what} is not within {setting}")));
        if let Some(image) = self.image.as_ref().filter(|image| **image != settings.image)
            && !image.spellings().iter().any(|spelling| settings.image_allow.allow(spelling))
        {
            return forbidden(format!("the image {}", image.as_str()), "SANDBOX_IMAGE_ALLOW");
        }
        let rules = self.egress.as_deref().unwrap_or_default();
        if rules.len() > MAX_RULES {
            return Err(ErrorKind::Invalid.error(format!("egress.allow may have up to {MAX_RULES} entries")));
        }
        if let Some(rule) = rules.iter().find(|rule| !settings.egress.covers(rule)) {
            return forbidden(format!("egress to {rule}"), "SANDBOX_EGRESS_ALLOW");
        }
        if let Some(checkout) = &self.checkout
            && !checkout.spellings().iter().any(|spelling| settings.git_allow.allow(spelling))
        {
            return forbidden(format!("the repository {}", checkout.url), "SANDBOX_GIT_ALLOW");
        }
        self.key.iter().try_for_each(|key| check_label("workspaceKey", key))?;
        self.setup.iter().try_for_each(|setup| settings.permit(setup))?;
        settings.limits.check(self.limits)?;
        check_environment(&self.env)
    }
}
