//! One cluster taking over from another, as after a restore.

use std::collections::BTreeSet;

use super::{
    Guard, MemberStatus, Step, found::proposal_record, join::cluster_image, record::provenance_here,
};
use crate::{
    etcd::state::{DataState, Fence, Id, Phase, Pod, Record, View},
    model::Image,
};

/// Gives up a member that a restore has left behind.
pub fn retire(view: &View, record: &Record) -> Option<Step> {
    let successor = successor_of(view, record.cluster_id)?;
    let reason = format!("the restored cluster {successor} has taken over");
    Some(Step::store(
        record.retired(),
        "stop this member, and keep its data",
        reason,
    ))
}

/// The status to show while some member is fenced for a cluster that nobody holds yet.
pub fn unfinished_restore(view: &View) -> Option<MemberStatus> {
    let holders = view.all_reports().filter(|report| {
        matches!(
            report.data,
            DataState::Member { .. } | DataState::Proposal { .. }
        )
    });
    let newest = holders.map(|report| report.data.epoch()).max().unwrap_or(0);
    // Until it ends, a fenced member must not be taken for one that lost its disk.
    let fence = view
        .all_reports()
        .filter_map(|report| report.fence.as_ref())
        .filter(|fence| fence.epoch > newest)
        .max_by_key(|fence| fence.epoch)?;
    Some(MemberStatus::Fenced(fence.clone().into()))
}

/// The cluster that some member holds, and that has taken over from this one.
pub fn successor_of(view: &View, old: Id) -> Option<Id> {
    // A restore leaves the old cluster no quorum. If it has one, it may still be taking writes.
    if view.sides.has_quorum(old) && Guard::FreezeOnSplit.applies() {
        return None;
    }
    let record = view.disk.active_record();
    let is_ours = record.is_some_and(|record| record.cluster_id == old);
    let outlived = match &view.disk.provenance {
        Some(provenance) if is_ours => provenance.outlived,
        _ => None,
    };
    restored_over(view, old).find(|successor| outlived != Some(*successor))
}

/// The reported clusters that were restored over `old`.
fn restored_over(view: &View, old: Id) -> impl Iterator<Item = Id> {
    view.all_reports()
        .filter_map(move |report| match &report.data {
            DataState::Member {
                cluster_id,
                supersedes,
                ..
            } if supersedes.contains(&old) => Some(*cluster_id),
            _ => None,
        })
}

/// Notes that our cluster serves beside one that was restored over it, so that a mere election does
/// not retire it.
pub fn note_outliving(view: &View, record: &Record) -> Option<Step> {
    if !view.is_healthy(view.me()) || !view.sides.is_split() || !view.sides.is_confirmed {
        return None;
    }
    let successor = restored_over(view, record.cluster_id).max()?;
    let mut provenance = provenance_here(view);
    if provenance.outlived == Some(successor) {
        return None;
    }
    provenance.outlived = Some(successor);
    let summary = format!("note that this cluster has outlived the restore of cluster {successor}");
    let reason = "it may hold writes that the other lacks";
    Some(Step::store(record.clone(), summary, reason).with_provenance(provenance))
}

/// Every cluster that a member holds, has held, or is fenced for.
pub fn known_clusters(view: &View) -> BTreeSet<Id> {
    let mut known = BTreeSet::new();
    for status in view.etcds.keys().filter_map(|member| view.status(member)) {
        known.insert(status.cluster_id);
    }
    if let Some(record) = &view.disk.record {
        known.extend(&record.supersedes);
    }
    for report in view.all_reports() {
        if let Some(fence) = &report.fence {
            known.insert(fence.cluster_id);
        }
        match &report.data {
            DataState::Member {
                cluster_id,
                supersedes,
                ..
            } => {
                known.insert(*cluster_id);
                known.extend(supersedes);
            }
            DataState::Former { cluster_id, .. } => {
                known.insert(*cluster_id);
            }
            _ => {}
        }
    }
    known
}

/// The image that is set, else the one in use here or on another master.
pub fn image_for_restore(view: &View) -> Image {
    match view.own.image.as_ref().or(cluster_image(view)) {
        Some(in_use) => view.desired.pod_replacing(in_use).image,
        None => view.desired.pod.image.clone(),
    }
}

/// The record of a restored cluster's only member. It counts the listed members as agreed, so they
/// can join with no resize.
pub fn restored_record(
    view: &View,
    fence: &Fence,
    image: Image,
    supersedes: BTreeSet<Id>,
) -> Record {
    Record {
        phase: Phase::Founder,
        has_log: true,
        supersedes,
        agreed_members: view.own.members.clone(),
        pod: Pod {
            image,
            ..view.desired.pod.clone()
        },
        ..proposal_record(view, &fence.token, fence.epoch, [view.me().clone()].into())
    }
}
