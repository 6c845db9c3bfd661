//! Which of the objects to prune must have gone before their controller may.

use std::collections::BTreeMap;

use super::claims::ClaimedObjects;
use crate::object::{ObjectId, Stage};
use crate::observe::Observation;
use crate::observe::live::{Live, Lookup};
use crate::state::AddonId;

/// Each object to wait for, with the finalizer that holds it. A CRD waits for its objects' instead.
pub(super) fn first_to_go(
    observation: &Observation,
    claims: &ClaimedObjects,
    addon: &AddonId,
    going: &[(ObjectId, Live)],
) -> BTreeMap<ObjectId, Option<Box<str>>> {
    let has_workload = going
        .iter()
        .any(|(id, live)| stage(id) == Stage::Workload && !live.terminating);
    let mut first = BTreeMap::new();
    for (id, live) in going {
        if live.finalizer.is_some() || (id.kind.is_crd() && has_workload) {
            first.insert(id.clone(), live.finalizer.clone());
        }
    }
    if has_workload {
        first.extend(left_by_other_addons(observation, claims, addon));
    }
    first
}

/// Objects of this addon's CRDs that other addons have dropped, and that have a finalizer.
fn left_by_other_addons(
    observation: &Observation,
    claims: &ClaimedObjects,
    addon: &AddonId,
) -> Vec<(ObjectId, Option<Box<str>>)> {
    let cluster = &observation.cluster;
    let own = observation
        .inventory(addon)
        .into_iter()
        .flat_map(|inventory| inventory.objects.keys());
    let crds: Vec<_> = own.filter(|id| id.kind.is_crd()).collect();
    let mut found = Vec::new();
    for (_, inventory) in cluster
        .ledger
        .inventories
        .iter()
        .filter(|(other, _)| *other != addon)
    {
        for id in inventory
            .objects
            .keys()
            .filter(|id| !claims.objects.contains(id))
        {
            if crds
                .iter()
                .any(|crd| cluster.discovery.may_define(&crd.name, &id.kind))
                && let Lookup::Present(live) = observation.lookup(id)
                && live.finalizer.is_some()
                && live.prunable != Some(false)
            {
                found.push((id.clone(), live.finalizer));
            }
        }
    }
    found
}

/// Whether a controller may be this object, or need it.
pub(super) fn may_serve_others(id: &ObjectId) -> bool {
    stage(id) < Stage::Custom
}

fn stage(id: &ObjectId) -> Stage {
    Stage::of(&id.kind, false)
}
