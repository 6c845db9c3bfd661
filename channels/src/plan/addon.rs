//! Plans one addon, and minds its pause, its retries and its rollback.

use super::claims::ClaimedObjects;
use super::draft::Draft;
use super::usable::usable_manifest;
use super::{Condition, Context, Verdict, history};
use crate::error::join_briefly;
use crate::observe::catalog::Addon;
use crate::observe::live::Lookup;
use crate::observe::targets::{Role, Target};
use crate::state::history::Rollback;

/// Decides what one addon needs, and holds its job back during a pause or a retry backoff.
pub(super) fn plan(
    context: &Context,
    claims: &ClaimedObjects,
    addon: &Addon,
    targets: &[Target],
) -> Verdict {
    let name = &addon.id.name;
    let cluster = &context.observation.cluster;
    let applied = context
        .observation
        .inventory(&addon.id)
        .filter(|it| !it.content_hash.is_empty());
    let mut verdict = Verdict {
        name: name.clone(),
        installed: cluster.records.get(&addon.id).cloned(),
        health: applied.map(|inventory| context.observation.health(inventory)),
        ..Verdict::default()
    };
    let manifest = match usable_manifest(context, addon) {
        Ok(manifest) => manifest,
        Err(condition) => {
            verdict.conditions.push(condition);
            return verdict;
        }
    };

    let mut verdict =
        Draft::of(context, addon, targets, verdict).conclude(claims, manifest, targets);
    if let Some(rollback) = &addon.rollback {
        verdict
            .conditions
            .extend(rolled_back(context, addon, rollback, targets));
    }

    if let Some(until) = cluster.ledger.paused_until(name, context.now) {
        if let Some(job) = verdict.job.take() {
            verdict.withheld.extend(job.applies);
        }
        let addon = name.clone();
        verdict.conditions = vec![Condition::Paused { addon, until }];
        return verdict;
    }
    history::roll_back_if_due(context, addon, &mut verdict);
    if let Some(job) = &verdict.job
        && let Some(failure) = context.memory.last_failure(job)
    {
        if let Some(error) = &failure.error {
            verdict.conditions.push(Condition::Failed(error.clone()));
        }
        if context.now < failure.retry_at {
            verdict.job = None;
        }
    }

    verdict
}

/// Says that the addon is rolled back, and what that leaves alone.
fn rolled_back(
    context: &Context,
    addon: &Addon,
    rollback: &Rollback,
    targets: &[Target],
) -> Vec<Condition> {
    let mut conditions = Vec::new();
    if rollback.to != rollback.from {
        conditions.push(Condition::RolledBack {
            addon: addon.id.name.clone(),
            rollback: rollback.clone(),
        });
    }
    let mut spared = Vec::new();
    for target in targets.iter().filter(|target| target.role == Role::Spared) {
        if matches!(context.observation.lookup(&target.id), Lookup::Present(_)) {
            spared.push(target.id.to_string());
        }
    }
    if !spared.is_empty() {
        conditions.push(Condition::Warning(format!(
            "a rollback leaves as they are: {}",
            join_briefly(spared)
        )));
    }
    conditions
}

#[cfg(test)]
mod tests;
