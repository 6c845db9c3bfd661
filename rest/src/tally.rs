//! Counts of the requests to cloud services, for `/metrics`.

use std::collections::BTreeMap;

use tokio::sync::watch;

/// Requests so far, by service.
pub type CallTally = watch::Sender<BTreeMap<&'static str, Calls>>;

/// The requests to one service.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    /// All of them.
    pub sent: u64,
    /// Those that the service turned away as too many.
    pub throttled: u64,
}
