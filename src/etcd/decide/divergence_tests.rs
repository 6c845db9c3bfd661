//! Tests of data that does not fit the cluster that serves.

use super::*;
use crate::{
    etcd::state::{
        Database, Fence, Id, Member, Phase, Quorum, Report, Side, Sides,
        sample::{self, fence},
    },
    model::MemberName,
};

const EPOCH: u32 = 1;

fn name(name: &str) -> MemberName {
    name.parse().unwrap()
}

/// a's etcd is stopped, on data at revision 10 that lists three voters.
fn stopped_member() -> View {
    let mut view = sample::view(EPOCH);
    let own_id = view.disk.record.as_ref().unwrap().member_id;
    let voters = [(name("a"), own_id), (name("b"), Id(2)), (name("c"), Id(3))].into();
    view.disk.database = Some(Database {
        revision: 10,
        voters,
        voter_count: 3,
        ..Database::default()
    });
    view
}

/// Makes these voters serve as a quorum, at this revision.
fn serve(view: &mut View, voters: &[&str], revision: i64) {
    let known = &view.disk.database.as_ref().unwrap().voters;
    let voter = |voter: &&str| {
        (
            name(voter),
            Member {
                id: known[&name(voter)],
                learner: false,
                started: true,
            },
        )
    };
    let members = voters.iter().map(voter).collect();
    let cluster_id = view.disk.record.as_ref().unwrap().cluster_id;
    let quorum = Quorum {
        cluster_id,
        leader: Id(2),
        term: 2,
        revision,
        members,
        unmanaged_members: Vec::new(),
    };
    view.sides.sides = vec![Side {
        quorum: quorum.clone(),
        places: [].into(),
        includes_us: false,
    }];
    view.quorum = Some(quorum);
}

fn store_provenance(view: &mut View, decision: Decision) {
    let Decision::Do(Step::Record(RecordUpdate {
        provenance: Some(provenance),
        ..
    })) = decision
    else {
        panic!("no provenance in {decision:?}")
    };
    view.disk.provenance = Some(*provenance);
}

#[test]
fn data_that_was_found_ahead_stays_held_when_the_others_pass_it_or_lose_their_quorum() {
    let mut view = stopped_member();
    serve(&mut view, &["a", "b", "c"], 9);
    let decision = decide(&view, &Timers::default());
    store_provenance(&mut view, decision);

    serve(&mut view, &["a", "b", "c"], 11);
    assert!(is_held(&view, &Timers::default()) && has_diverged(&view));
    assert!(check_start(&view).is_err());

    view.quorum = None;
    view.sides = Sides::default();
    assert!(is_held(&view, &Timers::default()));
    assert!(check_start(&view).is_ok());
    view.disk.start_is_confirmed = true;
    assert!(!is_held(&view, &Timers::default()));
}

#[test]
fn a_learner_that_the_only_voter_evicted_is_no_split_but_a_voter_that_it_dropped_is() {
    let mut view = stopped_member();
    view.disk.record.as_mut().unwrap().phase = Phase::Joiner;
    serve(&mut view, &["b"], 11);
    assert!(has_diverged(&view));

    view.disk
        .database
        .as_mut()
        .unwrap()
        .voters
        .remove(&name("a"));
    assert!(!has_diverged(&view));
}

#[test]
fn a_cluster_that_outlived_one_restore_yields_only_to_another() {
    let mut view = stopped_member();
    let record = view.disk.record.clone().unwrap();
    let restore = |view: &mut View, epoch| {
        let Fence {
            token, cluster_id, ..
        } = fence(epoch);
        let supersedes = [record.cluster_id].into();
        let data = DataState::Member {
            token,
            epoch,
            cluster_id,
            member_id: Id(2),
            supersedes,
        };
        view.reports.insert(
            name("b"),
            Ok(Report {
                member: name("b"),
                data,
                ..view.own.clone()
            }),
        );
    };
    restore(&mut view, 2);
    assert!(supersede::retire(&view, &record).is_some());

    let mut provenance = record::provenance_here(&view);
    provenance.outlived = Some(fence(2).cluster_id);
    view.disk.provenance = Some(provenance);
    assert_eq!(supersede::retire(&view, &record), None);
    restore(&mut view, 3);
    assert!(supersede::retire(&view, &record).is_some());
}
