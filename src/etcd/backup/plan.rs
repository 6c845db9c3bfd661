//! When to take, verify and delete backups. Nothing here does I/O or reads a clock.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Demand,
    archive::{BackupName, Catalog},
    attempts::Attempts,
    conditions::{self, BackupCondition},
    expiry::Expired,
};
use crate::{etcd::state::View, model::ClusterKey};

/// Each further master waits a tenth of the interval longer before it stands in for the leader's
/// agent, but at least this long.
const MIN_GRACE: Duration = Duration::from_secs(10);
/// The most that each further master adds to the wait.
const MAX_GRACE: Duration = Duration::from_secs(60);

/// The settings that the schedule of one cluster depends on.
pub struct Policy {
    pub key: ClusterKey,
    pub interval: Duration,
    pub verify_interval: Duration,
    pub retention: Duration,
    pub hourly_retention: Duration,
    pub change_retention: Duration,
}

/// The backups that the schedule counts.
#[derive(Clone)]
pub struct CountedBackups {
    pub catalog: Catalog,
    /// The newest backup, if it was left out for being dated in the future.
    misdated: Option<BackupName>,
    /// What can be deleted, or why that is not known.
    pub expired: Result<Expired, String>,
}

impl CountedBackups {
    /// A backup from a clock that is ahead must delay neither the next backups nor their upkeep,
    /// so those dated after `read_at` are left out.
    pub fn new(mut catalog: Catalog, read_at: Timestamp) -> Self {
        let misdated = catalog.drop_future(read_at);
        Self {
            catalog,
            misdated,
            expired: Ok(Expired::default()),
        }
    }
}

/// This node, as one of those that could take the next backup.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// 0 for the leader's agent. See [`rank`].
    pub rank: u32,
    /// Since when this node has been able to take a backup.
    pub since: Timestamp,
}

impl Candidate {
    /// When this node takes a backup, unless another appears first.
    pub fn due(&self, catalog: &Catalog, interval: Duration) -> Timestamp {
        let grace = (interval / 10).clamp(MIN_GRACE, MAX_GRACE) * self.rank;
        let due = match catalog.newest() {
            Some((newest, _)) => self.since.max(newest.time + interval),
            None => self.since,
        };
        due + grace
    }
}

/// This node's place among the voters: the leader first, then by name. `None` if it is no voter.
pub fn rank(view: &View) -> Option<u32> {
    let quorum = view.quorum.as_ref()?;
    let mut voters = Vec::from_iter(quorum.voters());
    voters.sort_by_key(|voter| quorum.leader_name() != Some(voter));
    let position = voters.iter().position(|voter| voter == view.me())?;
    position.try_into().ok()
}

/// One thing to do. Verifying and deleting are together called upkeep.
#[derive(Clone, Debug, PartialEq)]
pub enum BackupTask {
    Verify(BackupName),
    Delete(Expired),
    /// With the demand that it meets, if it is ahead of the schedule or starts a chain.
    Create(Option<Demand>),
}

/// What [`plan`] decided.
pub struct Schedule {
    pub next: NextStep,
    /// The attempts that still matter, to pass to the next call.
    pub attempts: Attempts,
}

/// Whether there is anything to do.
#[derive(Debug)]
pub enum NextStep {
    /// Do these in order. There is at least one.
    Run(Vec<BackupTask>),
    /// Report the conditions, and sleep until the next backup is due.
    Wait {
        until: Timestamp,
        conditions: Vec<BackupCondition>,
    },
}

/// Decides what this node does next: the upkeep that it has yet to try, then a backup if due.
pub fn plan(
    policy: &Policy,
    backups: &CountedBackups,
    candidate: Candidate,
    demands: &[Demand],
    attempts: &Attempts,
    now: Timestamp,
) -> Schedule {
    let catalog = &backups.catalog;
    let newest = catalog.newest().map(|(name, _)| name);
    let is_leader = candidate.rank == 0;

    let mut attempts = attempts.clone();
    let mut tasks = attempts.outstanding(upkeep(policy, backups, now), newest, is_leader);
    let mut due = attempts.postpone(candidate.due(catalog, policy.interval), policy.interval);
    let unmet = demands
        .iter()
        .find_map(|demand| Some((demand, demand.due(catalog, now)?)));
    let unmet = unmet.map(|(demand, time)| (demand, attempts.postpone(time, policy.interval)));
    match unmet {
        // Writes are at risk until it is taken, so upkeep waits.
        Some((demand, time)) if now >= time => {
            tasks = vec![BackupTask::Create(Some(demand.clone()))]
        }
        _ if now >= due => tasks.push(BackupTask::Create(None)),
        Some((_, time)) => due = due.min(time),
        None => {}
    }

    let next = if tasks.is_empty() {
        let mut conditions = conditions::of_catalog(catalog, &policy.key);
        conditions.extend(attempts.failures().map(BackupCondition::Failed));
        match &backups.expired {
            Ok(expired) => conditions.extend(expired.lock.map(BackupCondition::Locked)),
            Err(why) => conditions.push(BackupCondition::NoRetention(why.clone())),
        }
        conditions.extend(backups.misdated.map(BackupCondition::FromTheFuture));
        NextStep::Wait {
            until: due,
            conditions,
        }
    } else {
        NextStep::Run(tasks)
    };
    Schedule { next, attempts }
}

/// The verification and the deletions that the catalog calls for, in order.
fn upkeep(policy: &Policy, backups: &CountedBackups, now: Timestamp) -> Vec<BackupTask> {
    let catalog = &backups.catalog;
    let mut tasks = Vec::new();
    if let Some((newest, entry)) = catalog.newest()
        && !entry.verified
        && !entry.damaged
        && !is_covered(catalog, newest, policy.verify_interval, now)
    {
        tasks.push(BackupTask::Verify(newest));
    }
    if let Ok(expired) = &backups.expired
        && !expired.is_empty()
    {
        tasks.push(BackupTask::Delete(expired.clone()));
    }
    tasks
}

/// Whether a recent verification makes one of `newest` unnecessary. It does not once the keys have
/// doubled: verifying a new, nearly empty cluster proves little.
fn is_covered(catalog: &Catalog, newest: BackupName, interval: Duration, now: Timestamp) -> bool {
    let Some(verified) = catalog.newest_verified() else {
        return false;
    };
    let has_outgrown_it = match (catalog.keys_of(newest), catalog.keys_of(verified)) {
        (Some(keys), Some(verified_keys)) => keys > verified_keys.saturating_mul(2),
        _ => false,
    };
    now < verified.time + interval && !has_outgrown_it
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
