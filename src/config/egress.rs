//! The settings of the egress proxy.

use crate::{
    egress::{Policy, Rule, Upstream, parse_range},
    error::Result,
    vars::{Vars, refuse},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use std::net::IpAddr;
use url::Url;

pub fn policy(vars: &Vars, has_network: bool) -> Result<Policy> {
    let mut allow = vars.parsed_list("SANDBOX_EGRESS_ALLOW", str::parse::<Rule>)?;
    if has_network && !allow.is_empty() {
        return Err(refuse(
            "SANDBOX_EGRESS_ALLOW can't be set together with SANDBOX_NETWORK or SANDBOX_NETWORK_EGRESS: a sandbox \
             with a network could go around the allowlist. Unset one of them",
        ));
    }
    if let Some(registry) = npm_registry(vars)?.filter(|_| !has_network) {
        allow.push(
            authority(&registry)
                .parse()
                .map_err(|error| refuse(format!("SANDBOX_NPM_REGISTRY: {error}")))?,
        );
    }
    Ok(Policy {
        allow,
        ranges: vars.parsed_list("SANDBOX_EGRESS_ALLOW_CIDRS", parse_range)?,
        denied_ranges: Vec::new(),
        upstream: upstream_url(vars)?.map(upstream),
        // The SDKs of model providers wait ten minutes for an answer, and send a request again if it is cut.
        idle_limit: vars.duration("SANDBOX_EGRESS_IDLE_TIMEOUT", 900)?,
    })
}

pub fn npm_registry(vars: &Vars) -> Result<Option<Url>> {
    let parse = |text: &str| {
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none()
        };
        Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
            refuse(
                "SANDBOX_NPM_REGISTRY must be an http:// or https:// URL with no login in it, since sandboxes see it",
            )
        })
    };
    vars.text("SANDBOX_NPM_REGISTRY")?.map(parse).transpose()
}

pub fn hosts(vars: &Vars) -> Result<Vec<String>> {
    vars.parsed_list("SANDBOX_EGRESS_HOSTS", |item| match item.split_once(['=', ':']) {
        Some((name, address)) if address.parse::<IpAddr>().is_ok() => Ok(format!("{name}:{address}")),
        _ => Err(format!("{item:?} is not name=address")),
    })
}

/// The URL of the operator's own proxy, which may hold a login.
pub fn upstream_url(vars: &Vars) -> Result<Option<Url>> {
    let Some(secret) = vars.secret("SANDBOX_EGRESS_UPSTREAM")? else {
        return Ok(None);
    };
    let text = secret.expose_secret();
    let url = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("http://{text}"))
    };
    match url {
        Ok(url) if url.scheme() == "http" => Ok(Some(url)),
        _ => Err(refuse(
            "SANDBOX_EGRESS_UPSTREAM must be http://[user:password@]host:port",
        )),
    }
}

fn upstream(url: Url) -> Upstream {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let basic = format!(
        "Basic {}",
        BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<u8>>())
    );
    Upstream {
        address: authority(&url),
        authorization: (login != ":").then(|| basic.into()),
    }
}

fn authority(url: &Url) -> String {
    format!(
        "{}:{}",
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or_default()
    )
}
