//! How a member stands when nothing is left to decide.

use std::collections::BTreeSet;

use super::{MemberStatus, damage};
use crate::{
    etcd::state::{DataState, Phase, Probe, Quorum, View, is_majority},
    model::{MemberName, join},
};

pub fn of_member(view: &View, quorum: Option<&Quorum>) -> MemberStatus {
    if let Some(status) = view
        .status(view.me())
        .filter(|status| !status.alarms.is_empty())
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
    let ailing: Vec<_> = voters
        .iter()
        .filter(|voter| !view.is_healthy(voter))
        .collect();
    if !ailing.is_empty() {
        return MemberStatus::ForMembers(format!(
            "every voter to serve: {}",
            view.describe(ailing)
        ));
    }
    if let Some(member) = damage::unchecked(view).pop_first() {
        return MemberStatus::Unchecked(member);
    }
    // It started after our volume was read. The next pass records its log, and must not be a minute away.
    if !view.disk.has_log {
        return MemberStatus::Starting;
    }
    let (member, version) = (view.me().clone(), status.version.clone());
    MemberStatus::Serving {
        member,
        cluster_id: quorum.cluster_id,
        version,
        voters: join(voters, ", "),
    }
}

/// The quorum is lost for good only if no member's own list of voters can still make one.
pub fn without_quorum(view: &View) -> MemberStatus {
    let can_make_one = |voters: &BTreeSet<MemberName>| {
        // A fenced member has lost nothing. It waits for the restored cluster.
        let is_lost = |voter| {
            view.report(voter)
                .is_some_and(|report| report.data.is_vacant() && report.fence.is_none())
        };
        is_majority(
            voters.iter().filter(|voter| !is_lost(voter)).count(),
            voters.len(),
        )
    };
    let started = view
        .disk
        .record
        .as_ref()
        .filter(|record| record.phase != Phase::Proposed);
    let agreed = started.map_or(&view.own.members, |record| &record.agreed_members);
    let holders = view
        .all_reports()
        .filter(|report| matches!(report.data, DataState::Member { .. }));
    let mut lists = holders.filter_map(|report| report.voters.as_ref());
    let described = view.describe(view.etcds.keys());
    if can_make_one(agreed) || lists.any(can_make_one) {
        MemberStatus::NoQuorum(described)
    } else {
        MemberStatus::QuorumLost(described)
    }
}
