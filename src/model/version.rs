//! The version that each of kubeboot's stored formats carries.

use std::fmt::Display;

use anyhow::{Result, ensure};
use serde::Deserialize;

/// The one field that can be read from a document of any release. A file that people write may
/// leave it out.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "keys and values")]
pub struct Versioned {
    pub format_version: u64,
}

/// Refuses what a later release has stored. `what` names it in the error.
pub fn check_format_version(what: impl Display, version: u64, supported: u32) -> Result<()> {
    ensure!(
        version <= supported.into(),
        "{what} has format version {version}, and this kubeboot reads up to {supported}; upgrade \
         kubeboot"
    );
    Ok(())
}
