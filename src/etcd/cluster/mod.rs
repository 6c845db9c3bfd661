//! The pure planner of one etcd cluster: founding, joining, replacing, resizing and restarting.
//!
//! It decides one step at a time from a [`View`], so that resuming after a crash is the normal path.

mod comparison;
mod decision;
mod founding;
mod joining;
mod local;
mod membership;
mod report;
mod restart;
#[cfg(test)]
pub mod sample;
#[cfg(test)]
mod simulation;
mod succession;
mod timers;
mod upgrade;
mod version;
mod view;

use std::collections::BTreeMap;

pub use comparison::{Comparison, KvHash};
pub use decision::{Decision, Standing, Step};
pub use founding::found_by_override;
pub use local::{Disk, Wish};
pub use report::{Holding, Report, RestartState};
pub use succession::{image_for_restore, restored_record};
pub use timers::Timers;
pub use version::{check_can_read, of_image as version_of_image};
pub use view::{Etcd, Member, Quorum, Status, View, majority};

use super::record::{Id, Phase, Record};
use crate::model::{MemberName, join};

/// A safety check. The simulation takes each out in turn, to show that it would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    SilenceIsNotBlank,
    OneRestartAtATime,
    KeepQuorumWhenRemoving,
}

impl Guard {
    fn holds(self, condition: bool) -> bool {
        #[cfg(test)]
        if simulation::is_taken_out(self) {
            return true;
        }
        condition
    }
}

pub fn decide(view: &View, timers: &Timers) -> Decision {
    if let Some(step) = view.disk.record.as_ref().and_then(|record| keep_record(view, record)) {
        return step.into();
    }
    if let Some(decision) = succession::decide(view) {
        return decision;
    }
    if let Some(sides) = split_brain(view) {
        return Standing::SplitBrain(sides).into();
    }
    match (&view.disk.record, &view.own.holds) {
        (Some(record), Holding::Member { .. }) => as_member(view, record, timers),
        (_, Holding::Other) => Standing::Occupied.into(),
        _ => founding::start(view).unwrap_or_else(|| match &view.quorum {
            Some(quorum) => joining::join(view, quorum),
            None => founding::found(view),
        }),
    }
}

/// Whether storing `next` rests on our etcd being stopped. kubelet may have started it since, so the executor looks again.
pub fn relies_on_stop(view: &View, next: &Record) -> bool {
    view.is_stopped(view.me())
        && view.disk.record.as_ref().is_none_or(|record| record.pod != next.pod || record.phase != next.phase)
}

/// Whether the pod may go on running although its record says that it should not.
pub fn holds_last_copy(view: &View) -> bool {
    let is_wiped = view.disk.lost_its_log() || (view.disk.record.is_none() && view.pod_is_linked);
    is_wiped && view.disk.fence.is_none() && !view.is_stopped(view.me()) && !view.can_do_without(view.me())
}

/// Brings the record up to what has happened.
fn keep_record(view: &View, record: &Record) -> Option<Step> {
    if !view.disk.should_run() {
        return None;
    }
    if view.disk.has_log && !record.has_log {
        let reason = "from now on it must never start as a new member";
        return Some(Step::store(
            Record { has_log: true, ..record.clone() },
            "record that etcd has written its log",
            reason,
        ));
    }
    // They differ after an operator has restored the data directory by hand.
    let status = view.status(view.me()).filter(|_| view.pod_is_current)?;
    let actual = Record { cluster_id: status.cluster_id, member_id: status.member_id, ..record.clone() };
    (actual != *record)
        .then(|| Step::store(actual, "record the IDs that etcd reports", "they differ from the record's"))
}

fn split_brain(view: &View) -> Option<String> {
    let mut sides: BTreeMap<Id, Vec<&MemberName>> = BTreeMap::new();
    for member in view.etcds.keys() {
        let recorded = match view.holding(member) {
            Some(Holding::Member { cluster_id, .. }) => Some(*cluster_id),
            _ => None,
        };
        if let Some(id) = view
            .status(member)
            .map(|status| status.cluster_id)
            .or(recorded)
            .filter(|id| succession::heir_of(view, *id).is_none())
        {
            sides.entry(id).or_default().push(member);
        }
    }
    (sides.len() > 1).then(|| join(sides.iter().map(|(id, members)| format!("{id} on {}", join(members, ", "))), "; "))
}

fn as_member(view: &View, record: &Record, timers: &Timers) -> Decision {
    let quorum = view.quorum.as_ref().filter(|quorum| quorum.cluster_id == record.cluster_id);
    if let Some(step) = quorum.and_then(|quorum| joining::follow(view, record, quorum)) {
        return step.into();
    }
    let restart = restart::decide(view, record, timers);
    let membership = quorum.and_then(|quorum| membership::decide(view, record, quorum, timers));
    match (restart, membership) {
        (Some(Decision::Do(step)), _) | (_, Some(Decision::Do(step))) => step.into(),
        (Some(Decision::Stand(standing)), _) if !matches!(standing, Standing::ToRestart(_)) => standing.into(),
        _ if view.is_stopped(view.me()) => view.last_words.clone().map_or(Standing::Starting, Standing::Crashed).into(),
        (restart, membership) => {
            membership.or(restart.filter(|_| quorum.is_some())).unwrap_or_else(|| health(view, quorum).into())
        }
    }
}

fn health(view: &View, quorum: Option<&Quorum>) -> Standing {
    // First, since etcd refuses even reads under CORRUPT, which would look like a lost quorum.
    if let Some(status) = view.status(view.me()).filter(|status| !status.alarms.is_empty()) {
        return Standing::Alarm(join(&status.alarms, ", "));
    }
    let (quorum, status) = match (quorum, view.etcds.get(view.me())) {
        (Some(quorum), Some(Etcd::Answers(status))) => (quorum, status),
        (_, Some(Etcd::Mute(why) | Etcd::Unreachable(why))) if quorum.is_some() || view.etcds.len() == 1 => {
            return Standing::Mute(why.clone());
        }
        _ => return without_quorum(view),
    };
    let voters = quorum.voters();
    let ailing: Vec<_> = voters.iter().filter(|voter| !view.is_healthy(voter)).collect();
    if !ailing.is_empty() {
        return Standing::ForMembers(format!("every voter to serve: {}", view.describe(ailing)));
    }
    // It started after our volume was read. The next pass records its log, and must not be a minute away.
    if !view.disk.has_log {
        return Standing::Starting;
    }
    let (member, version) = (view.me().clone(), status.version.clone());
    Standing::Serving { member, cluster_id: quorum.cluster_id, version, voters: join(voters, ", ") }
}

fn without_quorum(view: &View) -> Standing {
    let started = view.disk.record.as_ref().filter(|record| record.phase != Phase::Proposed);
    let members = started.map_or(&view.own.members, |record| &record.agreed_members);
    let vacant = members.iter().filter(|member| view.holding(member).is_some_and(Holding::is_vacant)).count();
    let described = view.describe(view.etcds.keys());
    if members.len() - vacant < majority(members.len()) {
        Standing::QuorumLost {
            members: described,
            key: view.own.addressing.key.clone(),
            cluster: view.wish.cluster.clone(),
        }
    } else {
        Standing::NoQuorum(described)
    }
}
