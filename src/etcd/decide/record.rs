//! Keeping our record and provenance in step with what has happened.

use super::Step;
use crate::etcd::state::{Provenance, Record, View};

/// Records that etcd has written its log, or that it runs under other IDs than the record's.
pub fn keep_record(view: &View, record: &Record) -> Option<Step> {
    let mut actual = record.clone();
    if view.disk.has_log && !record.has_log {
        actual.has_log = true;
        let reason = "from now on it must never start as a new member";
        return Some(Step::store(
            actual,
            "record that etcd has written its log",
            reason,
        ));
    }
    if !view.pod_is_current {
        return None;
    }
    // The IDs differ after an operator has restored the data directory by hand.
    let status = view.status(view.me())?;
    actual.cluster_id = status.cluster_id;
    actual.member_id = status.member_id;
    if actual == *record {
        return None;
    }
    let reason = "they differ from the record's";
    Some(Step::store(
        actual,
        "record the IDs that etcd reports",
        reason,
    ))
}

/// Our provenance as it should be on this machine.
pub fn provenance_here(view: &View) -> Provenance {
    let new = || Provenance::new(view.desired.cluster.clone(), view.own.address);
    let mut provenance = view.disk.provenance.clone().unwrap_or_else(new);
    provenance.move_to(view.own.address);
    provenance
}

/// Notes where the member runs. Before a cluster's only voter starts, this also adds a generation,
/// since its data may then diverge from any copy.
pub fn note_start(view: &View, record: &Record) -> Option<Step> {
    let mut provenance = provenance_here(view);
    // In a split, etcd may have been started without the agent.
    let may_branch = view.is_waking || view.sides.is_split() || provenance.generations.is_empty();
    if view.disk.voter_count(view.me()) == Some(1) && may_branch {
        provenance.add_generation(&view.spare_token);
    }
    if view.disk.provenance.as_ref() == Some(&provenance) {
        return None;
    }
    let step = Step::store(
        record.clone(),
        "note where the member runs",
        "a copy of this disk is known by that",
    );
    Some(step.with_provenance(provenance))
}

/// Whether storing `next` rests on our etcd being stopped. kubelet may have started it since, so
/// the executor looks again.
pub fn relies_on_stop(view: &View, next: &Record) -> bool {
    let changes_pod_or_phase = match &view.disk.record {
        Some(record) => record.pod != next.pod || record.phase != next.phase,
        None => true,
    };
    view.is_stopped(view.me()) && changes_pod_or_phase
}
