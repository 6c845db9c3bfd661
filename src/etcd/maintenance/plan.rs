//! When to defragment, and how to get out from under a NOSPACE alarm.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    etcd::cluster::Status,
    host::Space,
    model::{HostPath, MemberName},
    reconcile::{Assessment, Condition},
};

const MIB: u64 = 1 << 20;
/// Defragmenting blocks a member, so it must win back at least this much, and a third of the file.
const WORTHWHILE: u64 = 100 * MIB;
/// Left free for etcd's next log segment.
const MARGIN: u64 = 64 * MIB;
/// How long after one attempt to clear NOSPACE the next may start, at first and at most.
const ROUND_SPACING: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(900));
/// A member is left alone for this long after a defragmentation, even one that failed.
const REST: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Compact {
        revision: i64,
    },
    Defragment {
        member: MemberName,
        size: u64,
        in_use: u64,
    },
    /// NOSPACE only. No other alarm is ever disarmed.
    Disarm,
}

#[derive(Debug, thiserror::Error)]
pub enum MaintenanceCondition {
    #[error("the database of {member} is at over {percent}% of its quota of {} MiB", quota / MIB)]
    NearQuota { member: MemberName, percent: u64, quota: u64 },
    #[error("the volume at {path} is over {percent}% full")]
    VolumeFilling { path: HostPath, percent: u64 },
    #[error("the database is truly full: compacted and defragmented, it still fills its quota of {} MiB, so etcd takes no writes", quota / MIB)]
    Full { quota: u64 },
    #[error("the database is not defragmented, since that needs {} MiB free at {path}", needed / MIB)]
    NoRoom { path: HostPath, needed: u64 },
}

impl Condition for MaintenanceCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Full { .. } => Assessment::blocked("delete keys, or raise quotaBytes under etcdClusters"),
            Self::NearQuota { .. } => Assessment::skipped("delete keys, or raise quotaBytes under etcdClusters"),
            Self::VolumeFilling { .. } | Self::NoRoom { .. } => {
                Assessment::skipped("grow it, or remove old data under var/etcd")
            }
        }
    }
}

/// In steps of five, so that each is logged once.
fn percent(part: u64, whole: u64) -> u64 {
    part.saturating_mul(20) / whole.max(1) * 5
}

pub fn warnings(
    member: &MemberName,
    status: Option<&Status>,
    quota: u64,
    path: &HostPath,
    space: Space,
) -> Vec<MaintenanceCondition> {
    let database = status.map(|status| percent(status.db_size, quota)).filter(|percent| *percent >= 80);
    let volume = Some(percent(space.total.saturating_sub(space.free), space.total)).filter(|percent| *percent >= 85);
    let database = database.map(|percent| MaintenanceCondition::NearQuota { member: member.clone(), percent, quota });
    database
        .into_iter()
        .chain(
            volume.map(|percent| MaintenanceCondition::VolumeFilling { path: path.clone(), percent: percent.min(95) }),
        )
        .collect()
}

/// Defragmenting writes a second copy. Only this node's volume can be seen, and the others are taken to be like it.
pub fn check_room(members: &[(MemberName, Status)], path: &HostPath, space: Space) -> Result<(), MaintenanceCondition> {
    let needed = members.iter().map(|(_, status)| status.db_in_use).max().unwrap_or(0).saturating_add(MARGIN);
    if needed <= space.free { Ok(()) } else { Err(MaintenanceCondition::NoRoom { path: path.clone(), needed }) }
}

fn has_no_space(status: &Status) -> bool {
    status.alarms.iter().any(|alarm| alarm == "NOSPACE")
}

fn pays(status: &Status, quota: u64) -> bool {
    let free = status.db_size.saturating_sub(status.db_in_use);
    (free >= WORTHWHILE && free >= status.db_size / 3) || (percent(status.db_size, quota) >= 80 && free >= quota / 10)
}

pub fn may_need_work(status: &Status, quota: u64) -> bool {
    has_no_space(status) || pays(status, quota)
}

/// What has been tried. It is noted when it is planned, so that nothing slow or failing is repeated.
#[derive(Default)]
pub struct Attempts {
    round: Option<Round>,
    defragmented: BTreeMap<MemberName, Duration>,
}

/// One attempt to clear NOSPACE.
struct Round {
    revision: i64,
    began: Duration,
    spacing: Duration,
    defragmented: BTreeSet<MemberName>,
}

impl Attempts {
    /// `members` are all the voters, all healthy, the leader last. `now` counts from any fixed moment.
    pub fn next(
        &mut self,
        members: &[(MemberName, Status)],
        quota: u64,
        now: Duration,
    ) -> Result<Option<Job>, MaintenanceCondition> {
        let defragment = |(member, status): &(MemberName, Status)| Job::Defragment {
            member: member.clone(),
            size: status.db_size,
            in_use: status.db_in_use,
        };
        let statuses = || members.iter().map(|(_, status)| status);
        if statuses().flat_map(|status| &status.alarms).any(|alarm| alarm != "NOSPACE") {
            return Ok(None);
        } else if !statuses().any(has_no_space) {
            self.round = None;
            let has_rested = |member| self.defragmented.get(member).is_none_or(|at| now >= *at + REST);
            let next = members.iter().find(|(member, status)| pays(status, quota) && has_rested(member));
            self.defragmented.extend(next.map(|(member, _)| (member.clone(), now)));
            return Ok(next.map(defragment));
        }
        // Right at the quota, the next write would raise the alarm again.
        let all_fit = statuses().all(|status| percent(status.db_size, quota) < 95);
        let revision = statuses().map(|status| status.revision).max().unwrap_or(0);
        // A follower compacts in its own time, and may have been defragmented before it had finished.
        let has_slack = statuses().any(|status| status.db_size.saturating_sub(status.db_in_use) >= quota / 20);
        if let Some(round) = &mut self.round {
            if let Some(next) = members.iter().find(|(member, _)| !round.defragmented.contains(member)) {
                round.defragmented.insert(next.0.clone());
                return Ok(Some(defragment(next)));
            } else if all_fit {
                return Ok(Some(Job::Disarm));
            } else if (round.revision == revision && !has_slack) || now < round.began + round.spacing {
                return Err(MaintenanceCondition::Full { quota });
            }
        }
        let spacing = self.round.as_ref().map_or(ROUND_SPACING.0, |round| (round.spacing * 2).min(ROUND_SPACING.1));
        self.round = Some(Round { revision, began: now, spacing, defragmented: BTreeSet::new() });
        Ok(Some(Job::Compact { revision }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::record::Id;

    const QUOTA: u64 = 1000 * MIB;

    fn members(size: u64, in_use: u64, revision: i64, alarms: &[&str]) -> Vec<(MemberName, Status)> {
        let status = Status {
            cluster_id: Id(1),
            member_id: Id(1),
            leader: Id(1),
            term: 1,
            corrupt: [].into(),
            version: String::new(),
            revision,
            applied_index: 0,
            db_size: size * MIB,
            db_in_use: in_use * MIB,
            learner: false,
            serving: true,
            alarms: alarms.iter().map(ToString::to_string).collect(),
        };
        ["b", "a"].map(|name| (name.parse().unwrap(), status.clone())).into()
    }

    fn jobs(attempts: &mut Attempts, members: &[(MemberName, Status)], second: u64) -> Vec<String> {
        let jobs = std::iter::from_fn(|| attempts.next(members, QUOTA, Duration::from_secs(second)).ok().flatten());
        let word = |job| match job {
            Job::Defragment { member, .. } => member.to_string(),
            other => format!("{other:?}"),
        };
        jobs.take(4).map(word).collect()
    }

    #[test]
    fn each_member_is_defragmented_once_and_only_where_it_pays() {
        let mut attempts = Attempts::default();
        assert!(jobs(&mut attempts, &members(500, 400, 1, &[]), 0).is_empty());
        assert_eq!(jobs(&mut attempts, &members(500, 100, 1, &[]), 0), ["b", "a"]);
        assert!(jobs(&mut attempts, &members(500, 100, 1, &[]), 60).is_empty());
    }

    #[test]
    fn a_truly_full_database_is_tried_again_only_after_a_deletion() {
        let mut attempts = Attempts::default();
        assert_eq!(
            jobs(&mut attempts, &members(1000, 1000, 7, &["NOSPACE"]), 0),
            ["Compact { revision: 7 }", "b", "a"]
        );
        assert!(jobs(&mut attempts, &members(1000, 1000, 7, &["NOSPACE"]), 9999).is_empty());
        assert_eq!(jobs(&mut attempts, &members(1000, 1000, 8, &["NOSPACE"]), 9999).len(), 3);
        assert_eq!(jobs(&mut attempts, &members(10, 10, 8, &["NOSPACE"]), 9999)[0], "Disarm");
    }

    #[test]
    fn space_that_is_freed_after_a_round_starts_another() {
        let mut attempts = Attempts::default();
        assert_eq!(jobs(&mut attempts, &members(1000, 1000, 7, &["NOSPACE"]), 0).len(), 3);
        assert_eq!(jobs(&mut attempts, &members(1000, 100, 7, &["NOSPACE"]), 60).len(), 3);
    }

    #[test]
    fn a_database_is_defragmented_only_where_a_second_copy_fits() {
        let check =
            |free| check_room(&members(900, 300, 1, &[]), &HostPath::new("/v"), Space { total: 2000 * MIB, free });
        assert!(check(400 * MIB).is_ok());
        assert!(matches!(check(310 * MIB), Err(MaintenanceCondition::NoRoom { .. })));
    }

    #[test]
    fn nothing_is_done_beside_a_corrupt_alarm() {
        assert!(jobs(&mut Attempts::default(), &members(500, 1, 1, &["CORRUPT", "NOSPACE"]), 0).is_empty());
    }
}
