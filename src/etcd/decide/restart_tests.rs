//! What holds a restart up, and what takes it back.

use std::time::Duration;

use super::*;
use crate::etcd::{
    decide::retire_tests::{name, serving},
    state::{Database, Probe, sample},
};

#[test]
fn a_rollback_that_is_overdue_says_so_unless_etcd_has_named_a_cause() {
    let mut view = sample::view(1);
    let rejected_pod = Some(view.desired.pod.clone());
    let record = Record {
        restart: Some(Restart::GoingBack),
        rejected_pod,
        ..sample::record(1)
    };
    let decision = decide(&view, &record, &Timers::default());
    assert!(matches!(
        decision,
        Some(Decision::Status(MemberStatus::NeitherPodStarts(_)))
    ));

    view.exit_reason = Some("entry 9 conflict with committed entry".to_owned());
    assert!(decide(&view, &record, &Timers::default()).is_none());
}

#[test]
fn a_restart_for_new_cas_alone_is_never_rolled_back() {
    let is_rolled_back = |change: fn(&mut Pod)| {
        let mut view = sample::view(1);
        let mut record = sample::record(1);
        let previous = record.pod.clone();
        change(&mut record.pod);
        record.restart = Some(Restart::Applied { previous });
        view.desired.pod = record.pod.clone();
        view.desired.restart_timeout = Duration::ZERO;
        let timers = Timers::default();
        matches!(decide(&view, &record, &timers), Some(Decision::Do(_)))
    };
    assert!(is_rolled_back(|pod| pod.heartbeat_ms += 1));
    assert!(!is_rolled_back(|pod| pod.trust = Some("new".to_owned())));
}

#[test]
fn a_minor_upgrade_can_be_rolled_back_only_while_the_database_shows_the_old_version() {
    let previous = sample::record(1).pod;
    let record = Record {
        pod: Pod {
            image: "etcd:3.6.5".parse().unwrap(),
            ..previous.clone()
        },
        ..sample::record(1)
    };
    let with_version = |stored: Option<&str>| {
        let mut view = sample::view(1);
        view.disk.database = Some(Database {
            version: stored.and_then(version::parse),
            ..Database::default()
        });
        may_go_back(&view, &record, &previous)
    };
    assert_eq!(
        [Some("3.5.0"), Some("3.6.0"), None].map(with_version),
        [true, false, false]
    );
}

/// What a single member of `key` does, whose etcd runs and whose quota has changed.
fn next_step(key: &str, restart: Option<Restart>, vary: impl Fn(&mut View)) -> String {
    let mut view = sample::view(1);
    let mut record = Record {
        restart,
        agreed_members: [view.me().clone()].into(),
        ..sample::record(1)
    };
    record.addressing.key = key.parse().unwrap();
    view.etcds = [(view.me().clone(), Probe::Unresponsive(String::new()))].into();
    view.desired.pod.quota_bytes = Some(1);
    vary(&mut view);
    match decide(&view, &record, &Timers::default()).unwrap() {
        Decision::Do(step) => step.summary(),
        Decision::Status(status) => status.to_string(),
    }
}

#[test]
fn a_running_member_waits_for_its_trial_and_for_every_other_cluster() {
    let beside = |key: &'static str| {
        move |view: &mut View| view.own.other_restarts = [key.parse().unwrap()].into()
    };
    let claimed = || Some(Restart::Claimed);
    for (step, expected) in [
        (next_step("main", None, |_| {}), "claim the turn"),
        (
            next_step("main", None, |it| it.awaits_trial = true),
            "a trial run",
        ),
        (next_step("main", None, beside("events")), "etcd/events has"),
        (next_step("main", claimed(), |_| {}), "restart etcd;"),
        (
            next_step("main", claimed(), beside("events")),
            "etcd/events has",
        ),
        (
            next_step("events", claimed(), beside("main")),
            "put the restart off",
        ),
    ] {
        assert!(step.contains(expected), "{step}: no {expected:?}");
    }
}

const TIMEOUT: Duration = Duration::from_secs(60);

/// What b sees, one of three, once its restarted etcd serves.
fn restarted(spec_in_use: SpecInUse) -> View {
    let mut view = serving("a,b,c");
    view.reports.remove(&name("b"));
    view.reports.insert(name("a"), Ok(view.own.clone()));
    view.own.member = name("b");
    view.pod_is_current = true;
    view.spec_in_use = spec_in_use;
    view.desired.restart_timeout = TIMEOUT;
    let record = view.disk.record.as_mut().unwrap();
    record.agreed_members = view.own.members.clone();
    let mut previous = record.pod.clone();
    previous.heartbeat_ms += 1;
    record.restart = Some(Restart::Applied { previous });
    view
}

/// The decision on the last of these views, which are a timeout apart.
fn after(views: &[&View]) -> String {
    let mut timers = Timers::default();
    for (view, count) in views.iter().zip(0..) {
        timers.update(view, TIMEOUT * count);
    }
    let view = views.last().unwrap();
    match decide(view, view.disk.record.as_ref().unwrap(), &timers).unwrap() {
        Decision::Do(step) => step.summary(),
        Decision::Status(status) => status.to_string(),
    }
}

#[test]
fn the_turn_passes_only_once_etcd_is_seen_to_run_from_the_new_manifest() {
    let current = restarted(SpecInUse::Current);
    let stale = restarted(SpecInUse::Earlier);
    let unknown = restarted(SpecInUse::Unknown("no socket".to_owned()));
    let mut needed = stale.clone();
    needed.etcds.insert(name("c"), Probe::Stopped);
    let mut stopped = unknown.clone();
    stopped.etcds.insert(name("b"), Probe::Stopped);
    let beside_turn_of = |member| {
        let mut view = stale.clone();
        let report = view.reports.get_mut(&name(member)).unwrap();
        report.as_mut().unwrap().restart = RestartState::Claimed;
        view
    };
    let mut changed = stale.clone();
    changed.desired.pod.quota_bytes = Some(1);
    let mut untried = changed.clone();
    untried.awaits_trial = true;

    let cases: [(&[&View], &str); 12] = [
        (&[&current], "let the next member"),
        (&[&stale], "to restart again"),
        (&[&needed], "for kubelet to run"),
        (&[&beside_turn_of("a")], "for kubelet to run"),
        (&[&beside_turn_of("c")], "to restart again"),
        (&[&unknown], "turn passes (no socket)"),
        (&[&unknown, &unknown], "stays here (no socket)"),
        (&[&stopped, &stale], "the turn stays here"),
        (&[&changed], "restart etcd"),
        (&[&untried, &untried], "the turn stays here"),
        (&[&stale, &stale, &stopped], "to become healthy"),
        (&[&stale, &stopped, &stopped], "go back"),
    ];
    for (views, expected) in cases {
        let step = after(views);
        assert!(step.contains(expected), "{step}: no {expected:?}");
    }
}
