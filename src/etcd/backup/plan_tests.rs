//! Tables of what the schedule decides. Times are in seconds.

use super::*;
use crate::{
    etcd::{
        backup::{archive::expired, attempts::Ending, conditions::Failure},
        state::{Id, Member, Quorum, sample},
    },
    model::join,
};

const INTERVAL: i64 = 900;
const DAY: i64 = 86_400;

/// What a verification has said of a backup.
#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unverified,
    Verified,
    Damaged,
}
use Mark::{Damaged, Unverified, Verified};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn name(second: i64) -> BackupName {
    BackupName::at(at(second))
}

fn add_backup(catalog: &mut Catalog, second: i64, mark: Mark, keys: i64) {
    let entry = catalog.entries.entry(name(second)).or_default();
    entry.size = Some(1);
    entry.has_meta = true;
    entry.verified = mark == Verified;
    entry.damaged = mark == Damaged;
    entry.keys = Some(keys);
}

fn failure() -> Failure {
    Failure {
        summary: "try".to_owned(),
        error: "denied".to_owned(),
        remedy: String::new(),
    }
}

/// One node, which keeps its attempts from one pass to the next as the planner does.
struct Node {
    policy: Policy,
    candidate: Candidate,
    attempts: Attempts,
    demands: Vec<Demand>,
}

impl Node {
    fn new(rank: u32) -> Self {
        Self {
            policy: Policy {
                key: "main".parse().unwrap(),
                interval: Duration::from_secs(INTERVAL as u64),
                hourly_retention: Duration::from_secs(7 * 86_400),
                change_retention: Duration::from_secs(86_400),
                verify_interval: Duration::from_secs(DAY as u64),
                retention: Duration::from_secs(DAY as u64),
            },
            candidate: Candidate { rank, since: at(0) },
            attempts: Attempts::default(),
            demands: Vec::new(),
        }
    }

    /// Plans one pass over these backups, and gives the decision in a few words.
    fn plan(&mut self, backups: &[(i64, Mark)], now: i64) -> String {
        let mut catalog = Catalog::default();
        for &(second, mark) in backups {
            add_backup(&mut catalog, second, mark, 10);
        }
        let mut backups = CountedBackups::new(catalog, at(now));
        backups.expired = Ok(Expired {
            backups: expired(
                &backups.catalog,
                self.policy.retention,
                self.policy.hourly_retention,
            ),
            ..Expired::default()
        });
        let schedule = plan(
            &self.policy,
            &backups,
            self.candidate,
            &self.demands,
            &self.attempts,
            at(now),
        );
        self.attempts = schedule.attempts;
        match schedule.next {
            NextStep::Run(tasks) => join(tasks.iter().map(describe_task), ", "),
            NextStep::Wait { until, conditions } => {
                let conditions = join(conditions.iter().map(describe_condition), ", ");
                format!("wait until {}: {conditions}", until.as_second())
            }
        }
    }

    fn record(&mut self, task: BackupTask, ending: Ending, now: i64) {
        self.attempts.record(&task, ending, at(now));
    }
}

fn describe_task(task: &BackupTask) -> String {
    match task {
        BackupTask::Create(None) => "create".to_owned(),
        BackupTask::Create(Some(demand)) => format!("create, since {demand}"),
        BackupTask::Verify(name) => format!("verify {}", name.time.as_second()),
        BackupTask::Delete(expired) => {
            let seconds = expired.backups.iter().map(|name| name.time.as_second());
            format!("delete {}", join(seconds, " "))
        }
    }
}

fn describe_condition(condition: &BackupCondition) -> String {
    match condition {
        BackupCondition::Current { .. } => "ok".to_owned(),
        BackupCondition::ForLeader => "none yet".to_owned(),
        BackupCondition::Failed(_) => "failed".to_owned(),
        BackupCondition::Damaged { name, .. } => format!("{} is damaged", name.time.as_second()),
        BackupCondition::FromTheFuture(name) => format!("{} is misdated", name.time.as_second()),
        other => other.to_string(),
    }
}

/// A row of a table: the node's rank, the backups, the time, and the decision.
type Case<'a> = (u32, &'a [(i64, Mark)], i64, &'a str);

#[track_caller]
fn check(cases: &[Case]) {
    for (row, &(rank, backups, now, expected)) in cases.iter().enumerate() {
        assert_eq!(Node::new(rank).plan(backups, now), expected, "row {row}");
    }
}

#[test]
fn a_backup_is_due_one_interval_after_the_newest() {
    check(&[
        (0, &[], 0, "create"),
        (0, &[(100, Verified)], 999, "wait until 1000: ok"),
        (0, &[(100, Verified)], 1000, "create"),
    ]);
}

#[test]
fn each_further_master_waits_longer_before_it_stands_in() {
    check(&[
        (1, &[], 0, "wait until 60: none yet"),
        (1, &[(100, Verified)], 1059, "wait until 1060: ok"),
        (1, &[(100, Verified)], 1060, "create"),
        (2, &[(100, Verified)], 1060, "wait until 1120: ok"),
    ]);
}

#[test]
fn the_grace_is_a_tenth_of_the_interval_within_limits() {
    let candidate = Node::new(1).candidate;
    for (interval, grace) in [(5, 10), (300, 30), (3600, 60)] {
        let due = candidate.due(&Catalog::default(), Duration::from_secs(interval));
        assert_eq!(due, at(grace));
    }
}

#[test]
fn a_master_that_has_just_begun_to_serve_gives_the_leaders_agent_time() {
    let mut node = Node::new(1);
    node.candidate.since = at(5000);
    assert_eq!(node.plan(&[(0, Verified)], 5000), "wait until 5060: ok");
}

#[test]
fn the_leader_ranks_first_and_a_learner_not_at_all() {
    let rank_of_a = |leader: u64, a_is_learner: bool| {
        let mut members = std::collections::BTreeMap::new();
        for (name, id) in [("a", 1), ("b", 2), ("c", 3)] {
            let member = Member {
                id: Id(id),
                learner: name == "a" && a_is_learner,
                started: true,
            };
            members.insert(name.parse().unwrap(), member);
        }
        let mut view = sample::view(1);
        view.quorum = Some(Quorum {
            cluster_id: Id(1),
            leader: Id(leader),
            term: 1,
            revision: 1,
            members,
            unmanaged_members: Vec::new(),
        });
        rank(&view)
    };
    assert_eq!(rank_of_a(1, false), Some(0));
    assert_eq!(rank_of_a(3, false), Some(1));
    assert_eq!(rank_of_a(3, true), None);
    assert_eq!(rank(&sample::view(1)), None, "there is no quorum");
}

#[test]
fn the_leaders_agent_verifies_the_newest_backup_unless_a_recent_one_is_verified() {
    let both = &[(0, Verified), (900, Unverified)];
    check(&[
        (0, &[(0, Unverified)], 1, "verify 0"),
        (0, &[(0, Unverified)], 900, "verify 0, create"),
        (1, &[(0, Unverified)], 1, "wait until 960: ok"),
        (0, &[(0, Damaged)], 1, "wait until 900: 0 is damaged"),
        (0, both, 901, "wait until 1800: ok"),
        (0, both, DAY, "verify 900, create"),
    ]);
}

#[test]
fn a_verification_lasts_until_it_is_old_or_the_keys_have_doubled() {
    let is_covered_with = |verified_keys, keys, now| {
        let mut catalog = Catalog::default();
        add_backup(&mut catalog, 0, Verified, verified_keys);
        add_backup(&mut catalog, 10, Unverified, keys);
        is_covered(&catalog, name(10), Duration::from_secs(100), at(now))
    };
    assert!(is_covered_with(0, 0, 20) && is_covered_with(400, 800, 20));
    assert!(!is_covered_with(0, 1, 20) && !is_covered_with(400, 801, 20));
    assert!(!is_covered_with(400, 400, 100));
}

#[test]
fn the_leaders_agent_deletes_what_retention_no_longer_keeps() {
    let expired = &[(0, Unverified), (90_000, Verified)];
    let last_verified = &[(0, Verified), (10, Unverified), (90_000, Unverified)];
    check(&[
        (0, expired, 90_000, "delete 0"),
        (1, expired, 90_000, "wait until 90960: ok"),
        (0, last_verified, 90_000, "verify 90000, delete 10"),
        (0, last_verified, 90_900, "verify 90000, delete 10, create"),
    ]);
}

#[test]
fn a_master_that_stood_in_does_the_upkeep_of_its_own_backup_only() {
    let mut node = Node::new(1);
    assert_eq!(node.plan(&[], 60), "create");
    node.record(BackupTask::Create(None), Ending::Succeeded, 60);
    assert_eq!(node.plan(&[(60, Unverified)], 61), "verify 60");

    let after_the_leaders = [(60, Unverified), (960, Unverified)];
    assert_eq!(node.plan(&after_the_leaders, 961), "wait until 1920: ok");
}

#[test]
fn failed_upkeep_is_reported_and_waits_for_the_next_backup() {
    let mut node = Node::new(0);
    let first = [(0, Unverified)];
    assert_eq!(node.plan(&first, 1), "verify 0");
    node.record(BackupTask::Verify(name(0)), Ending::Failed(failure()), 2);
    assert_eq!(node.plan(&first, 3), "wait until 900: ok, failed");
    assert_eq!(node.plan(&first, 900), "create");

    let second = [(0, Unverified), (900, Unverified)];
    assert_eq!(node.plan(&second, 901), "verify 900");
}

#[test]
fn a_failed_backup_stays_due_but_repeated_stalls_put_it_off() {
    let mut node = Node::new(0);
    let backups = [(0, Verified)];
    assert_eq!(node.plan(&backups, 900), "create");
    let steps = [
        (Ending::Failed(failure()), "create"),
        (Ending::Stalled(failure()), "create"),
        (Ending::Stalled(failure()), "wait until 1060: ok, failed"),
        (Ending::Stalled(failure()), "wait until 1120: ok, failed"),
    ];
    for (ending, expected) in steps {
        node.record(BackupTask::Create(None), ending, 1000);
        assert_eq!(node.plan(&backups, 1000), expected);
    }
    assert_eq!(node.plan(&backups, 1120), "create");

    let after_a_backup = [(0, Verified), (1120, Unverified)];
    assert_eq!(node.plan(&after_a_backup, 1121), "wait until 2020: ok");
}

#[test]
fn a_backup_from_the_future_is_reported_and_neither_counted_nor_deleted() {
    let far_ahead = &[(0, Verified), (900_000, Unverified)];
    let unverified = &[(0, Unverified), (900_000, Verified)];
    check(&[
        (0, far_ahead, 1, "wait until 900: ok, 900000 is misdated"),
        (0, far_ahead, 900, "create"),
        (0, unverified, 1, "verify 0"),
        // Clocks may differ by a few minutes.
        (0, &[(60, Verified)], 0, "wait until 960: ok"),
    ]);
}

#[test]
fn a_demand_goes_before_upkeep_on_any_master() {
    let mut node = Node::new(2);
    node.demands.push(Demand::Base { cluster_id: Id(1) });
    assert_eq!(
        node.plan(&[(0, Unverified)], 5),
        "create, since the stream of changes has none to start from"
    );
}
