//! Decides what to delete. Any doubt keeps an object.

use std::collections::BTreeMap;

use super::claims::ClaimedObjects;
use super::condition::KeepReason;
use super::{Cause, Condition, Context, Edit, Finish, Job, Policy, Prune, Verdict};
use crate::format::manifest::Manifest;
use crate::object::ObjectId;
use crate::observe::Observation;
use crate::observe::catalog::Addon;
use crate::observe::live::{Live, Lookup};
use crate::state::{AddonId, LEDGER, SYSTEM_NAMESPACE, Stamp};

/// What becomes of the objects that have left a manifest.
#[derive(Default)]
pub(super) struct Leftovers {
    pub prunes: Vec<Prune>,
    /// These stay in the inventory, to be looked at again.
    pub kept: BTreeMap<ObjectId, Stamp>,
    pub conditions: Vec<Condition>,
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
                let is_ledger = id.namespace == SYSTEM_NAMESPACE && id.name == LEDGER;
                if !claims.objects.contains(id) && !live.controlled && !is_ledger {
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
    leftovers.judge(observation, claims, policy, &addon.id, candidates, doubt);
    Ok(leftovers)
}

/// Whether the live object is the one in the inventory, or one that we have applied since.
fn is_ours(listed: &Stamp, live: &Live) -> bool {
    live.stamp.uid == listed.uid || live.applied_by_us
}

impl Leftovers {
    /// The unclaimed objects of an inventory that exist, and that nobody has replaced with their
    /// own.
    fn still_ours(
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

    /// Prunes or keeps each candidate. With a `doubt`, all are kept.
    fn judge(
        &mut self,
        observation: &Observation,
        claims: &ClaimedObjects,
        policy: &Policy,
        addon: &AddonId,
        candidates: BTreeMap<ObjectId, Live>,
        doubt: Option<KeepReason>,
    ) {
        let mut candidates: Vec<_> = candidates
            .into_iter()
            .filter(|(_, live)| !live.terminating)
            .collect();
        // Judge namespaces and CRDs last: they stay if an object in them is kept.
        candidates.sort_by_key(|(id, _)| id.kind.is_namespace() || id.kind.is_crd());
        let mut staying: Vec<_> = self.kept.keys().cloned().collect();
        for (id, live) in candidates {
            let reason = match live.prunable {
                Some(false) => Some(KeepReason::OptedOut),
                None if id.kind.holds_data() && !policy.prune_data => Some(KeepReason::HoldsData),
                _ if claims.depend_on(&id, &staying, addon, observation) => {
                    Some(KeepReason::StillUsed)
                }
                _ => doubt.clone(),
            };
            if let Some(reason) = reason {
                // What a spec merely selects must not become ours: the spec may be wrong.
                let listed = observation
                    .inventory(addon)
                    .and_then(|inventory| inventory.objects.get(&id));
                if listed.is_some_and(|stamp| is_ours(stamp, &live)) {
                    let stamp = Stamp {
                        uid: live.stamp.uid,
                        fields: String::new(),
                    };
                    self.kept.insert(id.clone(), stamp);
                }
                staying.push(id.clone());
                self.conditions.push(Condition::Kept(id, reason));
            } else if let Ok(resource) = observation.cluster.discovery.find(&id.kind, None) {
                self.prunes.push(Prune {
                    id,
                    resource,
                    uid: live.stamp.uid,
                });
            }
        }
    }
}

/// Removes an addon on request: its objects, then its inventory and its record.
pub(crate) fn removal(observation: &Observation, addon: &AddonId, policy: &Policy) -> Verdict {
    // An unreadable inventory, even of another addon, might claim any object.
    if let Some(problem) = observation.cluster.ledger.unreadable.values().next() {
        let conditions = vec![Condition::Refused(problem.clone())];
        return Verdict {
            name: addon.name.clone(),
            conditions,
            ..Verdict::default()
        };
    }
    let claims = ClaimedObjects::of_inventories(observation, |other| other.name != addon.name);
    let mut leftovers = Leftovers::default();
    let candidates = leftovers.still_ours(observation, &claims, addon);
    let all_seen = leftovers.conditions.is_empty();
    leftovers.judge(observation, &claims, policy, addon, candidates, None);
    if all_seen && !leftovers.kept.is_empty() {
        let warning = "once the addon is removed, what is kept can only be deleted by hand";
        leftovers
            .conditions
            .push(Condition::Warning(warning.into()));
    }
    if observation.inventory(addon).is_none() {
        leftovers
            .conditions
            .push(Condition::NoInventory(addon.name.clone()));
    }
    let job = all_seen.then(|| Job {
        addon: addon.clone(),
        source: String::new(),
        content_hash: String::new(),
        cause: Cause::Removal,
        may_delete: true,
        intent: None,
        applies: Vec::new(),
        finish: Some(Finish {
            prunes: leftovers.prunes,
            mark_nodes: None,
            inventory: Edit::Remove,
            record: Edit::Remove,
        }),
    });
    Verdict {
        name: addon.name.clone(),
        conditions: leftovers.conditions,
        job,
        ..Verdict::default()
    }
}

#[cfg(test)]
mod tests;
