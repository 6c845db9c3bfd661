//! Which jobs follow from the members' sizes and alarms.

use super::*;
use crate::etcd::state::Id;

const QUOTA: u64 = 1000 * MIB;

fn members(
    size: u64,
    in_use: u64,
    revision: i64,
    alarms: &[&str],
) -> Vec<(MemberName, EtcdStatus)> {
    let status = EtcdStatus {
        cluster_id: Id(1),
        member_id: Id(1),
        leader: Id(1),
        term: 1,
        corrupt: [].into(),
        denies_us: false,
        version: String::new(),
        revision,
        applied_index: 0,
        db_size: size * MIB,
        db_in_use: in_use * MIB,
        learner: false,
        serving: true,
        alarms: alarms.iter().map(ToString::to_string).collect(),
    };
    ["b", "a"]
        .map(|name| (name.parse().unwrap(), status.clone()))
        .into()
}

fn name_of(job: &Job) -> String {
    match job {
        Job::Defragment { member, .. } => member.to_string(),
        other => format!("{other:?}"),
    }
}

/// Runs up to four jobs. Those that `failing` names fail.
fn run(
    attempts: &mut Attempts,
    members: &[(MemberName, EtcdStatus)],
    second: u64,
    failing: &str,
) -> Vec<String> {
    let now = Duration::from_secs(second);
    let mut words = Vec::new();
    while let Ok(Some(job)) = attempts.next(members, QUOTA, now)
        && words.len() < 4
    {
        attempts.record(
            &job,
            (name_of(&job) == failing).then(|| "it failed".to_owned()),
            now,
        );
        words.push(name_of(&job));
    }
    words
}

fn jobs(attempts: &mut Attempts, members: &[(MemberName, EtcdStatus)], second: u64) -> Vec<String> {
    run(attempts, members, second, "")
}

#[test]
fn each_member_is_defragmented_once_and_only_where_it_pays() {
    let mut attempts = Attempts::default();
    assert!(jobs(&mut attempts, &members(500, 400, 1, &[]), 0).is_empty());
    assert_eq!(
        jobs(&mut attempts, &members(500, 100, 1, &[]), 0),
        ["b", "a"]
    );
    assert!(jobs(&mut attempts, &members(500, 100, 1, &[]), 60).is_empty());
}

#[test]
fn a_job_that_was_only_planned_is_planned_again() {
    for members in [
        members(500, 100, 1, &[]),
        members(1000, 100, 1, &["NOSPACE"]),
    ] {
        let mut attempts = Attempts::default();
        let first = attempts.next(&members, QUOTA, Duration::ZERO).unwrap();
        assert!(first.is_some());
        assert_eq!(
            attempts.next(&members, QUOTA, Duration::ZERO).unwrap(),
            first
        );
    }
}

#[test]
fn a_failed_defragmentation_shows_holds_up_no_other_and_is_tried_again_ever_later() {
    let mut attempts = Attempts::default();
    let members = members(500, 100, 1, &[]);
    assert_eq!(run(&mut attempts, &members, 0, "b"), ["b", "a"]);
    assert!(matches!(
        attempts.next(&members, QUOTA, Duration::ZERO),
        Err(Problem::DefragmentationFailed { .. })
    ));
    assert_eq!(run(&mut attempts, &members, 10, "b"), ["b"]);
    assert!(jobs(&mut attempts, &members, 29).is_empty());
    assert_eq!(jobs(&mut attempts, &members, 30), ["b"]);
    assert_eq!(
        attempts.next(&members, QUOTA, Duration::from_secs(99)),
        Ok(None)
    );
}

#[test]
fn a_database_is_not_called_full_after_a_step_that_failed() {
    let mut attempts = Attempts::default();
    let full = members(1000, 1000, 7, &["NOSPACE"]);
    let compact = "Compact { revision: 7 }";
    assert_eq!(run(&mut attempts, &full, 0, compact), [compact; 4]);
    assert_eq!(run(&mut attempts, &full, 0, "b"), [compact, "b", "a"]);
    assert!(matches!(
        attempts.next(&full, QUOTA, Duration::ZERO),
        Err(Problem::DefragmentationFailed { .. })
    ));
    assert_eq!(jobs(&mut attempts, &full, 10), ["b"]);
    assert_eq!(
        attempts.next(&full, QUOTA, Duration::from_secs(10)),
        Err(Problem::Full { quota: QUOTA })
    );
}

#[test]
fn a_truly_full_database_is_tried_again_only_after_a_deletion() {
    let mut attempts = Attempts::default();
    assert_eq!(
        jobs(&mut attempts, &members(1000, 1000, 7, &["NOSPACE"]), 0),
        ["Compact { revision: 7 }", "b", "a"]
    );
    assert!(jobs(&mut attempts, &members(1000, 1000, 7, &["NOSPACE"]), 9999).is_empty());
    assert_eq!(
        jobs(&mut attempts, &members(1000, 1000, 8, &["NOSPACE"]), 9999).len(),
        3
    );
    assert_eq!(
        jobs(&mut attempts, &members(10, 10, 8, &["NOSPACE"]), 9999)[0],
        "Disarm"
    );
}

#[test]
fn space_that_is_freed_after_a_round_starts_another() {
    let mut attempts = Attempts::default();
    let freed = members(1000, 100, 7, &["NOSPACE"]);
    assert_eq!(
        jobs(&mut attempts, &members(1000, 1000, 7, &["NOSPACE"]), 0).len(),
        3
    );
    assert_eq!(
        attempts.next(&freed, QUOTA, Duration::ZERO),
        Err(Problem::BetweenRounds)
    );
    assert_eq!(jobs(&mut attempts, &freed, 60).len(), 3);
}

#[test]
fn a_database_is_defragmented_only_where_a_second_copy_fits() {
    let check = |size, free: u64, alarms| {
        let space = Space {
            total: 2000 * MIB,
            free: free * MIB,
        };
        without_room(
            &members(size, 300, 1, alarms),
            QUOTA,
            &HostPath::new("/v"),
            space,
        )
    };
    assert_eq!(check(900, 400, &[]), None);
    assert!(matches!(
        check(900, 310, &[]),
        Some(Err(Problem::NoRoom {
            stops_writes: false,
            ..
        }))
    ));
    assert!(matches!(
        check(1000, 310, &["NOSPACE"]),
        Some(Err(Problem::NoRoom {
            stops_writes: true,
            ..
        }))
    ));
    assert_eq!(
        check(500, 310, &["NOSPACE"]),
        Some(Ok(Job::Disarm)),
        "the quota was raised"
    );
}

#[test]
fn nothing_is_done_beside_a_corrupt_alarm() {
    assert!(
        jobs(
            &mut Attempts::default(),
            &members(500, 1, 1, &["CORRUPT", "NOSPACE"]),
            0
        )
        .is_empty()
    );
}
