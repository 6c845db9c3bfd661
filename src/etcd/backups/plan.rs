//! When to take, verify and delete backups.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    backup::{BackupName, Catalog, expired},
    config::BackupSettings,
    reconcile::{Assessment, Condition},
};

/// How much longer each further master waits before it stands in for the leader's agent, at least and at most.
const GRACE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));

/// What this node knows of its own part.
#[derive(Clone, Copy)]
pub struct Turn {
    /// 0 beside the leader, and then by name.
    pub rank: u32,
    /// Since when this node has been able to take a backup.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Chore {
    Take,
    Verify(BackupName),
    Delete(Vec<BackupName>),
}

impl Turn {
    /// When this node takes a backup, unless another appears first.
    pub fn due(&self, catalog: &Catalog, settings: &BackupSettings) -> Timestamp {
        let grace = (settings.interval / 10).clamp(GRACE.0, GRACE.1) * self.rank;
        let last = catalog.newest().map(|(name, _)| name.time + settings.interval);
        last.map_or(self.since, |due| due.max(self.since)) + grace
    }
}

/// What follows a new backup, in order.
pub fn upkeep(catalog: &Catalog, settings: &BackupSettings, now: Timestamp) -> Vec<Chore> {
    let is_fresh = |verified: BackupName| now < verified.time + settings.verify_interval;
    let unchecked = catalog.newest().filter(|(_, entry)| !entry.verified && !entry.damaged);
    let verify =
        unchecked.filter(|_| !catalog.newest_verified().is_some_and(is_fresh)).map(|(name, _)| Chore::Verify(name));
    let old = expired(catalog, settings.retention);
    verify.into_iter().chain((!old.is_empty()).then_some(Chore::Delete(old))).collect()
}

#[derive(Debug, thiserror::Error)]
pub enum BackupCondition {
    #[error("the newest is {newest}; {}", verified.map_or("none is verified yet".to_owned(), |name| format!("the newest verified is {name}")))]
    Current { newest: BackupName, verified: Option<BackupName> },
    #[error("for this node's member to serve")]
    NoMember,
    #[error("for the agent beside the leader to take the first backup")]
    ForLeader,
    #[error("backup {0} did not restore, and no later one is verified")]
    Damaged(BackupName),
    #[error("backup {0} is dated after this node's clock, and is not counted")]
    FromTheFuture(BackupName),
    /// It is tried again after the next backup.
    #[error("{0}")]
    Setback(String),
}

pub fn standing(catalog: &Catalog) -> Vec<BackupCondition> {
    let Some((newest, _)) = catalog.newest() else { return vec![BackupCondition::ForLeader] };
    let verified = catalog.newest_verified();
    match catalog.whole().rfind(|(name, entry)| entry.damaged && Some(*name) > verified) {
        Some((name, _)) => vec![BackupCondition::Damaged(name)],
        None => vec![BackupCondition::Current { newest, verified }],
    }
}

impl Condition for BackupCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Current { .. } => Assessment::Ok,
            Self::NoMember | Self::ForLeader => Assessment::Waiting(None),
            Self::Damaged(_) => {
                Assessment::blocked("`kubeboot backup list` says why; then `kubeboot backup create` and `verify`")
            }
            Self::FromTheFuture(_) => {
                Assessment::skipped("correct the clock that is wrong, and delete the backups that it misdated")
            }
            Self::Setback(_) => Assessment::failed("check the backup store; it is tried again after the next backup"),
        }
    }
}
