//! Founding a cluster.
//!
//! When every member has answered "blank", the first by name proposes a random token. Each stores
//! it, and only when all have does any start. So a member that has ever run etcd keeps every later
//! founding from collecting its votes, for as long as one disk that saw it survives.

use std::collections::BTreeSet;

use super::{
    Decision, Guard, MemberStatus, Step, duplicate, health::without_quorum, holds_last_copy,
    record::provenance_here,
};
use crate::{
    etcd::state::{DataState, FIRST_EPOCH, FORMAT_VERSION, Phase, Probe, Record, View},
    model::{MemberName, Observed, join},
};

/// Starts a stored proposal, once every founder is known to have stored it too.
pub fn start(view: &View) -> Option<Decision> {
    let record = view
        .disk
        .record
        .as_ref()
        .filter(|record| record.phase == Phase::Proposed && view.disk.fence.is_none())?;
    if view
        .quorum
        .as_ref()
        .is_some_and(|quorum| !quorum.contains(record.member_id))
    {
        return None;
    }
    let has_started = |member| matches!(view.data_state(member), Some(DataState::Member { token, .. }) if *token == record.token);
    let is_ready = |member| {
        let Some(report) = view.report(member) else {
            return Guard::SilenceIsNotBlank.holds(false);
        };
        let stored =
            matches!(&report.data, DataState::Proposal { token, .. } if *token == record.token);
        stored && (record.initial_members.len() == 1 || report.named)
    };
    let founders = &record.initial_members;
    (view.quorum.is_some() || founders.iter().any(has_started) || founders.iter().all(is_ready))
        .then(|| {
            let summary = format!(
                "start cluster {} with {}",
                record.cluster_id,
                join(founders, ", ")
            );
            Step::start(
                Record {
                    phase: Phase::Founder,
                    ..record.clone()
                },
                summary,
                "every founder has stored its token",
            )
            .with_provenance(provenance_here(view))
            .into()
        })
}

/// For a member that has not started, and sees no quorum.
pub fn found(view: &View) -> Decision {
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
    let rival_has_data = view.rivals.iter().any(|rival| rival.member_id().is_some());
    if rival_has_data
        || view
            .all_reports()
            .any(|report| matches!(report.data, DataState::Member { .. }))
    {
        return without_quorum(view).into();
    }
    if view.own.data == DataState::Blank
        && matches!(
            view.etcds.get(view.me()),
            Some(Probe::Answers(_) | Probe::Unresponsive(_))
        )
    {
        return MemberStatus::Occupied.into();
    }
    // An operator's proposal outranks the agents' own, and the first member's outranks the others'.
    let proposals = view.all_reports().filter_map(|report| match &report.data {
        DataState::Proposal {
            token,
            epoch,
            founders,
        } if founders.contains(view.me()) => Some((*epoch, &report.member, token, founders)),
        _ => None,
    });
    let proposal = proposals.min_by_key(|(epoch, member, ..)| (std::cmp::Reverse(*epoch), *member));
    let (epoch, token, founders) = match proposal {
        Some((epoch, _, token, founders)) => (epoch, token, founders),
        None => (FIRST_EPOCH, &view.spare_token, &view.own.members),
    };
    if let Some(objection) = objection(view, epoch, founders) {
        return objection.into();
    }
    let holds_it =
        matches!(&view.own.data, DataState::Proposal { token: ours, .. } if ours == token);
    // A proposal fixes the members' names, so it waits until they are known to work.
    let unnamed: Vec<_> = founders
        .iter()
        .filter(|member| {
            founders.len() > 1 && view.report(member).is_some_and(|report| !report.named)
        })
        .collect();
    if holds_it
        || !unnamed.is_empty()
        || (proposal.is_none() && founders.first() != Some(view.me()))
    {
        let names: String = unnamed
            .iter()
            .map(|member| format!("; {member}'s name is not published yet"))
            .collect();
        return MemberStatus::ToFound {
            members: view.describe(founders) + &names,
            silent: Vec::new(),
        }
        .into();
    }
    let record = proposal_record(view, token, epoch, founders.clone());
    let reason = format!(
        "{}, and nothing shows an earlier cluster",
        view.describe(founders)
    );
    if founders.len() == 1 {
        return Step::start(
            Record {
                phase: Phase::Founder,
                ..record
            },
            "found a new cluster",
            reason,
        )
        .with_provenance(provenance_here(view))
        .into();
    }
    Step::store(
        record,
        format!("agree to found a new cluster with {}", join(founders, ", ")),
        reason,
    )
    .into()
}

/// Why these founders may not found a cluster of this epoch.
fn objection(view: &View, epoch: u32, founders: &BTreeSet<MemberName>) -> Option<MemberStatus> {
    let overridden = epoch > FIRST_EPOCH;
    let silent: Vec<_> = view
        .own
        .members
        .iter()
        .filter(|member| view.report(member).is_none())
        .cloned()
        .collect();

    let former = view.all_reports().find(|report| match report.data {
        DataState::Former {
            epoch: theirs,
            has_data,
            ..
        } => has_data || theirs >= epoch,
        _ => report.data == DataState::Other,
    });
    let former = former.map(|report| format!("{} {}", report.member, report.data));
    if let Some(sign) = former.or(view
        .earlier_cluster
        .present()
        .filter(|_| !overridden)
        .cloned())
    {
        return Some(MemberStatus::EarlierCluster { sign, silent });
    }
    if let Observed::Unknown(why) = &view.earlier_cluster
        && !overridden
    {
        return Some(MemberStatus::HistoryUnknown(why.clone()));
    }
    for report in founders.iter().filter_map(|member| view.report(member)) {
        if report.addressing != view.own.addressing {
            let (ours, theirs) = (&view.own.addressing, &report.addressing);
            return Some(MemberStatus::Disagreement(format!(
                "{} uses {ours}, and {} uses {theirs}",
                view.me(),
                report.member
            )));
        }
        if !overridden && report.members != *founders {
            let (member, theirs) = (&report.member, join(&report.members, ","));
            return Some(MemberStatus::Disagreement(format!(
                "the founders would be {}, but {member} lists {theirs}",
                join(founders, ",")
            )));
        }
    }
    // A member whose etcd may be running is not blank, whatever its agent says.
    let is_blank = |member| view.report(member).is_some() && view.is_stopped(member);
    if !Guard::SilenceIsNotBlank.holds(founders.iter().all(is_blank)) {
        return Some(MemberStatus::ToFound {
            members: view.describe(&view.own.members),
            silent,
        });
    }
    None
}

pub fn proposal_record(
    view: &View,
    token: &str,
    epoch: u32,
    founders: BTreeSet<MemberName>,
) -> Record {
    let addressing = view.own.addressing.clone();
    Record {
        format_version: FORMAT_VERSION,
        member: view.me().clone(),
        phase: Phase::Proposed,
        token: token.to_owned(),
        epoch,
        cluster_id: addressing.cluster_id(&founders, token),
        member_id: addressing.founder_id(view.me(), token),
        supersedes: BTreeSet::new(),
        has_log: false,
        agreed_members: founders.clone(),
        initial_members: founders,
        addressing,
        pod: view.desired.pod.clone(),
        ca: view.desired.ca.clone(),
        restart: None,
        rejected_pod: None,
    }
}

/// `kubeboot etcd found`: the proposal to store, or why not even the operator's word is enough.
pub fn found_by_override(view: &View, gone: &[MemberName]) -> Result<Step, String> {
    if let Some(quorum) = &view.quorum {
        return Err(format!(
            "cluster {} is running and has a quorum",
            quorum.cluster_id
        ));
    }
    for (member, etcd) in &view.etcds {
        let has_data = matches!(
            view.data_state(member),
            Some(
                DataState::Member { .. }
                    | DataState::Former { has_data: true, .. }
                    | DataState::Other
            )
        );
        if has_data || matches!(etcd, Probe::Answers(_) | Probe::Unresponsive(_)) {
            return Err(format!("data exists: {}", view.describe([member])));
        }
    }
    let founders: BTreeSet<_> = view
        .own
        .members
        .iter()
        .filter(|member| !gone.contains(member))
        .cloned()
        .collect();
    view.check_gone(gone)?;
    let epoch = view.highest_epoch().saturating_add(1);
    let summary = format!("found a new, empty cluster with {}", join(&founders, ", "));
    Ok(Step::store(
        proposal_record(view, &view.spare_token, epoch, founders),
        summary,
        "the operator says so",
    ))
}
