//! Asking before serving: whether a member's etcd may start. An etcd that runs is never stopped
//! from here.

use std::net::IpAddr;

use super::{MemberStatus, Timers, divergence, duplicate, stale};
use crate::{
    etcd::state::{DiskState, Exit, View},
    model::MemberSpec,
};

/// Whether a pod that was linked before the boot must stay down even if the peers cannot be asked,
/// as when the CA is missing.
pub fn must_ask_first(disk: &DiskState, spec: &MemberSpec, address: IpAddr) -> bool {
    let has_moved = disk
        .provenance
        .as_ref()
        .is_some_and(|provenance| provenance.address != address);
    (has_moved && spec.members.len() > 1)
        || stale::has_small_quorum(disk, &spec.member, &spec.members)
}

/// Why our stopped etcd must not start.
pub fn objection(view: &View, timers: &Timers) -> Option<MemberStatus> {
    let record = view.disk.active_record()?;
    if !view.is_stopped(view.me()) {
        // It was stopped when this pass began, so an unclear answer must not skip the checks below.
        if view.is_waking && !view.pod_is_linked {
            let why = "its port gave no clear answer".to_owned();
            return Some(MemberStatus::Unresponsive(why));
        }
        return None;
    }
    if let Some(status) = duplicate::objection(view, record) {
        return Some(status);
    }
    // This etcd exits by itself. Unlinking its pod would lose the log line that proves the
    // conflict, so it stays linked until that is recorded.
    if view.exit() == Some(Exit::Conflict) && !divergence::is_remembered(view) {
        return None;
    }
    if let Some(reason) = divergence::find(view) {
        return Some(MemberStatus::Split(reason));
    }
    if let Some(quorum) = view.quorum_of(record.cluster_id)
        && divergence::is_left_behind(view, quorum)
    {
        return Some(MemberStatus::ToJoin(quorum.cluster_id));
    }
    if view.quorum.is_some() || view.disk.start_is_confirmed {
        return None;
    }
    stale::unheard_members(view, record)
        .or_else(|| stale::newer_data(view, record, timers))
        .or_else(|| divergence::unseen_quorum(view, timers))
}

/// Whether the pod must not start, although the record says that it should run.
pub fn is_held(view: &View, timers: &Timers) -> bool {
    objection(view, timers).is_some()
}
