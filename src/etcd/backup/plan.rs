//! When to take, verify and delete backups.

use std::time::Duration;

use jiff::Timestamp;

use super::archive::{BackupName, Catalog, expired};
use crate::config::BackupSettings;

/// How much longer each further master waits before it stands in for the leader's agent, at least and at most.
const GRACE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));

/// What this node knows of its own part.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// 0 beside the leader, and then by name.
    pub rank: u32,
    /// Since when this node has been able to take a backup.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BackupTask {
    Verify(BackupName),
    Delete(Vec<BackupName>),
}

impl Candidate {
    /// When this node takes a backup, unless another appears first.
    pub fn due(&self, catalog: &Catalog, settings: &BackupSettings) -> Timestamp {
        let grace = (settings.interval / 10).clamp(GRACE.0, GRACE.1) * self.rank;
        let last = catalog
            .newest()
            .map(|(name, _)| name.time + settings.interval);
        last.map_or(self.since, |due| due.max(self.since)) + grace
    }
}

/// What follows a new backup, in order.
pub fn upkeep(catalog: &Catalog, settings: &BackupSettings, now: Timestamp) -> Vec<BackupTask> {
    let mut tasks = Vec::new();
    if let Some((newest, entry)) = catalog.newest()
        && !entry.verified
        && !entry.damaged
        && !is_covered(catalog, newest, settings.verify_interval, now)
    {
        tasks.push(BackupTask::Verify(newest));
    }
    let old = expired(catalog, settings.retention);
    if !old.is_empty() {
        tasks.push(BackupTask::Delete(old));
    }
    tasks
}

/// Whether a recent verification speaks for `newest` too. That of a new, nearly empty cluster soon proves little.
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
mod tests {
    use super::*;
    use crate::etcd::backup::archive::Entry;

    fn is_covered_with(verified_keys: i64, keys: i64, now: i64) -> bool {
        let at = |second| Timestamp::from_second(second).unwrap();
        let entry = |keys, verified| Entry {
            size: Some(1),
            has_meta: true,
            verified,
            keys: Some(keys),
            ..Entry::default()
        };
        let newest = BackupName::at(at(10));
        let entries = [
            (BackupName::at(at(0)), entry(verified_keys, true)),
            (newest, entry(keys, false)),
        ]
        .into();
        is_covered(
            &Catalog {
                entries,
                ..Catalog::default()
            },
            newest,
            Duration::from_secs(100),
            at(now),
        )
    }

    #[test]
    fn a_verification_lasts_until_it_is_old_or_the_keys_have_doubled() {
        assert!(is_covered_with(0, 0, 20) && is_covered_with(400, 800, 20));
        assert!(!is_covered_with(0, 1, 20) && !is_covered_with(400, 801, 20));
        assert!(!is_covered_with(400, 400, 100));
    }
}
