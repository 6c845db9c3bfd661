//! Which objects some addon still wants, and so must not be pruned.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::format::hash;
use crate::object::ObjectId;
use crate::observe::Observation;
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
    /// The objects of all manifests. Where a manifest does not tell them, the inventory counts too.
    pub fn of(observation: &'a Observation, now: Timestamp) -> Self {
        let mut claims = Self::of_inventories(observation, |id| {
            !is_described_by_manifest(observation, id, now)
        });
        for (addon, targets) in observation.addons() {
            claims
                .objects
                .extend(targets.iter().map(|target| &target.id));
            claims.record_namespaces.insert(&addon.id.namespace);
        }
        claims.unread = first_unread_source(observation);
        claims
    }

    /// The objects in the inventories of the addons for which `counts` is true.
    pub fn of_inventories(observation: &'a Observation, counts: impl Fn(&AddonId) -> bool) -> Self {
        let mut claims = Self {
            objects: HashSet::new(),
            record_namespaces: [SYSTEM_NAMESPACE].into(),
            unread: None,
        };
        for (id, inventory) in &observation.cluster.ledger.inventories {
            if counts(id) {
                claims.objects.extend(inventory.objects.keys());
                claims.record_namespaces.insert(&id.namespace);
            }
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
        let cluster = &observation.cluster;
        let inventories = cluster.ledger.inventories.iter();
        let others = inventories.filter(|(other, _)| other.name != addon.name);
        let listed = others.flat_map(|(_, inventory)| inventory.objects.keys());
        let mut objects = self.objects.iter().copied().chain(kept).chain(listed);
        if id.kind.is_namespace() {
            self.record_namespaces.contains(id.name.as_str())
                || objects.any(|object| object.namespace == id.name)
        } else if id.kind.is_crd() {
            objects.any(|object| cluster.discovery.may_define(&id.name, &object.kind))
        } else {
            false
        }
    }
}

/// Whether the addon's manifest names all that it wants: the manifest was read, each of its objects
/// has a known place, and the addon is not paused.
fn is_described_by_manifest(observation: &Observation, id: &AddonId, now: Timestamp) -> bool {
    let is_placed = observation.addons().any(|(addon, targets)| {
        addon.id.name == id.name
            && addon.is_read()
            && targets.iter().all(|target| target.resource.is_ok())
    });
    let ledger = &observation.cluster.ledger;
    is_placed && ledger.paused_until(&id.name, now).is_none()
}

/// A channel or manifest that could not be read, and whose objects are not known otherwise.
fn first_unread_source(observation: &Observation) -> Option<String> {
    if let Some(name) = observation.cluster.ledger.unreadable.keys().next() {
        return Some(format!("addon {name}"));
    }
    let catalog = &observation.catalog;
    for channel in &catalog.channels {
        if !matches!(channel.file, Download::Done(_)) {
            return Some(channel.location.short());
        }
    }
    for addon in &catalog.addons {
        if let Some(file) = &addon.outdated {
            return Some(file.clone());
        }
    }
    for addon in &catalog.addons {
        // Only a recorded digest shows that an unread manifest has just what its inventory says.
        let is_known = hash::is_digest(&addon.spec.manifest_hash)
            && !observation.is_changing(addon)
            && observation.inventory(&addon.id).is_some();
        if !addon.is_read() && !is_known {
            return Some(format!("addon {}", addon.id.name));
        }
    }
    None
}
