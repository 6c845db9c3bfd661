//! The further rules for an agent that stands in for etcd-manager, in kops' pod.

use super::{MemberStatus, MembershipChange, Step};
use crate::{
    etcd::state::{Pod, Quorum, Record, View},
    model::join,
};

/// A real etcd-manager would neither follow a change of members or version, nor keep off one.
pub fn beside_managers(view: &View) -> Option<MemberStatus> {
    if view.managers.is_empty() {
        return None;
    }
    Some(MemberStatus::ForManagers(join(&view.managers, ", ")))
}

/// Why the listed members may not become the cluster. A manager that returns would cut it down to
/// the size in kops' spec.
pub fn objection_to_size(view: &View) -> Option<MemberStatus> {
    match &view.desired.kops.as_ref()?.member_count {
        Ok(_) => other_size(view),
        Err(why) => Some(MemberStatus::ForKopsSpec(why.clone())),
    }
}

/// Says so if kops' spec is known, and asks for another size than the volumes name.
pub fn other_size(view: &View) -> Option<MemberStatus> {
    let listed = &view.own.members;
    let count = view.desired.kops.as_ref()?.member_count.as_ref().ok()?;
    (*count != listed.len()).then(|| {
        MemberStatus::ForKopsSpec(format!(
            "it asks for {count} members, and the volumes name {}",
            join(listed, ", ")
        ))
    })
}

/// Why the membership may not change. Replacing a member does not depend on the backup store.
pub fn objection_to_change(
    view: &View,
    record: &Record,
    has_unlisted: bool,
) -> Option<MemberStatus> {
    if let Some(status) = beside_managers(view) {
        return Some(status);
    }
    if view.own.members == record.agreed_members && !has_unlisted {
        return None;
    }
    objection_to_size(view)
}

/// Why the version may not change. A silent master may come back with a real etcd-manager.
pub fn objection_to_upgrade(view: &View) -> Option<MemberStatus> {
    view.desired.kops.as_ref()?;
    if let Some(status) = beside_managers(view) {
        return Some(status);
    }
    let silent = view.listed_peers().find(|it| view.report(it).is_none())?;
    Some(MemberStatus::ToRestart(format!(
        "the agent of {silent} answers"
    )))
}

/// Takes the leadership from a real etcd-manager's member. Its etcd is killed when its pod goes,
/// and the election that follows would stop every write for more than a second.
pub fn take_leadership(view: &View, record: &Record, quorum: &Quorum) -> Option<Step> {
    let leader = quorum
        .leader_name()
        .filter(|it| view.managers.contains(it))?;
    let voters = quorum.voters();
    let first = voters
        .iter()
        .find(|it| view.is_healthy(it) && view.report(it).is_some())?;
    if first != view.me() {
        return None;
    }
    Some(Step::Membership(MembershipChange::MoveLeader {
        from: leader.clone(),
        to: view.me().clone(),
        id: record.member_id,
        reason: "etcd-manager does not hand it over when its pod stops",
    }))
}

/// The pod's flags and variables change only while etcd is down, and so need no turn to restart.
pub fn follow_pod(view: &View) -> Option<Step> {
    let kops = view.desired.kops.as_ref()?;
    let record = view.disk.active_record()?;
    if !view.is_waking || record.restart.is_some() {
        return None;
    }
    let mut next = record.clone();
    next.ca = view.desired.ca.clone();
    next.pod = Pod {
        image: record.pod.image.clone(),
        ..view.desired.pod.clone()
    };
    next.adoption.as_mut()?.urls = Some(kops.urls.clone());
    if next == *record {
        return None;
    }
    Some(Step::store(
        next,
        "record the pod's settings",
        "etcd starts with them",
    ))
}
