//! Whether our data may hold acknowledged writes that the serving cluster lacks. Only an operator
//! sets such data aside.

use std::time::Duration;

use super::{Guard, MemberStatus, Step, Timers, record::provenance_here, safety, supersede};
use crate::{
    etcd::state::{Exit, Probe, Quorum, Record, RetirementStage, View},
    model::MemberName,
};

/// How long running members get to show a quorum. They may be unable to form one without us.
const UNSEEN_QUORUM_TIMEOUT: Duration = Duration::from_secs(30);

/// Describes why our data fits none of the quorums that serve.
pub fn find(view: &View) -> Option<String> {
    let record = view.disk.record.as_ref()?;
    if !view.disk.has_data || view.is_healthy(view.me()) || !Guard::KeepDivergedData.applies() {
        return None;
    }
    // Its data is never moved aside or served again.
    if view.is_retired() {
        return None;
    }
    if is_remembered(view) {
        return Some(format!(
            "the data of {} was found to hold writes that the others lack",
            view.me()
        ));
    }
    // Ignore a quorum that only a rival showed.
    view.quorum.as_ref()?;
    // If our data fits any side, it has not diverged.
    let mut reason = None;
    for side in &view.sides.sides {
        reason = Some(against(view, record, &side.quorum)?);
    }
    reason
}

/// Holds our etcd back while members that may lack its writes could be serving, and only have been
/// slow to say so. Once it runs, their leader overwrites its log.
pub fn unseen_quorum(view: &View, timers: &Timers) -> Option<MemberStatus> {
    if timers.quorum_unseen >= UNSEEN_QUORUM_TIMEOUT {
        return None;
    }
    let running = possible_quorum(view)?;
    Some(MemberStatus::ToSeeQuorum(view.describe(running)))
}

/// The voters that run, if they are enough for a quorum and none is known to have our revision.
pub fn possible_quorum(view: &View) -> Option<Vec<&MemberName>> {
    if !view.is_waking || view.quorum.is_some() {
        return None;
    }
    let voters = view.own.voters.as_ref()?;
    let running = Vec::from_iter(voters.iter().filter(|voter| may_run(view, voter)));
    let has_our_writes = |voter: &&MemberName| {
        let theirs = view.revisions.get(*voter);
        theirs.is_some_and(|theirs| *theirs >= revision(view))
    };
    if !safety::is_stored_quorum(view, running.len()) || running.iter().any(has_our_writes) {
        return None;
    }
    Some(running)
}

/// A machine that is wholly silent does not count, since a reboot must not wait for one that is gone.
fn may_run(view: &View, member: &MemberName) -> bool {
    match view.etcds.get(member) {
        Some(Probe::Answers(_) | Probe::Unresponsive(_)) => true,
        Some(Probe::Unreachable(_)) => view.report(member).is_some(),
        Some(Probe::Stopped) | None => false,
    }
}

/// Whether an earlier finding still stands. Without a quorum to clash with, the operator may start
/// the member.
pub fn is_remembered(view: &View) -> bool {
    let Some(record) = view.disk.active_record() else {
        return false;
    };
    let Some(provenance) = &view.disk.provenance else {
        return false;
    };
    let is_overruled = view.disk.start_is_confirmed && view.quorum.is_none();
    provenance.diverged == Some(record.member_id) && !is_overruled
}

/// Records a divergence, since its evidence would not last: the others' revision goes on rising,
/// and etcd's log is lost. Clears that note once our member serves again.
pub fn remember(view: &View, record: &Record) -> Option<Step> {
    let mut provenance = provenance_here(view);
    let is_noted = provenance.diverged == Some(record.member_id);
    if is_noted {
        if !view.is_healthy(view.me()) {
            return None;
        }
        provenance.diverged = None;
        let step = Step::store(
            record.clone(),
            "forget that this member's data had diverged",
            "it serves again",
        );
        return Some(step.with_provenance(provenance));
    }
    let reason = find(view)?;
    let quorum = view.quorum_of(record.cluster_id)?;
    if revision(view) <= quorum.revision && view.exit() != Some(Exit::Conflict) {
        return None;
    }
    provenance.diverged = Some(record.member_id);
    let summary = "note that this member's data has diverged";
    Some(Step::store(record.clone(), summary, reason).with_provenance(provenance))
}

fn revision(view: &View) -> i64 {
    view.disk
        .database
        .as_ref()
        .map_or(0, |database| database.revision)
}

/// Describes why our data does not fit this quorum.
fn against(view: &View, record: &Record, quorum: &Quorum) -> Option<String> {
    let me = view.me();
    if quorum.cluster_id != record.cluster_id {
        return of_another_cluster(view, record, quorum);
    }
    let revision = revision(view);
    if revision > quorum.revision {
        return Some(format!(
            "the data of {me} is at revision {revision}, which the serving members have not \
             reached"
        ));
    }
    if view.exit() == Some(Exit::Conflict) {
        return Some(format!(
            "the log of {me} has committed entries that the leader's lacks"
        ));
    }
    if is_left_behind(view, quorum) && !is_ancestor(view, record) {
        return Some(format!(
            "the data of {me} makes it the only voter, and it may have taken writes alone"
        ));
    }
    // No agent shrinks a cluster to one voter, but --force-new-cluster and an old snapshot do.
    // So may `rejoin` on two masters at once, and then this stands until each has moved its data
    // aside.
    let was_one_of_several =
        view.disk.voter_count(me).is_some_and(|voters| voters > 1) && view.disk.has_voted(me);
    let is_left_out = quorum.size() == 1 && !quorum.contains(record.member_id);
    if was_one_of_several && is_left_out && !is_being_retired(view) {
        let leader = quorum
            .leader_name()
            .map_or(quorum.leader.to_string(), ToString::to_string);
        return Some(format!(
            "{leader} serves as the only voter, though the data of {me} lists more"
        ));
    }
    None
}

/// `kubeboot retire` does shrink a cluster to one voter.
fn is_being_retired(view: &View) -> bool {
    let begun = view.departures().names_at(RetirementStage::Begun);
    begun.contains(view.me())
}

/// Describes the clash with a quorum of another cluster, unless a restore may explain it.
fn of_another_cluster(view: &View, record: &Record, quorum: &Quorum) -> Option<String> {
    let is_superseded = supersede::successor_of(view, record.cluster_id).is_some();
    let is_fenced_for_it = view
        .disk
        .fence
        .as_ref()
        .is_some_and(|fence| fence.cluster_id == quorum.cluster_id);
    // The record is out of date after an operator has restored every member's data directory by
    // hand.
    let id_in_data = view
        .disk
        .database
        .as_ref()
        .and_then(|database| database.voters.get(view.me()));
    let is_restored_by_hand = id_in_data.is_some_and(|id| quorum.contains(*id));
    // A restore is known by its members' reports. While none answers, there is nothing to go by.
    let is_vouched_for = view
        .all_reports()
        .any(|report| report.data.cluster_id() == Some(quorum.cluster_id));
    let is_ours_the_successor = record.supersedes.contains(&quorum.cluster_id);
    if is_superseded
        || is_fenced_for_it
        || is_restored_by_hand
        || !(is_vouched_for || is_ours_the_successor)
    {
        return None;
    }
    Some(format!(
        "{} holds data of cluster {}, and cluster {} serves",
        view.me(),
        record.cluster_id,
        quorum.cluster_id
    ))
}

/// Whether our data would serve alone, beside a quorum of the same cluster that has other voters.
pub fn is_left_behind(view: &View, quorum: &Quorum) -> bool {
    let has_other_voters = quorum.size() > 1 || !quorum.voters().contains(view.me());
    view.disk.voter_count(view.me()) == Some(1) && has_other_voters
}

/// Whether the cluster grew out of this very data, and it has not been started since: an old
/// snapshot.
fn is_ancestor(view: &View, record: &Record) -> bool {
    let Some(newest) = view.own.generations.last() else {
        return false;
    };
    let has_inherited_it = view.peer_reports().any(|report| {
        report.data.cluster_id() == Some(record.cluster_id) && report.generations.contains(newest)
    });
    // A record that lists more members than the data does shows that the data was altered by hand.
    has_inherited_it && record.agreed_members.len() == 1
}

/// Whether our data may hold acknowledged writes that the serving members lack.
pub fn has_diverged(view: &View) -> bool {
    find(view).is_some()
}
