//! The pure planner of one etcd cluster: founding, joining, replacing, resizing, restarting and healing.
//!
//! It decides one step at a time from a [`View`], so that resuming after a crash is the normal path.

mod admission;
#[cfg(test)]
mod admission_tests;
mod damage;
mod divergence;
#[cfg(test)]
mod divergence_tests;
mod found;
mod guard;
mod health;
mod join;
mod membership;
mod objection;
mod overrides;
mod restart;
mod safety;
#[cfg(test)]
mod simulation;
mod sites;
mod split;
mod status;
mod step;
mod supersede;
mod timers;
mod upgrade;

pub use admission::must_ask_first;
pub use damage::is_suspected;
pub use found::found_by_override;
use guard::Guard;
pub use objection::{Objection, check_cluster_name, check_trust};
pub use overrides::{check_not_displaced, check_rejoin, check_start};
pub use safety::{margin, stops_every_quorum};
pub use sites::place;
pub use status::{Commands, MemberStatus};
pub use step::{Decision, MembershipChange, RecordUpdate, Step};
pub use supersede::{image_for_restore, known_clusters, restored_record};
pub use timers::Timers;

use super::state::{Comparison, DataState, Diagnosis, Record, View};

pub fn decide(view: &View, timers: &Timers) -> Decision {
    let running = view.disk.record.as_ref().filter(|_| view.disk.should_run());
    if let Some(step) = running.and_then(|record| keep_record(view, record)) {
        return step.into();
    }
    if let Some(step) = running.and_then(|record| supersede::retire(view, record)) {
        return step.into();
    }
    if let Some(step) = running.and_then(|record| supersede::note_outliving(view, record)) {
        return step.into();
    }
    if let Some(step) = running.and_then(|record| divergence::remember(view, record)) {
        return step.into();
    }
    if let Some(step) = running.and_then(|record| join::leave(view, record)) {
        return step.into();
    }
    if let Some(objection) = admission::objection(view, timers) {
        return objection.into();
    }
    if let Some(step) = running.and_then(|record| admission::note_start(view, record)) {
        return step.into();
    }
    if let Some(standing) = freeze(view) {
        return standing.into();
    }
    match (running, &view.own.data) {
        (Some(record), _) => as_member(view, record, timers),
        (None, DataState::Other) => MemberStatus::Occupied.into(),
        (None, _) => found::start(view).unwrap_or_else(|| match &view.quorum {
            Some(quorum) => join::join(view, quorum),
            None => found::found(view),
        }),
    }
}

/// Why nothing may be changed, on any master.
pub fn freeze(view: &View) -> Option<MemberStatus> {
    if let Some(fenced) = supersede::unfinished_restore(view) {
        return Some(fenced);
    }
    if view.is_denied() {
        return Some(MemberStatus::AuthenticationIsOn);
    }
    if !Guard::FreezeOnSplit.applies() {
        return None;
    }
    let split = split::seen(view).or_else(|| split::reported(view));
    split
        .map(MemberStatus::Split)
        .or(view.sides.is_split().then_some(MemberStatus::Unsettled))
}

/// What this agent tells its peers, beyond what its disk holds.
pub fn diagnose(view: &View, timers: &Timers) -> Diagnosis {
    let held = is_held(view, timers);
    Diagnosis {
        standby: held,
        held,
        damage: damage::own(view).filter(|_| view.disk.should_run()),
        mismatch: view
            .comparison
            .as_ref()
            .is_some_and(Comparison::has_mismatch),
        split: split::seen(view),
    }
}

/// Whether the pod must not start, although the record says that it should run.
pub fn is_held(view: &View, timers: &Timers) -> bool {
    admission::objection(view, timers).is_some()
}

/// Whether our data may hold acknowledged writes that the serving members lack.
pub fn has_diverged(view: &View) -> bool {
    divergence::find(view).is_some()
}

/// Whether another machine has this member's place, so that this one must not publish the member's name.
pub fn is_displaced(view: &View) -> bool {
    if !view.is_stopped(view.me()) {
        return false;
    }
    view.is_connected(view.me()) == Some(true) || admission::usurper(view).is_some()
}

/// Whether storing `next` rests on our etcd being stopped. kubelet may have started it since, so the executor looks again.
pub fn relies_on_stop(view: &View, next: &Record) -> bool {
    view.is_stopped(view.me())
        && view
            .disk
            .record
            .as_ref()
            .is_none_or(|record| record.pod != next.pod || record.phase != next.phase)
}

/// Whether the pod may go on running although its record says that it should not.
pub fn holds_last_copy(view: &View) -> bool {
    let is_wiped = view.disk.lost_its_log() || (view.disk.record.is_none() && view.pod_is_linked);
    is_wiped
        && view.disk.fence.is_none()
        && !view.is_stopped(view.me())
        && !view.can_do_without(view.me())
}

/// Brings the record up to what has happened.
fn keep_record(view: &View, record: &Record) -> Option<Step> {
    if view.disk.has_log && !record.has_log {
        let reason = "from now on it must never start as a new member";
        return Some(Step::store(
            Record {
                has_log: true,
                ..record.clone()
            },
            "record that etcd has written its log",
            reason,
        ));
    }
    // They differ after an operator has restored the data directory by hand.
    let status = view.status(view.me()).filter(|_| view.pod_is_current)?;
    let actual = Record {
        cluster_id: status.cluster_id,
        member_id: status.member_id,
        ..record.clone()
    };
    (actual != *record).then(|| {
        Step::store(
            actual,
            "record the IDs that etcd reports",
            "they differ from the record's",
        )
    })
}

fn as_member(view: &View, record: &Record, timers: &Timers) -> Decision {
    let quorum = view
        .quorum
        .as_ref()
        .filter(|quorum| quorum.cluster_id == record.cluster_id);
    if let Some(decision) = damage::heal(view, record, quorum) {
        return decision;
    }
    if let Some(step) = quorum.and_then(|quorum| join::follow(view, record, quorum)) {
        return step.into();
    }
    if let Some(step) = quorum.and_then(|quorum| damage::disarm(view, quorum)) {
        return step.into();
    }
    let restart = restart::decide(view, record, timers);
    let membership = quorum.and_then(|quorum| membership::decide(view, record, quorum, timers));
    if let Some(step) = [&restart, &membership]
        .into_iter()
        .flatten()
        .find_map(Decision::step)
    {
        return step.clone().into();
    }
    let awaits_turn = matches!(restart, Some(Decision::Stand(MemberStatus::ToRestart(_))));
    if let Some(restart) = restart.clone().filter(|_| !awaits_turn) {
        return restart;
    }
    if view.is_stopped(view.me()) {
        return view
            .exit_reason
            .clone()
            .map_or(MemberStatus::Starting, MemberStatus::Crashed)
            .into();
    }
    if let Some(damage) = damage::elsewhere(view) {
        return damage.into();
    }
    if let Some(wait) = membership.or(restart).filter(|_| quorum.is_some()) {
        return wait;
    }
    health::of_member(view, quorum).into()
}
