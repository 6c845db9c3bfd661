//! Plans `delete addon`.

use super::claims::ClaimedObjects;
use super::prune::{Leftovers, PruneRules};
use super::{Cause, Condition, Edit, Finish, Job, Policy, Verdict};
use crate::observe::Observation;
use crate::state::AddonId;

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
    let rules = PruneRules {
        prune_data: policy.prune_data,
        ..PruneRules::default()
    };
    leftovers.judge(observation, &claims, addon, candidates, &rules);
    let is_last = !wait_for_the_rest(&mut leftovers.conditions);
    if all_seen && is_last && !leftovers.kept.is_empty() {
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
    let mut finish = Finish {
        prunes: leftovers.prunes,
        ..Finish::empty()
    };
    if is_last {
        finish.inventory = Edit::Remove;
        finish.record = Edit::Remove;
    }
    let storage = observation.cluster.ledger.storage(addon);
    let has_work = all_seen && (is_last || !finish.prunes.is_empty());
    let job = has_work.then(|| Job::without_manifest(addon, Cause::Removal, finish, storage));
    Verdict {
        name: addon.name.clone(),
        conditions: leftovers.conditions,
        job,
        ..Verdict::default()
    }
}

/// Whether another pass is needed. Nobody would come back to an object once its addon is forgotten.
fn wait_for_the_rest(conditions: &mut Vec<Condition>) -> bool {
    if conditions
        .iter()
        .any(|condition| matches!(condition, Condition::Finalizing { .. }))
    {
        return true;
    }
    let held = conditions.iter().find_map(|condition| match condition {
        Condition::Kept(id, reason) if reason.is_passing() => Some(Condition::InUse(id.clone())),
        _ => None,
    });
    let is_held = held.is_some();
    conditions.extend(held);
    is_held
}
