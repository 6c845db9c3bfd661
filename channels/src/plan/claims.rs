//! Which objects some addon still wants, and so must not be pruned.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::format::hash;
use crate::object::ObjectId;
use crate::observe::Observation;
use crate::observe::catalog::Addon;
use crate::source::Download;
use crate::state::{AddonId, SYSTEM_NAMESPACE};

/// Every object that some addon wants, or may want.
pub(super) struct ClaimedObjects<'a> {
    pub objects: HashSet<&'a ObjectId>,
    /// Namespaces in which records are kept.
    record_namespaces: HashSet<&'a str>,
    /// A new file that could not be read, and so might claim anything.
    pub unread: Option<String>,
}

impl<'a> ClaimedObjects<'a> {
    pub fn of(observation: &'a Observation, now: Timestamp) -> Self {
        let (catalog, ledger) = (&observation.catalog, &observation.cluster.ledger);
        let is_read = |addon: &Addon| matches!(addon.manifest, Download::Done(_));
        let speaks_for_itself = |id: &AddonId| {
            let is_placed = |(addon, targets): (&Addon, &[crate::observe::targets::Target])| {
                addon.id.name == id.name
                    && is_read(addon)
                    && targets.iter().all(|target| target.resource.is_ok())
            };
            observation.addons().any(is_placed) && ledger.paused_until(&id.name, now).is_none()
        };
        let mut claims = Self::of_inventories(observation, |id| !speaks_for_itself(id));
        claims.objects.extend(
            observation
                .targets
                .iter()
                .flatten()
                .map(|target| &target.id),
        );
        claims.record_namespaces.extend(
            catalog
                .addons
                .iter()
                .map(|addon| addon.id.namespace.as_str()),
        );

        let channels = catalog
            .channels
            .iter()
            .filter(|channel| !matches!(channel.file, Download::Done(_)));
        // Only a recorded digest shows that an unread manifest has just what its inventory says.
        let is_known = |addon: &Addon| {
            hash::is_digest(&addon.spec.manifest_hash)
                && !observation.is_changing(addon)
                && observation.inventory(&addon.id).is_some()
        };
        let addons = catalog
            .addons
            .iter()
            .filter(|addon| !is_read(addon) && !is_known(addon));
        let mut unread = channels
            .map(|channel| channel.location.short())
            .chain(
                catalog
                    .addons
                    .iter()
                    .filter_map(|addon| addon.outdated.clone()),
            )
            .chain(addons.map(|addon| format!("addon {}", addon.id.name)));
        Self {
            unread: unread.next(),
            ..claims
        }
    }

    pub fn of_inventories(observation: &'a Observation, counts: impl Fn(&AddonId) -> bool) -> Self {
        let mut claims = Self {
            objects: HashSet::new(),
            record_namespaces: [SYSTEM_NAMESPACE].into(),
            unread: None,
        };
        for (id, inventory) in observation
            .cluster
            .ledger
            .inventories
            .iter()
            .filter(|(id, _)| counts(id))
        {
            claims.objects.extend(inventory.objects.keys());
            claims.record_namespaces.insert(&id.namespace);
        }
        claims
    }

    /// Whether deleting this namespace or CRD would take a claimed or a kept object with it.
    pub fn depend_on(
        &self,
        id: &ObjectId,
        kept: &[ObjectId],
        addon: &AddonId,
        observation: &Observation,
    ) -> bool {
        let others = observation
            .cluster
            .ledger
            .inventories
            .iter()
            .filter(|(other, _)| other.name != addon.name);
        let listed = others.flat_map(|(_, inventory)| inventory.objects.keys());
        let mut objects = self.objects.iter().copied().chain(kept).chain(listed);
        if id.kind.is_namespace() {
            self.record_namespaces.contains(id.name.as_str())
                || objects.any(|object| object.namespace == id.name)
        } else {
            id.kind.is_crd()
                && objects.any(|object| {
                    observation
                        .cluster
                        .discovery
                        .may_define(&id.name, &object.kind)
                })
        }
    }
}
