//! A member's status when nothing is left to decide.

use std::collections::BTreeSet;

use super::{MemberStatus, damage, safety};
use crate::{
    etcd::state::{DataState, Phase, Probe, Quorum, View},
    model::{MemberName, join},
};

/// The status of a member that may run, and whose etcd is stopped.
pub fn of_stopped(view: &View) -> MemberStatus {
    match &view.exit_reason {
        Some(reason) => MemberStatus::Crashed(reason.clone()),
        None => starting(view),
    }
}

/// The status of a member whose etcd is not known to be stopped. `quorum` is its own cluster's.
pub fn of_member(view: &View, quorum: Option<&Quorum>) -> MemberStatus {
    if let Some(status) = view.status(view.me())
        && !status.alarms.is_empty()
    {
        return MemberStatus::Alarm(join(&status.alarms, ", "));
    }
    let (quorum, status) = match (quorum, view.etcds.get(view.me())) {
        (Some(quorum), Some(Probe::Answers(status))) => (quorum, status),
        (_, Some(Probe::Unresponsive(why) | Probe::Unreachable(why)))
            if quorum.is_some() || view.etcds.len() == 1 =>
        {
            return MemberStatus::Unresponsive(why.clone());
        }
        _ => return without_quorum(view),
    };
    let voters = quorum.voters();
    let unhealthy: Vec<_> = voters
        .iter()
        .filter(|voter| !view.is_healthy(voter))
        .collect();
    if !unhealthy.is_empty() {
        return MemberStatus::ForMembers(format!(
            "every voter to serve: {}",
            view.describe(unhealthy)
        ));
    }
    if let Some(member) = damage::unchecked(view).pop_first() {
        return MemberStatus::Unchecked(member);
    }
    // etcd started after our volume was read. A waiting status brings the next pass sooner, and
    // that pass records the log.
    if !view.disk.has_log {
        return starting(view);
    }
    MemberStatus::Serving {
        member: view.me().clone(),
        cluster_id: quorum.cluster_id,
        version: status.version.clone(),
        voters: join(voters, ", "),
    }
}

/// The quorum is lost for good only if no member's own list of voters can still make one.
pub fn without_quorum(view: &View) -> MemberStatus {
    let can_make_one = |voters: &BTreeSet<MemberName>| {
        safety::is_true_of_majority(voters, |voter| !has_lost_its_vote(view, voter))
    };
    let agreed = match &view.disk.record {
        Some(record) if record.phase != Phase::Proposed => &record.agreed_members,
        _ => &view.own.members,
    };
    let mut stored_lists = view
        .all_reports()
        .filter(|report| matches!(report.data, DataState::Member { .. }))
        .filter_map(|report| report.voters.as_ref());
    let described = view.describe(view.etcds.keys());
    if can_make_one(agreed) || stored_lists.any(can_make_one) {
        MemberStatus::NoQuorum(described)
    } else {
        MemberStatus::QuorumLost(described)
    }
}

/// A fenced member has lost nothing: it waits for the restored cluster.
fn has_lost_its_vote(view: &View, voter: &MemberName) -> bool {
    view.report(voter)
        .is_some_and(|report| report.data.is_vacant() && report.fence.is_none())
}

fn starting(view: &View) -> MemberStatus {
    match view.desired.kops {
        Some(_) => MemberStatus::StartingChild,
        None => MemberStatus::Starting,
    }
}
