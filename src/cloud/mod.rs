//! The machine's surroundings: who it is, and which volumes and masters exist.
//!
//! On metal the config file stands in for all of this, so only AWS needs adapters.

#[cfg(feature = "aws")]
pub mod aws;

use std::net::IpAddr;

pub use kubeboot_store::CallTally;

use crate::config::Settings;

/// Refuses settings that name a service which this build leaves out.
pub fn check_build(settings: &Settings) -> anyhow::Result<()> {
    match settings.aws_setting() {
        Some(setting) if !cfg!(feature = "aws") => {
            anyhow::bail!("{setting} needs the `aws` cargo feature, which this build lacks")
        }
        _ => Ok(()),
    }
}

/// Who this machine is.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The names its Node may have, most likely first.
    pub node_names: Vec<String>,
    pub address: IpAddr,
}

#[cfg(feature = "aws")]
pub use aws::{Store, StoreWriter};
#[cfg(not(feature = "aws"))]
pub use no_store::{Store, StoreWriter};

/// Without the AWS SDK there is no store: these types have no values.
#[cfg(not(feature = "aws"))]
mod no_store {
    use anyhow::Result;

    #[derive(Clone)]
    pub enum Store {}
    pub enum StoreWriter {}

    impl Store {
        pub fn url(&self, _: &str) -> String {
            match *self {}
        }

        pub async fn read(&self, _: &str) -> Result<Option<String>> {
            match *self {}
        }
    }

    impl StoreWriter {
        pub fn new(store: &Store) -> Self {
            match *store {}
        }

        pub async fn create(&self, _: &str, _: String) -> Result<()> {
            match *self {}
        }
    }
}
