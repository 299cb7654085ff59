//! The settings of the listener for E2B's SDKs.

use crate::{error::Result, vars::Vars};
use std::collections::BTreeMap;

/// The image of the templates that need no setting.
pub const E2B_IMAGE: &str = "sandbox-executor-e2b:local";
const BUILT_IN_TEMPLATES: [&str; 2] = ["base", "code-interpreter-v1"];

pub struct E2bSettings {
    pub port: u16,
    /// The image of each template.
    pub images: BTreeMap<String, String>,
}

/// There are none if the listener is off.
pub fn e2b(vars: &Vars) -> Result<Option<E2bSettings>> {
    let parse = |text: &str| match text.split_once('=').map(|(name, image)| (name.trim(), image.trim())) {
        Some((name, image)) if !name.is_empty() && !image.is_empty() => Ok((name.to_owned(), image.to_owned())),
        _ => Err(format!("{text:?} is not NAME=IMAGE")),
    };
    let mut images = BTreeMap::from(BUILT_IN_TEMPLATES.map(|name| (name.into(), E2B_IMAGE.into())));
    images.extend(vars.parsed_list("SANDBOX_E2B_TEMPLATES", parse)?);
    let port = vars.get("SANDBOX_E2B_PORT", "a port number", |value| value.parse().ok())?;
    Ok(port.map(|port| E2bSettings { port, images }))
}
