//! What a save says about the run that it came from, so that a later run can be told how it differs.

use super::manifest::{CheckoutNote, Manifest};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SaveNote {
    pub image: String,
    pub image_digest: String,
    /// The `ref` that its checkout was made with, which is empty for the default branch.
    pub checkout_ref: Option<String>,
    pub checkout: Option<CheckoutNote>,
    /// `SANDBOX_DISK_LIMIT` when it was saved.
    pub disk_limit: Option<u64>,
    /// Whether `SANDBOX_RETAIN` applied to the run.
    pub is_retained: bool,
}

impl SaveNote {
    pub fn of(manifest: &Manifest, disk_limit: u64) -> Self {
        Self {
            image: manifest.image.clone(),
            image_digest: manifest.image_digest.clone(),
            checkout_ref: manifest.checkout_ref.clone(),
            checkout: manifest.checkout.clone(),
            disk_limit: Some(disk_limit),
            is_retained: manifest.retain,
        }
    }

    /// The saves of the first release have no note, and so no image.
    pub fn image_warning(&self, image_digest: &str) -> Option<String> {
        let has_other_image = !self.image.is_empty() && self.image_digest != image_digest;
        let Self {
            image, image_digest, ..
        } = self;
        has_other_image.then(|| format!("the saved work comes from another image, {image} ({image_digest})"))
    }

    pub fn ref_warning(&self, asked: &str) -> Option<String> {
        let advice = "switch with git in the sandbox, or use another workspaceKey";
        (self.checkout_ref.as_deref().unwrap_or_default() != asked).then(|| {
            format!("checkout.ref was not applied, because the saved work has that checkout already: {advice}")
        })
    }
}
