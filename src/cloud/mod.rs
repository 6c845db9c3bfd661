//! The machine's surroundings: who it is, and which volumes and masters exist.
//!
//! On metal the config file stands in for all of this, so only AWS needs adapters.

#[cfg(feature = "aws")]
pub mod aws;

use std::net::IpAddr;

/// Requests so far, by service.
pub type CallTally = tokio::sync::watch::Sender<std::collections::BTreeMap<&'static str, Calls>>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    pub sent: u64,
    pub throttled: u64,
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
