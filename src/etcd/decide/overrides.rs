//! Whether an operator's `rejoin`, `start` or restore may go ahead.

use super::{
    MemberStatus, Timers, admission, check_not_retired, divergence, duplicate, is_displaced,
};
use crate::{
    etcd::state::{DataState, Exit, Id, Quorum, View},
    model::{MemberName, join},
};

/// The cluster that this member would join once its data is aside, or why that would lose too much.
pub fn check_rejoin(view: &View) -> Result<Id, String> {
    check_not_retired(view)?;
    if let Some(fence) = &view.disk.fence {
        return Err(format!(
            "{}, which was begun on {}, has not finished",
            fence.purpose, fence.founder
        ));
    }
    check_no_managers(view)?;
    if let Some(other) = view.sides.sides.iter().find(|side| !side.includes_us) {
        return Ok(other.quorum.cluster_id);
    }
    match &view.quorum {
        Some(quorum) if quorum.can_stop(view, view.me()) || others_would_start(view, quorum) => {
            Ok(quorum.cluster_id)
        }
        _ => Err(format!(
            "no other members are seen to have a quorum without this one, so its data may be \
             needed: {}",
            view.describe(view.etcds.keys())
        )),
    }
}

/// Whether the others would be a quorum once we are gone. etcd's check at start keeps a sound
/// member down for as long as a damaged one answers it.
fn others_would_start(view: &View, quorum: &Quorum) -> bool {
    quorum.has_enough(|voter| voter != view.me() && serves_or_is_kept_down(view, voter))
}

fn serves_or_is_kept_down(view: &View, voter: &MemberName) -> bool {
    let Some(report) = view.report(voter) else {
        return false;
    };
    let exit = report.diagnosis.damage.as_deref().and_then(Exit::of);
    let is_kept_down =
        matches!(report.data, DataState::Member { .. }) && exit == Some(Exit::Inconsistent);
    view.is_healthy(voter) || is_kept_down
}

/// What this member waits for, if an operator may overrule that wait.
pub fn check_start(view: &View) -> Result<String, String> {
    match admission::objection(view, &Timers::default()) {
        Some(
            wait @ (MemberStatus::ToAsk { .. }
            | MemberStatus::NewerDataFirst(_)
            | MemberStatus::ToSeeQuorum(_)),
        ) => Ok(format!("it was waiting {wait}")),
        Some(split @ MemberStatus::Split(_))
            if view.quorum.is_none() && divergence::is_remembered(view) =>
        {
            Ok(format!("no other side serves; before, {split}"))
        }
        Some(other) => Err(other.to_string()),
        None => Err("this member does not wait for the others' word".to_owned()),
    }
}

/// Refuses if another machine runs our member. On such a copy, a restore would fence the live
/// cluster, and `rejoin` would lead nowhere.
pub fn check_not_displaced(view: &View) -> Result<(), String> {
    // An etcd that a fence has just stopped closes its client port first, and stays connected for a
    // moment.
    let is_ours_leaving = match (&view.disk.fence, &view.disk.record, &view.quorum) {
        (Some(_), Some(record), Some(quorum)) => quorum.contains(record.member_id),
        _ => false,
    };
    let is_copy = if is_ours_leaving {
        duplicate::usurper(view).is_some()
    } else {
        is_displaced(view)
    };
    if is_copy {
        return Err("another machine runs this node's member: see kubeboot status".to_owned());
    }
    Ok(())
}

/// A real etcd-manager keeps to no fence, and takes in no member of ours.
pub fn check_no_managers(view: &View) -> Result<(), String> {
    if view.managers.is_empty() {
        return Ok(());
    }
    Err(format!(
        "etcd-manager still runs {}; roll every master onto one image first",
        join(&view.managers, ", ")
    ))
}
