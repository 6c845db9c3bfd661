//! How the installed addons stand, from the cluster alone: no channel is read.

use crate::state::Stamp;
use std::collections::HashMap;

use super::Observation;
use super::catalog::Catalog;
use super::cluster::Cluster;
use super::live::{self, Lookup};
use crate::api::{ApiError, Reader};
use crate::health::Health;
use crate::object::ObjectId;
use crate::state::history::{History, Release};
use crate::state::{AddonId, Inventory, Record};

/// An addon that has a record or an inventory.
pub(crate) struct Installed<'a> {
    pub id: &'a AddonId,
    /// Missing if the addon has never been applied in full.
    pub record: Option<&'a Record>,
    /// The objects that were deleted or edited; none if that cannot be told.
    pub drift: Option<Vec<String>>,
    /// Of the worst object.
    pub health: Health,
    /// The release that a rollback keeps it at.
    pub held: Option<&'a Release>,
}

impl Observation {
    /// Looks up the inventories of the addons with these names, or of all.
    pub async fn of_installed(reader: &Reader, names: &[String]) -> Result<Self, ApiError> {
        let mut observation =
            Self::without_objects(Catalog::default(), Cluster::read(reader).await?, "");
        let Cluster {
            ledger, discovery, ..
        } = &observation.cluster;
        let inventories = ledger
            .inventories
            .iter()
            .filter(|(id, _)| names.is_empty() || names.contains(&id.name));
        let ids = inventories.flat_map(|(_, inventory)| inventory.objects.keys());
        let served: HashMap<_, _> = ids
            .filter_map(|id| Some((id.clone(), discovery.find(&id.kind, None).ok()?)))
            .collect();
        observation.objects = live::metadata(reader, served.into_iter().collect()).await;
        observation.look_closer(reader, |_| true).await;
        Ok(observation)
    }

    /// The installed addons with these names, or all of them.
    pub fn installed(&self, names: &[String]) -> Vec<Installed<'_>> {
        let mut ids: Vec<_> = self.cluster.records.keys().collect();
        ids.extend(self.cluster.ledger.inventories.keys());
        ids.retain(|id| names.is_empty() || names.contains(&id.name));
        ids.sort();
        ids.dedup();
        let installed = |id| {
            let (drift, health) = match self.inventory(id) {
                Some(inventory) => (self.drift(inventory), self.health(inventory)),
                None => (
                    None,
                    Health::Unknown(
                        "it has no inventory until this program applies its channel".into(),
                    ),
                ),
            };
            Installed {
                id,
                record: self.cluster.records.get(id),
                drift,
                health,
                held: self
                    .cluster
                    .ledger
                    .histories
                    .get(id)
                    .and_then(History::held),
            }
        };
        ids.into_iter().map(installed).collect()
    }

    fn drift(&self, inventory: &Inventory) -> Option<Vec<String>> {
        let mut drift = Vec::new();
        let mut unknown = inventory.content_hash.is_empty();
        for (id, stamp) in inventory.applied() {
            match self.lookup(id) {
                Lookup::Present(live) if live.stamp.owns_as(stamp) => {}
                Lookup::Present(_) => drift.push(format!("{id} was edited")),
                Lookup::Absent => drift.push(format!("{id} was deleted")),
                Lookup::Unknown(_) => unknown = true,
            }
        }
        if unknown && drift.is_empty() {
            return None;
        }
        Some(drift)
    }

    /// That of the worst object.
    pub fn health(&self, inventory: &Inventory) -> Health {
        if inventory.content_hash.is_empty() {
            return Health::Unhealthy("it has not been applied in full".into());
        }
        let of_object = |id: &ObjectId| {
            let health = match self.lookup(id) {
                Lookup::Present(live) if live.terminating => {
                    Health::Unhealthy("being deleted".into())
                }
                Lookup::Present(_) => match self.rollouts.get(id) {
                    Some(rollout) => rollout.health.clone(),
                    None => Health::Healthy,
                },
                Lookup::Absent => Health::Unhealthy("missing".into()),
                Lookup::Unknown(cause) => Health::Unknown(cause),
            };
            health.about(id)
        };
        let is_going = |id| matches!(self.lookup(id), Lookup::Present(live) if live.terminating);
        let objects = inventory.objects.iter();
        let counted = objects.filter(|(id, stamp)| stamp.is_wanted() || is_going(id));
        let mut least = Health::Healthy;
        if inventory.objects.values().any(Stamp::is_pending) {
            least = Health::Unhealthy("its release has not been applied in full".into());
        }
        counted
            .map(|(id, _)| of_object(id))
            .fold(least, Health::max)
    }
}
