//! The joiner's side of a membership change, and following the cluster's decisions about us.

use super::{
    Decision, MemberStatus, Step, divergence, duplicate, holds_last_copy, membership,
    record::provenance_here, upgrade,
};
use crate::{
    etcd::state::{DataState, FORMAT_VERSION, Phase, Pod, Quorum, Record, View, version},
    model::Image,
};

/// For a member that holds no identity, and sees a quorum.
pub fn join(view: &View, quorum: &Quorum) -> Decision {
    if holds_last_copy(view) {
        return MemberStatus::RunningWithoutData.into();
    }
    if let Some(usurper) = duplicate::usurper(view) {
        return MemberStatus::Displaced {
            member: view.me().clone(),
            address: usurper.address,
        }
        .into();
    }
    if view.is_connected(view.me()) == Some(true) && view.is_stopped(view.me()) {
        return MemberStatus::StillConnected(view.me().clone()).into();
    }
    let old_id = view.disk.record.as_ref().map(|record| record.member_id);
    // An ID that has been used belongs to a log that we do not have.
    let place = quorum
        .members
        .get(view.me())
        .filter(|place| place.learner && !place.started && Some(place.id) != old_id);
    let Some(place) = place.filter(|_| view.is_stopped(view.me()) && !view.pod_is_linked) else {
        return match membership::differing_specs(view, quorum) {
            Some(specs) if !quorum.members.contains_key(view.me()) => MemberStatus::ToAgree(specs),
            _ => MemberStatus::ToJoin(quorum.cluster_id),
        }
        .into();
    };
    let least_epoch = view.disk.fence.as_ref().map_or(0, |fence| fence.epoch);
    let origin = view
        .all_reports()
        .find_map(|report| match report.data.clone() {
            DataState::Member {
                token,
                epoch,
                cluster_id,
                supersedes,
                ..
            } if cluster_id == quorum.cluster_id && epoch >= least_epoch => {
                Some((token, epoch, supersedes, &report.generations))
            }
            _ => None,
        });
    let Some((token, epoch, supersedes, generations)) = origin else {
        return MemberStatus::ToJoin(quorum.cluster_id).into();
    };
    let mut provenance = provenance_here(view);
    provenance.generations.clear();
    generations
        .iter()
        .for_each(|token| provenance.add_generation(token));
    let record = Record {
        format_version: FORMAT_VERSION,
        member: view.me().clone(),
        phase: Phase::Joiner,
        token,
        epoch,
        cluster_id: quorum.cluster_id,
        member_id: place.id,
        supersedes,
        has_log: false,
        initial_members: quorum.members.keys().cloned().collect(),
        agreed_members: view.own.members.clone(),
        addressing: view.own.addressing.clone(),
        pod: first_pod(view),
        ca: view.desired.ca.clone(),
        restart: None,
        rejected_pod: None,
    };
    Step::start(
        record,
        format!("join cluster {} as learner {}", quorum.cluster_id, place.id),
        "the cluster has made room for this member",
    )
    .with_provenance(provenance)
    .into()
}

/// The image of the member that runs the oldest version.
pub fn cluster_image(view: &View) -> Option<&Image> {
    let members = view
        .reports
        .values()
        .flatten()
        .filter(|report| matches!(report.data, DataState::Member { .. }));
    members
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

/// Gives up an identity that the cluster has no more use for, unless our data may hold writes that it lacks.
pub fn leave(view: &View, record: &Record) -> Option<Step> {
    let quorum = view
        .quorum
        .as_ref()
        .filter(|quorum| quorum.cluster_id == record.cluster_id)?;
    if super::freeze(view).is_some() {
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

/// For a member that sees a quorum of its own cluster.
pub fn follow(view: &View, record: &Record, quorum: &Quorum) -> Option<Step> {
    let members = quorum.members.keys().cloned().collect();
    if record.phase == Phase::Joiner && !record.has_log && record.initial_members != members {
        let reason = "etcd joins only if it is given exactly the current members";
        return Some(Step::store(
            Record {
                initial_members: members,
                ..record.clone()
            },
            "record the current members",
            reason,
        ));
    }
    let agreed = Record {
        agreed_members: view.own.members.clone(),
        ..record.clone()
    };
    (quorum.voters() == view.own.members && agreed != *record).then(|| {
        Step::store(
            agreed,
            "record the new member list",
            "the resize is complete",
        )
    })
}
