//! What a create may ask for beyond the operator's defaults, and the check against what the operator allows.

use crate::{
    checkout::Checkout,
    egress::{self, Rule, Secret},
    error::{Error, ErrorKind, Result},
    exec::ExecSettings,
    model::{
        AtTimeLimit, Command, ContainerPath, ExecutionId, ImageName, Labels, Limits, Patterns, RequestedLimits,
        WritableFolders, check_environment, check_label, check_labels,
    },
    persist::KeyClaim,
};
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

const MAX_EGRESS_RULES: usize = 1000;

#[derive(Clone, Default)]
pub struct RunOptions {
    /// The run to fork.
    pub from: Option<ExecutionId>,
    pub image: Option<ImageName>,
    /// With none, the run gets those that its image declares.
    pub writable: Option<WritableFolders>,
    pub workdir: Option<ContainerPath>,
    pub limits: RequestedLimits,
    /// With none, the run may reach all that the operator allows.
    pub egress: Option<Vec<Rule>>,
    pub denied_ranges: Vec<IpNet>,
    /// The workspace key, under which the run's work is restored and saved.
    pub key: Option<String>,
    pub checkout: Option<Checkout>,
    pub setup: Option<Command>,
    pub env: BTreeMap<String, SecretString>,
    /// The checkout's credential is among them if the run may push.
    pub secrets: Vec<Secret>,
    pub labels: Labels,
    pub inject_token: bool,
    pub time_limit: Option<Duration>,
    pub at_time_limit: AtTimeLimit,
    pub ignores_idleness: bool,
    /// Whether a fork also gets the `env` of its source.
    pub inherits_env: bool,
    /// In a fleet, the claim on the key. A gateway sets it, and never the caller.
    pub claim: Option<KeyClaim>,
}

/// The images and repositories that callers may name.
#[derive(Clone, Debug)]
pub struct RunPolicy {
    pub allowed_images: Patterns,
    pub allowed_repositories: Patterns,
}

/// Finds all that is wrong with a create's options before anything is made.
pub struct OptionsChecker {
    pub policy: RunPolicy,
    pub default_image: ImageName,
    pub max_limits: Limits,
    pub egress: egress::Policy,
    pub exec: ExecSettings,
}

impl OptionsChecker {
    pub fn check(&self, options: &RunOptions) -> Result<()> {
        if options.from.is_some() && (options.image.is_some() || options.checkout.is_some()) {
            return Err(
                ErrorKind::Invalid.error("a fork has its source's image and files: leave out image and checkout")
            );
        }
        if options.from.is_some() && options.writable.is_some() {
            return Err(ErrorKind::Invalid.error("a fork has its source's writable folders: leave out writable"));
        }
        if let Some(image) = &options.image {
            self.check_image(image)?;
        }
        self.check_egress(options.egress.as_deref().unwrap_or_default(), &options.denied_ranges)?;
        if options.ignores_idleness && options.time_limit.is_none() {
            return Err(ErrorKind::Invalid.error("ignoreIdleness needs timeLimitSeconds, or the run would never end"));
        }
        if let Some(checkout) = &options.checkout
            && !checkout
                .spellings()
                .iter()
                .any(|spelling| self.policy.allowed_repositories.allow(spelling))
        {
            return Err(forbidden(
                format!("the repository {}", checkout.url),
                "SANDBOX_GIT_ALLOW",
            ));
        }
        if let Some(key) = &options.key {
            check_label("workspaceKey", key)?;
        }
        if let Some(setup) = &options.setup {
            self.exec.check(setup)?;
        }
        check_secret_names(options)?;
        check_secret_hosts(&options.secrets, options.egress.as_ref().unwrap_or(&self.egress.allow))?;
        check_labels(&options.labels)?;
        self.max_limits.check(options.limits)?;
        check_environment(
            options
                .env
                .iter()
                .map(|(name, value)| (name.as_str(), value.expose_secret())),
        )
    }

    fn check_image(&self, image: &ImageName) -> Result<()> {
        let is_listed = image
            .spellings()
            .iter()
            .any(|spelling| self.policy.allowed_images.allow(spelling));
        if is_listed || *image == self.default_image {
            return Ok(());
        }
        Err(forbidden(
            format!("the image {}", image.as_str()),
            "SANDBOX_IMAGE_ALLOW",
        ))
    }

    pub fn check_egress(&self, rules: &[Rule], denied_ranges: &[IpNet]) -> Result<()> {
        if rules.len().max(denied_ranges.len()) > MAX_EGRESS_RULES {
            let message = format!("egress.allow and egress.deny may have up to {MAX_EGRESS_RULES} entries");
            return Err(ErrorKind::Invalid.error(message));
        }
        if !denied_ranges.is_empty() && self.egress.upstream.is_some() {
            let message = "egress.deny can't be enforced, since an upstream proxy looks names up: use egress.allow";
            return Err(ErrorKind::Invalid.error(message));
        }
        match rules.iter().find(|rule| !self.egress.covers(rule)) {
            Some(rule) => Err(forbidden(format!("egress to {rule}"), "SANDBOX_EGRESS_ALLOW")),
            None => Ok(()),
        }
    }
}

fn check_secret_names(options: &RunOptions) -> Result<()> {
    let mut names: BTreeSet<&String> = options.env.keys().collect();
    match options.secrets.iter().find(|secret| !names.insert(&secret.rule.name)) {
        Some(secret) => {
            let name = &secret.rule.name;
            Err(ErrorKind::Invalid.error(format!("invalid secrets: {name} is also in env, or is there twice")))
        }
        None => Ok(()),
    }
}

pub fn check_secret_hosts(secrets: &[Secret], run_egress: &[Rule]) -> Result<()> {
    let policy = egress::Policy {
        allow: run_egress.to_vec(),
        ..egress::Policy::default()
    };
    for Secret { rule, .. } in secrets {
        if let Some(host) = rule.hosts.iter().find(|host| !policy.covers(host)) {
            let what = format!("{host}, a host of the secret {},", rule.name);
            return Err(forbidden(what, "the run's egress list and SANDBOX_EGRESS_ALLOW"));
        }
    }
    Ok(())
}

fn forbidden(what: String, setting: &str) -> Error {
    ErrorKind::Forbidden.error(format!("{what} is not within {setting}"))
}
