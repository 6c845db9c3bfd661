//! Tests of whether a member may start while it sees no quorum.

use std::time::Duration;

use super::*;
use crate::{
    etcd::state::{Database, Id, Probe, Report, sample},
    model::MemberName,
};

fn names(list: &str) -> impl Iterator<Item = MemberName> {
    list.split(',').map(|name| name.parse().unwrap())
}

/// a's data lists the voters a, b and c. The cluster has since gained d, as c and d report, and b
/// is silent.
fn behind_a_growth() -> View {
    let mut view = sample::view(1);
    let voters = names("a,b,c").zip((1..).map(Id)).collect();
    view.disk.database = Some(Database {
        revision: 10,
        voters,
        voter_count: 3,
        ..Database::default()
    });
    view.own.members = names("a,b,c,d,e").collect();
    view.own.voters = view.disk.known_voters();
    for member in names("c,d") {
        let voters = Some(names("a,b,c,d").collect());
        let report = Report {
            member: member.clone(),
            data: DataState::of(&view.disk),
            voters,
            ..view.own.clone()
        };
        view.reports.insert(member, Ok(report));
    }
    view
}

#[test]
fn old_data_waits_while_a_silent_voter_could_form_the_old_quorum_with_it() {
    let objection = admission::objection(&behind_a_growth(), &Timers::default());
    assert!(
        matches!(objection, Some(MemberStatus::ToAsk { .. })),
        "{objection:?}"
    );
}

#[test]
fn old_data_starts_once_that_voter_is_seen_to_be_blank_since_the_grown_cluster_needs_the_vote() {
    let mut view = behind_a_growth();
    let member: MemberName = "b".parse().unwrap();
    let blank = Report {
        member: member.clone(),
        data: DataState::Blank,
        voters: None,
        ..view.own.clone()
    };
    view.reports.insert(member, Ok(blank));
    assert_eq!(admission::objection(&view, &Timers::default()), None);
}

#[test]
fn newer_data_waits_a_while_for_members_that_run_and_have_shown_no_quorum() {
    let slow = || Probe::Unresponsive("no answer".to_owned());
    let gone = || Probe::Unreachable("timed out".to_owned());
    // Each row has the etcds of b and c, the revision that b's agent gives, and the seconds waited.
    for (b, c, revision, waited, is_held) in [
        (slow(), slow(), None, 0, true),
        (slow(), slow(), Some(9), 0, true),
        (gone(), slow(), Some(9), 0, true),
        (slow(), slow(), Some(10), 0, false),
        (slow(), slow(), None, 30, false),
        (slow(), Probe::Stopped, Some(9), 0, false),
        (gone(), slow(), None, 0, false),
    ] {
        let mut view = behind_a_growth();
        view.own.members = names("a,b,c").collect();
        view.is_waking = true;
        view.reports.clear();
        view.etcds.extend(names("b,c").zip([b, c]));
        if let Some(revision) = revision {
            let member: MemberName = "b".parse().unwrap();
            view.revisions.insert(member.clone(), revision);
            let report = Report {
                member: member.clone(),
                ..view.own.clone()
            };
            view.reports.insert(member, Ok(report));
        }
        let mut timers = Timers::default();
        timers.update(&view, Duration::ZERO);
        timers.update(&view, Duration::from_secs(waited));
        let objection = admission::objection(&view, &timers);
        assert_eq!(
            matches!(objection, Some(MemberStatus::ToSeeQuorum(_))),
            is_held,
            "{:?}, {revision:?}, {waited}: {objection:?}",
            view.etcds
        );
    }
}
