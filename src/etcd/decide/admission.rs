//! Asking before serving: whether a member's etcd may start. An etcd that runs is never stopped from here.

use std::net::IpAddr;

use super::{MemberStatus, Timers, divergence, duplicate, stale};
use crate::{
    etcd::state::{DiskState, Exit, View},
    model::MemberSpec,
};

/// Whether a link from before the boot must go before anyone is asked, lest kubelet start etcd meanwhile.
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
    let record = view.disk.record.as_ref()?;
    if !view.disk.should_run() {
        return None;
    }
    if !view.is_stopped(view.me()) {
        // It was stopped when this pass began, so an unclear answer must not let it past the questions below.
        let is_in_doubt = view.is_waking && !view.pod_is_linked;
        return is_in_doubt
            .then(|| MemberStatus::Unresponsive("its port gave no clear answer".to_owned()));
    }
    if let Some(duplicate) = duplicate::objection(view, record) {
        return Some(duplicate);
    }
    // This etcd keeps itself down. Its last words would go with its link, so they are noted first.
    if view.exit() == Some(Exit::Conflict) && !divergence::is_remembered(view) {
        return None;
    }
    if let Some(reason) = divergence::find(view) {
        return Some(MemberStatus::Split(reason));
    }
    match &view.quorum {
        Some(quorum)
            if quorum.cluster_id == record.cluster_id
                && divergence::is_left_behind(view, quorum) =>
        {
            Some(MemberStatus::ToJoin(quorum.cluster_id))
        }
        Some(_) => None,
        None if view.disk.start_is_confirmed => None,
        None => {
            stale::unheard_members(view, record).or_else(|| stale::newer_data(view, record, timers))
        }
    }
}

/// Whether the pod must not start, although the record says that it should run.
pub fn is_held(view: &View, timers: &Timers) -> bool {
    objection(view, timers).is_some()
}
