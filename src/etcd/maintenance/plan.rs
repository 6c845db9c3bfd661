//! When to defragment, and how to get out from under a NOSPACE alarm.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::conditions::Problem;
use crate::{
    etcd::state::EtcdStatus,
    host::Space,
    model::{HostPath, MemberName},
};

pub const MIB: u64 = 1 << 20;
/// Defragmenting blocks a member, so it must win back at least this much, and a third of the file.
const WORTHWHILE: u64 = 100 * MIB;
/// Left free for etcd's next log segment.
const MARGIN: u64 = 64 * MIB;
/// How long after one attempt to clear NOSPACE the next may start. It doubles up to the longest.
const FIRST_SPACING: Duration = Duration::from_secs(5);
const LONGEST_SPACING: Duration = Duration::from_secs(900);
/// A member is left alone for this long after a defragmentation.
const MIN_INTERVAL: Duration = Duration::from_secs(3600);
/// The pause after one that failed. It doubles up to `MIN_INTERVAL`, since each attempt stops the
/// member.
const FIRST_RETRY: Duration = Duration::from_secs(10);

/// One request to etcd.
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

/// In steps of five, so that each is logged once.
pub fn percent(part: u64, whole: u64) -> u64 {
    part.saturating_mul(20) / whole.max(1) * 5
}

/// What is left to do if the volume has no room for the second copy that defragmenting writes.
/// `None` if it has. Only this node's volume can be seen, and the others are taken to be like it.
pub fn without_room(
    members: &Members,
    quota: u64,
    path: &HostPath,
    space: Space,
) -> Option<Result<Job, Problem>> {
    let needed = statuses(members)
        .map(|status| status.db_in_use)
        .max()
        .unwrap_or(0)
        .saturating_add(MARGIN);
    if needed <= space.free {
        return None;
    }
    let stops_writes = statuses(members).any(has_no_space);
    if stops_writes && all_fit(members, quota) && !has_other_alarm(members) {
        return Some(Ok(Job::Disarm));
    }
    Some(Err(Problem::NoRoom {
        path: path.clone(),
        needed,
        stops_writes,
    }))
}

/// All the voters, all healthy, the leader last.
type Members = [(MemberName, EtcdStatus)];

fn statuses(members: &Members) -> impl Iterator<Item = &EtcdStatus> {
    members.iter().map(|(_, status)| status)
}

pub fn has_no_space(status: &EtcdStatus) -> bool {
    status.alarms.iter().any(|alarm| alarm == "NOSPACE")
}

fn has_other_alarm(members: &Members) -> bool {
    statuses(members)
        .flat_map(|status| &status.alarms)
        .any(|alarm| alarm != "NOSPACE")
}

/// Right at the quota, the next write would raise the alarm again.
fn all_fit(members: &Members, quota: u64) -> bool {
    statuses(members).all(|status| percent(status.db_size, quota) < 95)
}

fn is_worth_defragmenting(status: &EtcdStatus, quota: u64) -> bool {
    let free = status.db_size.saturating_sub(status.db_in_use);
    (free >= WORTHWHILE && free >= status.db_size / 3)
        || (percent(status.db_size, quota) >= 80 && free >= quota / 10)
}

pub fn may_need_work(status: &EtcdStatus, quota: u64) -> bool {
    has_no_space(status) || is_worth_defragmenting(status, quota)
}

/// The pause that follows `last`.
fn doubled(last: Option<Duration>, first: Duration, longest: Duration) -> Duration {
    match last {
        Some(last) => (last * 2).min(longest),
        None => first,
    }
}

/// What has been tried, and how it ended. Times count from any fixed moment.
#[derive(Default)]
pub struct Attempts {
    round: Option<Round>,
    defragmented: BTreeMap<MemberName, Duration>,
    failures: BTreeMap<MemberName, Failure>,
}

/// One attempt to clear NOSPACE. It begins when the history has been compacted.
struct Round {
    revision: i64,
    began: Duration,
    spacing: Duration,
    defragmented: BTreeSet<MemberName>,
}

/// A member's last defragmentation, which failed.
struct Failure {
    error: String,
    at: Duration,
    pause: Duration,
}

impl Attempts {
    pub fn next(
        &mut self,
        members: &Members,
        quota: u64,
        now: Duration,
    ) -> Result<Option<Job>, Problem> {
        if has_other_alarm(members) {
            return Ok(None);
        }
        if statuses(members).any(has_no_space) {
            return self.clear_no_space(members, quota, now).map(Some);
        }
        self.end_round();
        let is_due = |member| {
            self.defragmented
                .get(member)
                .is_none_or(|at| now >= *at + MIN_INTERVAL)
        };
        self.defragment_one(
            members
                .iter()
                .filter(|(member, status)| is_worth_defragmenting(status, quota) && is_due(member)),
            now,
        )
    }

    /// The alarm is gone.
    pub fn end_round(&mut self) {
        self.round = None;
    }

    fn clear_no_space(&self, members: &Members, quota: u64, now: Duration) -> Result<Job, Problem> {
        let revision = statuses(members)
            .map(|status| status.revision)
            .max()
            .unwrap_or(0);
        let Some(round) = &self.round else {
            return Ok(Job::Compact { revision });
        };
        let left = members
            .iter()
            .filter(|(member, _)| !round.defragmented.contains(member));
        match self.defragment_one(left, now) {
            Ok(Some(job)) => return Ok(job),
            _ if all_fit(members, quota) => return Ok(Job::Disarm),
            Err(problem) => return Err(problem),
            Ok(None) => {}
        }
        // A follower compacts in its own time, and may have been defragmented before it had
        // finished.
        let has_slack = statuses(members)
            .any(|status| status.db_size.saturating_sub(status.db_in_use) >= quota / 20);
        let is_too_soon = now < round.began + round.spacing;
        if has_slack && is_too_soon {
            return Err(Problem::BetweenRounds);
        }
        if !has_slack && (is_too_soon || round.revision == revision) {
            return Err(Problem::Full { quota });
        }
        Ok(Job::Compact { revision })
    }

    /// The first of `candidates` that has not just failed. If all of them have, the first failure.
    fn defragment_one<'a>(
        &self,
        candidates: impl Iterator<Item = &'a (MemberName, EtcdStatus)>,
        now: Duration,
    ) -> Result<Option<Job>, Problem> {
        let mut problem = None;
        for (member, status) in candidates {
            let member = member.clone();
            let Some(failure) = self
                .failures
                .get(&member)
                .filter(|failure| now < failure.at + failure.pause)
            else {
                return Ok(Some(Job::Defragment {
                    member,
                    size: status.db_size,
                    in_use: status.db_in_use,
                }));
            };
            problem.get_or_insert(Problem::DefragmentationFailed {
                member,
                error: failure.error.clone(),
            });
        }
        problem.map_or(Ok(None), Err)
    }

    /// Notes a job that has run. A compaction or a disarming that failed is simply planned again.
    pub fn record(&mut self, job: &Job, error: Option<String>, now: Duration) {
        match (job, error) {
            (Job::Compact { revision }, None) => {
                let last = self.round.as_ref().map(|round| round.spacing);
                let spacing = doubled(last, FIRST_SPACING, LONGEST_SPACING);
                self.round = Some(Round {
                    revision: *revision,
                    began: now,
                    spacing,
                    defragmented: BTreeSet::new(),
                });
            }
            (Job::Defragment { member, .. }, None) => {
                self.failures.remove(member);
                if let Some(round) = &mut self.round {
                    round.defragmented.insert(member.clone());
                } else {
                    self.defragmented.insert(member.clone(), now);
                }
            }
            (Job::Defragment { member, .. }, Some(error)) => {
                let last = self.failures.get(member).map(|failure| failure.pause);
                let pause = doubled(last, FIRST_RETRY, MIN_INTERVAL);
                self.failures.insert(
                    member.clone(),
                    Failure {
                        error,
                        at: now,
                        pause,
                    },
                );
            }
            (Job::Compact { .. }, Some(_)) | (Job::Disarm, _) => {}
        }
    }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
