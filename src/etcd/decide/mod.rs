//! The pure planner of one etcd cluster: founding, joining, replacing, resizing, restarting and healing.
//!
//! It decides one step at a time from a [`View`], so that resuming after a crash is the normal path.

mod admission;
#[cfg(test)]
mod admission_tests;
mod damage;
mod diagnosis;
mod divergence;
#[cfg(test)]
mod divergence_tests;
mod duplicate;
mod found;
mod freeze;
mod guard;
mod health;
mod join;
mod membership;
mod objection;
mod overrides;
mod record;
mod remedy;
mod restart;
mod safety;
#[cfg(test)]
mod simulation;
mod sites;
mod split;
mod stale;
mod status;
mod step;
mod supersede;
mod timers;
mod upgrade;

pub use admission::{is_held, must_ask_first};
pub use damage::is_suspected;
pub use diagnosis::diagnose;
pub use divergence::has_diverged;
pub use duplicate::is_displaced;
pub use found::found_by_override;
pub use freeze::freeze;
use guard::Guard;
pub use objection::{Objection, check_cluster_name, check_trust};
pub use overrides::{check_not_displaced, check_rejoin, check_start};
pub use record::relies_on_stop;
pub use remedy::Commands;
pub use safety::{holds_last_copy, margin, stops_every_quorum};
pub use sites::place;
pub use status::MemberStatus;
pub use step::{Decision, MembershipChange, RecordUpdate, Step};
pub use supersede::{image_for_restore, known_clusters, restored_record};
pub use timers::Timers;

use super::state::{DataState, Record, View};

pub fn decide(view: &View, timers: &Timers) -> Decision {
    let running = view.disk.record.as_ref().filter(|_| view.disk.should_run());
    if let Some(step) = running.and_then(|record| record::keep_record(view, record)) {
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
    if let Some(step) = running.and_then(|record| record::note_start(view, record)) {
        return step.into();
    }
    if let Some(status) = freeze(view) {
        return status.into();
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
