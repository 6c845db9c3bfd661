//! Keeping our record and provenance in step with what has happened.

use super::Step;
use crate::etcd::state::{Provenance, Record, View};

/// Brings the record up to what has happened.
pub fn keep_record(view: &View, record: &Record) -> Option<Step> {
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

/// Our provenance as it should be on this machine.
pub fn provenance_here(view: &View) -> Provenance {
    let new = || Provenance::new(view.desired.cluster.clone(), view.own.address);
    let mut provenance = view.disk.provenance.clone().unwrap_or_else(new);
    provenance.move_to(view.own.address);
    provenance
}

/// Notes where the member runs and, before the only voter starts, that its data may from now on go its own way.
pub fn note_start(view: &View, record: &Record) -> Option<Step> {
    let mut provenance = provenance_here(view);
    // In a split it may have been started behind the agent's back.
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

/// Whether storing `next` rests on our etcd being stopped. kubelet may have started it since, so the executor looks again.
pub fn relies_on_stop(view: &View, next: &Record) -> bool {
    view.is_stopped(view.me())
        && view
            .disk
            .record
            .as_ref()
            .is_none_or(|record| record.pod != next.pod || record.phase != next.phase)
}
