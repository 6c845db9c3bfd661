//! Decides what to delete. Any doubt keeps an object.

use std::collections::BTreeMap;

use super::claims::ClaimedObjects;
use super::condition::KeepReason;
use super::{Condition, Context, Prune, sequence};
use crate::format::manifest::Manifest;
use crate::object::ObjectId;
use crate::observe::Observation;
use crate::observe::catalog::Addon;
use crate::observe::live::{Live, Lookup};
use crate::state::ledger::is_bookkeeping;
use crate::state::{AddonId, Stamp};

/// What becomes of the objects that have left a manifest.
#[derive(Default)]
pub(super) struct Leftovers {
    pub prunes: Vec<Prune>,
    /// These stay in the inventory, to be looked at again.
    pub kept: BTreeMap<ObjectId, Stamp>,
    pub conditions: Vec<Condition>,
}

/// How far one addon's pruning may go.
#[derive(Default)]
pub(super) struct PruneRules {
    pub prune_data: bool,
    pub is_rollback: bool,
    /// With this, everything is kept.
    pub doubt: Option<KeepReason>,
}

/// What the addon once applied, or its `prune` spec selects, and no manifest has any more.
pub(super) fn leftovers(
    context: &Context,
    claims: &ClaimedObjects,
    addon: &Addon,
    manifest: &Manifest,
) -> Result<Leftovers, Condition> {
    let Context {
        observation,
        policy,
        ..
    } = context;
    let mut leftovers = Leftovers::default();
    let mut candidates = leftovers.still_ours(observation, claims, &addon.id);
    match observation.matches.get(&addon.id) {
        Some(Err(cause)) => {
            return Err(Condition::Unreadable {
                what: "what to prune".into(),
                cause: cause.clone(),
            });
        }
        Some(Ok(selected)) => {
            for (id, live) in selected {
                if !claims.objects.contains(id) && !live.controlled && !is_bookkeeping(id) {
                    candidates.insert(id.clone(), live.clone());
                }
            }
        }
        None => {}
    }
    for spec in &addon.spec.prune.kinds {
        if spec.is_selective() {
            continue;
        }
        let warning = format!(
            "the prune entry for {} has no selector; only what this addon applied is pruned",
            spec.kind
        );
        leftovers.conditions.push(Condition::Warning(warning));
    }
    let doubt = if manifest.verified || policy.prune_unverified {
        claims.unread.clone().map(KeepReason::MayHaveMoved)
    } else {
        Some(KeepReason::Unverified)
    };
    let rules = PruneRules {
        prune_data: policy.prune_data,
        is_rollback: addon.rollback.is_some(),
        doubt,
    };
    leftovers.judge(observation, claims, &addon.id, candidates, &rules);
    Ok(leftovers)
}

/// Whether the live object is the one in the inventory, or one that we have applied since.
fn is_ours(listed: &Stamp, live: &Live) -> bool {
    live.stamp.uid == listed.uid || live.applied_by_us
}

impl Leftovers {
    /// The unclaimed objects of an inventory that exist, and that nobody has replaced with their
    /// own.
    pub fn still_ours(
        &mut self,
        observation: &Observation,
        claims: &ClaimedObjects,
        addon: &AddonId,
    ) -> BTreeMap<ObjectId, Live> {
        let mut ours = BTreeMap::new();
        let listed = observation
            .inventory(addon)
            .into_iter()
            .flat_map(|inventory| &inventory.objects);
        for (id, stamp) in listed.filter(|(id, _)| !claims.objects.contains(id)) {
            match observation.lookup_to_prune(id) {
                Lookup::Present(live) if is_ours(stamp, &live) => {
                    ours.insert(id.clone(), live);
                }
                Lookup::Present(_) | Lookup::Absent => {}
                Lookup::Unknown(cause) => {
                    self.kept.insert(id.clone(), stamp.clone());
                    self.conditions.push(Condition::Unreadable {
                        what: id.to_string(),
                        cause,
                    });
                }
            }
        }
        ours
    }

    /// Prunes or keeps each candidate.
    pub fn judge(
        &mut self,
        observation: &Observation,
        claims: &ClaimedObjects,
        addon: &AddonId,
        candidates: BTreeMap<ObjectId, Live>,
        rules: &PruneRules,
    ) {
        let is_listed = |id: &ObjectId, live: &Live| {
            let listed = observation
                .inventory(addon)
                .and_then(|inventory| inventory.objects.get(id));
            listed.is_some_and(|stamp| is_ours(stamp, live))
        };
        let mut candidates = Vec::from_iter(candidates);
        // Judge namespaces and CRDs last: they stay if an object in them is kept.
        candidates.sort_by_key(|(id, _)| id.kind.is_namespace() || id.kind.is_crd());
        let mut staying: Vec<_> = self.kept.keys().cloned().collect();
        let mut going = Vec::new();
        for (id, live) in candidates {
            let is_in_use = || claims.depend_on(&id, &staying, addon, observation);
            let reason = match live.prunable {
                _ if live.terminating => None,
                Some(false) => Some(KeepReason::OptedOut),
                _ if rules.is_rollback && id.kind.may_lead_to_data() => {
                    Some(KeepReason::RolledBack)
                }
                None if id.kind.holds_data() && !rules.prune_data => Some(KeepReason::HoldsData),
                _ if is_in_use() => Some(KeepReason::StillUsed),
                _ => rules
                    .doubt
                    .clone()
                    .or_else(|| used_by_pod(observation, &id)),
            };
            let Some(reason) = reason else {
                if !live.terminating || is_listed(&id, &live) {
                    going.push((id, live));
                }
                continue;
            };
            // What a spec merely selects must not become ours, unless it is only a matter of time.
            if is_listed(&id, &live) || reason.is_passing() {
                self.kept.insert(id.clone(), Stamp::held(live.stamp.uid));
            }
            staying.push(id.clone());
            self.conditions.push(Condition::Kept(Box::new(id), reason));
        }
        self.delete_in_order(observation, claims, addon, going);
    }

    /// What needs a controller to let it go is deleted first, and the rest once that has gone.
    fn delete_in_order(
        &mut self,
        observation: &Observation,
        claims: &ClaimedObjects,
        addon: &AddonId,
        going: Vec<(ObjectId, Live)>,
    ) {
        let first = sequence::first_to_go(observation, claims, addon, &going);
        for (id, live) in going {
            let is_first = first.contains_key(&id);
            let after = first
                .keys()
                .next()
                .filter(|_| !is_first && !live.terminating && sequence::may_serve_others(&id));
            if is_first || after.is_some() {
                self.kept
                    .insert(id.clone(), Stamp::held(live.stamp.uid.clone()));
            }
            if let Some(other) = after {
                self.conditions.push(Condition::Kept(
                    Box::new(id),
                    KeepReason::After(other.to_string()),
                ));
            } else if !live.terminating
                && let Ok(resource) = observation.cluster.discovery.find(&id.kind, None)
            {
                self.prunes.push(Prune {
                    id,
                    resource,
                    uid: live.stamp.uid,
                });
            }
        }
        for (object, finalizer) in first {
            self.conditions.push(Condition::Finalizing {
                object: Box::new(object),
                finalizer,
            });
        }
    }
}

fn used_by_pod(observation: &Observation, id: &ObjectId) -> Option<KeepReason> {
    Some(match observation.users.get(id)? {
        Ok(pod) => KeepReason::InUse(pod.to_string()),
        Err(cause) => KeepReason::MayBeInUse(cause.clone()),
    })
}

#[cfg(test)]
mod tests;
