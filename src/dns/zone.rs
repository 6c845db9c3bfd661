//! The DNS seam: what every provider of zones must do.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;

use crate::model::{DnsName, RecordChange, ZoneEntry};

/// The reading side of a provider. It finds the zone that holds each name.
#[async_trait]
pub trait Zone: Send + Sync {
    /// The name's addresses, from the provider and not from a cache. The inner error says why
    /// kubeboot cannot keep this name.
    async fn read(&self, name: &DnsName) -> Result<Result<ZoneEntry, String>>;

    /// Whether our last change to this name has yet to reach all of the zone's servers.
    async fn is_spreading(&self, name: &DnsName) -> Result<bool>;

    /// Only for building an executor, so that a dry run has no writer.
    fn writer(&self) -> Box<dyn ZoneWriter>;
}

/// The writing side of a provider.
#[async_trait]
pub trait ZoneWriter: Send + Sync {
    /// Gives each name exactly its addresses. All of them lie in `zone`, which is named as in
    /// [`ZoneEntry::zone`].
    async fn publish(&self, zone: &str, changes: &[&RecordChange]) -> Result<()>;
}

/// Sends each zone its changes. A zone that refuses holds up no other, and the first error is
/// returned.
pub async fn publish_by_zone(writer: &dyn ZoneWriter, changes: &[RecordChange]) -> Result<()> {
    let mut by_zone: BTreeMap<&str, Vec<&RecordChange>> = BTreeMap::new();
    for change in changes {
        by_zone.entry(&change.found.zone).or_default().push(change);
    }
    let mut outcome = Ok(());
    for (zone, changes) in by_zone {
        let result = writer.publish(zone, &changes).await;
        outcome = outcome.and(result);
    }
    outcome
}
