//! Keeps an addon's history true, and decides when a failed release is rolled back by itself.

use std::time::Duration;

use jiff::Timestamp;

use super::memory::after;
use super::{Cause, Condition, Context, Finish, HistoryChange, Job, Verdict};
use crate::format::manifest::Manifest;
use crate::health::{self, Health};
use crate::observe::catalog::Addon;
use crate::observe::targets::{Role, Target};
use crate::state::history::{History, Outcome, Release, Rollback};

/// A release that has been healthy for this long is not to blame for a later failure. It is more
/// than kubelet's longest pause between restarts, since a crashing pod may be ready for a moment.
const PROBATION: Duration = Duration::from_secs(600);
/// How long a rollout must have been failing before it is rolled back.
const ROLLOUT_GRACE: Duration = Duration::from_secs(30);
/// The same for objects that the API server refuses, as it does while a webhook restarts.
const APPLY_GRACE: Duration = Duration::from_secs(300);
/// A release that fails later than this after it came is left to the operator.
const BLAME_WINDOW: Duration = Duration::from_secs(3600);

/// What the rest of an addon's plan has found.
pub(super) struct Progress<'a> {
    pub health: Option<&'a Health>,
    /// The cluster has the wanted release, and nothing needs an apply.
    pub is_settled: bool,
    /// The job would leave the wanted release applied in full.
    pub will_finish: bool,
}

pub(super) fn change(
    context: &Context,
    addon: &Addon,
    manifest: &Manifest,
    targets: &[Target],
    progress: &Progress,
) -> HistoryChange {
    let ledger = &context.observation.cluster.ledger;
    if ledger.storage(&addon.id).is_shared {
        return HistoryChange::default();
    }
    let stored = ledger.histories.get(&addon.id).cloned().unwrap_or_default();
    let is_known = |newest: &Release| newest.is_same_as(&addon.record, &manifest.content_hash);
    let is_new = addon.rollback.is_none() && !stored.newest().is_some_and(is_known);
    // An earlier copy of the channel may name any release.
    if is_new && addon.outdated.is_some() {
        return HistoryChange::default();
    }
    let installed = installed_release(context, addon, &stored);

    let mut history = stored.clone();
    if let Some(release) = history
        .releases
        .iter_mut()
        .find(|it| Some(it.number) == installed)
        && let Some(health) = progress.health
        && (is_new || (progress.is_settled && context.policy.tracks_outcomes))
    {
        judge(&mut release.outcome, health, is_new, context.now);
    }
    if is_new {
        let number = stored
            .newest()
            .map_or(1, |newest| newest.number.saturating_add(1));
        history.push(new_release(context, addon, manifest, number, installed));
    }
    let mut change = HistoryChange::default();
    if addon.rollback.is_none()
        && let Some(newest) = history.releases.last_mut().filter(|it| !it.applied)
    {
        if let Some(error) = context
            .memory
            .last_error(&addon.id.name, &manifest.content_hash)
        {
            newest.outcome.fail(error, context.now);
        }
        if progress.will_finish {
            change.after = Some((
                once_applied(history.clone(), targets, context.now),
                objects_of(targets),
            ));
        }
    }
    // A first release has none to go back to, so it can wait until it is applied.
    if history != stored && !stored.releases.is_empty() {
        change.before = Some(history);
    }
    change
}

/// The number of the release that the cluster has in full, if that is the one that it should run.
fn installed_release(context: &Context, addon: &Addon, history: &History) -> Option<u32> {
    let inventory = context.observation.inventory(&addon.id)?;
    let running = history.running().filter(|it| it.is_installed(inventory))?;
    Some(running.number)
}

/// A release that is failing as it is replaced counts as failed, however long it has been healthy.
/// Otherwise its successor would be blamed.
fn judge(outcome: &mut Outcome, health: &Health, is_replaced: bool, now: Timestamp) {
    match (&*outcome, health.failure()) {
        (Outcome::Healthy { since }, _) if after(*since, PROBATION) <= now && !is_replaced => {}
        (_, Some(reason)) => outcome.fail(reason, now),
        (Outcome::Unknown | Outcome::Failed { .. }, None) if *health == Health::Healthy => {
            *outcome = Outcome::Healthy { since: now }
        }
        _ => {}
    }
}

fn new_release(
    context: &Context,
    addon: &Addon,
    manifest: &Manifest,
    number: u32,
    follows: Option<u32>,
) -> Release {
    Release {
        number,
        record: addon.record.clone(),
        content_hash: manifest.content_hash.clone(),
        verified: manifest.verified,
        needs_pki: addon.spec.needs_pki,
        needs_rolling_update: addon.spec.needs_rolling_update,
        came: context.now,
        follows,
        applied: false,
        parts: 0,
        outcome: Outcome::Unknown,
    }
}

fn once_applied(mut history: History, targets: &[Target], now: Timestamp) -> History {
    let has_rollout = targets
        .iter()
        .any(|target| health::has_status(&target.id.kind));
    if let Some(newest) = history.releases.last_mut() {
        newest.applied = true;
        newest.outcome = if has_rollout {
            Outcome::Unknown
        } else {
            Outcome::Healthy { since: now }
        };
    }
    history
}

fn objects_of(targets: &[Target]) -> crate::state::archive::Objects {
    let own = targets.iter().filter(|target| target.role != Role::Pki);
    own.map(|target| (target.id.namespace.clone(), target.object.clone()))
        .collect()
}

/// Replaces the verdict's job with a rollback, if one is due, or says when it will be.
pub(super) fn roll_back_if_due(context: &Context, addon: &Addon, verdict: &mut Verdict) {
    let ledger = &context.observation.cluster.ledger;
    let storage = ledger.storage(&addon.id);
    let Some(history) = ledger.histories.get(&addon.id) else {
        return;
    };
    let Some(newest) = history.newest() else {
        return;
    };
    let Outcome::Failed { since, reason } = &newest.outcome else {
        return;
    };
    let Some(earlier) = newest.follows.and_then(|number| history.release(number)) else {
        return;
    };
    let (is_still_failing, grace) = if newest.applied {
        (
            verdict.health.as_ref().and_then(Health::failure).is_some(),
            ROLLOUT_GRACE,
        )
    } else {
        (
            context
                .memory
                .last_error(&addon.id.name, &newest.content_hash)
                .is_some(),
            APPLY_GRACE,
        )
    };
    let is_still_wanted = addon
        .content_hash()
        .is_some_and(|hash| newest.is_same_as(&addon.record, hash));
    let is_allowed =
        context.policy.auto_rollback && !storage.is_shared && history.current_rollback().is_none();
    let is_to_blame = *since <= after(newest.came, BLAME_WINDOW);
    if !(is_allowed
        && is_to_blame
        && is_still_wanted
        && is_still_failing
        && earlier.is_safe_ground())
    {
        return;
    }
    let at = after(*since, grace);
    if context.now < at {
        return verdict.conditions.push(Condition::RollbackDue {
            to: earlier.label(),
            at,
        });
    }
    let cause = Cause::FailedRelease {
        reason: reason.clone(),
        to: earlier.label(),
    };
    let mut job = Job::without_manifest(&addon.id, cause, Finish::empty(), storage);
    job.content_hash = newest.content_hash.clone();
    job.history.rollback = Some(Rollback {
        from: newest.number,
        to: earlier.number,
        at: context.now,
        automatic: true,
    });
    verdict.job = Some(job);
}

#[cfg(test)]
mod tests;
