//! The joiner's side of a membership change, and following the cluster's decisions about us.

use super::{
    Decision, MemberStatus, Step, agreement, divergence, duplicate, freeze, holds_last_copy,
    managers, record::provenance_here, upgrade,
};
use crate::{
    etcd::state::{
        AddressedMember, DataState, FORMAT_VERSION, Id, Phase, Pod, Quorum, Record, View, version,
    },
    model::Image,
};

/// Joins as a learner once the cluster has added one for us. For a volume that holds no member.
pub fn join(view: &View, quorum: &Quorum) -> Decision {
    if holds_last_copy(view) {
        return MemberStatus::RunningWithoutData.into();
    }
    if let Some(status) = duplicate::displaced_status(view) {
        return status.into();
    }
    if view.is_connected(view.me()) == Some(true) && view.is_stopped(view.me()) {
        return MemberStatus::StillConnected(view.me().clone()).into();
    }
    if let Some(status) = managers::beside_managers(view) {
        return status.into();
    }
    if let Some(id) = unused_learner_id(view, quorum)
        && view.is_stopped(view.me())
        && !view.pod_is_linked
    {
        if let Some(step) = start_as_learner(view, quorum, id) {
            return step.into();
        }
    } else if !quorum.members.contains_key(view.me())
        && let Some(specs) = agreement::differing_specs(view, quorum)
    {
        return MemberStatus::ToAgree(specs).into();
    }
    MemberStatus::ToJoin(quorum.cluster_id).into()
}

/// The ID of the learner under our name. An ID that has been used belongs to a log that we do not
/// have, so it does not count.
fn unused_learner_id(view: &View, quorum: &Quorum) -> Option<Id> {
    let member = quorum.members.get(view.me())?;
    let old_id = view.disk.record.as_ref().map(|record| record.member_id);
    let is_unused = !member.started && Some(member.id) != old_id;
    let is_for_us = view.own.addressing.leads_to(view.me(), view.own.address);
    (member.learner && is_unused && is_for_us).then_some(member.id)
}

/// `None` until a member's agent has reported the cluster's token and history, which we inherit.
fn start_as_learner(view: &View, quorum: &Quorum, id: Id) -> Option<Step> {
    let least_epoch = view.disk.fence.as_ref().map_or(0, |fence| fence.epoch);
    let origin = view.all_reports().find(|report| {
        report.data.cluster_id() == Some(quorum.cluster_id) && report.data.epoch() >= least_epoch
    })?;
    let DataState::Member {
        token,
        epoch,
        supersedes,
        ..
    } = origin.data.clone()
    else {
        return None;
    };
    let mut provenance = provenance_here(view);
    provenance.generations.clear();
    for generation in &origin.generations {
        provenance.add_generation(generation);
    }
    let record = Record {
        format_version: FORMAT_VERSION,
        member: view.me().clone(),
        phase: Phase::Joiner,
        token,
        epoch,
        cluster_id: quorum.cluster_id,
        member_id: id,
        supersedes,
        has_log: false,
        initial_members: quorum.members.keys().cloned().collect(),
        agreed_members: view.own.members.clone(),
        addressing: view.own.addressing.clone(),
        pod: first_pod(view),
        ca: view.desired.ca.clone(),
        restart: None,
        rejected_pod: None,
        adoption: None,
    };
    let adoption = view.desired.adoption(&record.addressing, &record.token);
    let record = record.adopted(adoption);
    let summary = format!("join cluster {} as learner {id}", quorum.cluster_id);
    let reason = "the cluster has made room for this member";
    Some(Step::start(record, summary, reason).with_provenance(provenance))
}

/// The image of the member that runs the oldest version.
pub fn cluster_image(view: &View) -> Option<&Image> {
    view.peer_reports()
        .filter(|report| matches!(report.data, DataState::Member { .. }))
        .filter_map(|report| report.image.as_ref())
        .min_by_key(|image| version::of_image(image))
}

/// A joiner runs what the settings ask for only if the cluster can take it.
fn first_pod(view: &View) -> Pod {
    let Some(image) = cluster_image(view) else {
        return view.desired.pod.clone();
    };
    let wanted = view.desired.pod_replacing(image);
    if upgrade::check(view, image, &wanted.image).is_ok() {
        wanted
    } else {
        Pod {
            image: image.clone(),
            ..wanted
        }
    }
}

/// Gives up an identity that the cluster has no more use for, unless our data may hold writes that
/// it lacks.
pub fn leave(view: &View, record: &Record) -> Option<Step> {
    let quorum = view.quorum_of(record.cluster_id)?;
    if freeze(view).is_some() {
        return None;
    }
    let reason = if !quorum.contains(record.member_id) {
        "the cluster has removed it"
    } else if view.is_stopped(view.me()) && divergence::is_left_behind(view, quorum) {
        "its data is from before the cluster grew"
    } else {
        return None;
    };
    Some(Step::store(
        record.retired(),
        "stop this member, and keep its data",
        reason,
    ))
}

/// Brings the member lists in our record up to date with the quorum of our cluster.
pub fn follow(view: &View, record: &Record, quorum: &Quorum) -> Option<Step> {
    if let Some(step) = follow_addresses(view, record, quorum) {
        return Some(step);
    }
    let mut next = record.clone();
    let members = quorum.members.keys().cloned().collect();
    if record.phase == Phase::Joiner && !record.has_log && record.initial_members != members {
        next.initial_members = members;
        let reason = "etcd joins only if it is given exactly the current members";
        return Some(Step::store(next, "record the current members", reason));
    }
    let listed = &view.own.members;
    if quorum.voters() == *listed && record.agreed_members != *listed {
        next.agreed_members = listed.clone();
        let reason = "the resize is complete";
        return Some(Step::store(next, "record the new member list", reason));
    }
    None
}

/// Where URLs hold addresses, a member that is not in the cluster joins at its agent's address.
fn follow_addresses(view: &View, record: &Record, quorum: &Quorum) -> Option<Step> {
    let addressing = &record.addressing;
    let report = view.peer_reports().find(|report| {
        !quorum.members.contains_key(&report.member)
            && !addressing.leads_to(&report.member, report.address)
    })?;
    let member = &report.member;
    let name = match addressing.members.get(member) {
        Some(earlier) => earlier.name.clone(),
        None => member.to_string(),
    };
    let address = report.address;
    let mut next = record.clone();
    next.addressing
        .members
        .insert(member.clone(), AddressedMember { name, address });
    let summary = format!("record that {member} is at {address}");
    Some(Step::store(
        next,
        summary,
        "its URLs will hold that address",
    ))
}
