//! Bootstrapping a cluster. Its first members are called founders.
//!
//! When every member has answered "blank", the first by name proposes a random token. Each stores
//! it, and none starts until all have. So a member that has ever run etcd blocks every later
//! bootstrap, for as long as one disk that saw it survives.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    Decision, Guard, MemberStatus, Step, check_not_retired, duplicate, health::without_quorum,
    holds_last_copy, managers, record::provenance_here,
};
use crate::{
    etcd::state::{DataState, FIRST_EPOCH, FORMAT_VERSION, Phase, Probe, Record, View},
    model::{MemberName, Observed, join},
};

/// A cluster that is to be bootstrapped.
struct Proposal<'a> {
    epoch: u32,
    token: &'a str,
    founders: &'a BTreeSet<MemberName>,
}

/// Starts a stored proposal, once every founder is known to have stored it too.
pub fn start(view: &View) -> Option<Step> {
    let record = view.disk.record.as_ref()?;
    if record.phase != Phase::Proposed || view.disk.fence.is_some() {
        return None;
    }
    let founders = &record.initial_members;
    let may_start = match &view.quorum {
        Some(quorum) => quorum.contains(record.member_id),
        None => {
            founders
                .iter()
                .any(|member| has_started(view, record, member))
                || founders.iter().all(|member| is_ready(view, record, member))
        }
    };
    if !may_start {
        return None;
    }
    let summary = format!(
        "start cluster {} with {}",
        record.cluster_id,
        join(founders, ", ")
    );
    let reason = "every founder has stored its token";
    Some(start_as_founder(view, record.clone(), &summary, reason))
}

fn start_as_founder(view: &View, mut record: Record, summary: &str, reason: &str) -> Step {
    record.phase = Phase::Founder;
    Step::start(record, summary, reason).with_provenance(provenance_here(view))
}

/// Whether `member` has started the cluster that `record` proposes.
fn has_started(view: &View, record: &Record, member: &MemberName) -> bool {
    match view.data_state(member) {
        Some(DataState::Member { token, .. }) => *token == record.token,
        _ => false,
    }
}

/// Whether `member` has stored the same proposal, and the other founders can look up its name.
fn is_ready(view: &View, record: &Record, member: &MemberName) -> bool {
    let Some(report) = view.report(member) else {
        return !Guard::SilenceIsNotBlank.applies();
    };
    proposes(&report.data, &record.token) && (record.initial_members.len() == 1 || report.named)
}

fn proposes(data: &DataState, wanted: &str) -> bool {
    matches!(data, DataState::Proposal { token, .. } if token == wanted)
}

/// Whether anything listens on that member's client port.
fn is_listening(view: &View, member: &MemberName) -> bool {
    matches!(
        view.etcds.get(member),
        Some(Probe::Answers(_) | Probe::Unresponsive(_))
    )
}

/// Makes a proposal, or agrees to another's. For a member that has not started, and sees no quorum.
pub fn propose(view: &View) -> Decision {
    if holds_last_copy(view) {
        return MemberStatus::RunningWithoutData.into();
    }
    if let Some(status) = duplicate::displaced_status(view) {
        return status.into();
    }
    let rival_has_data = view.rivals.iter().any(|rival| rival.member_id().is_some());
    let member_has_data = view
        .all_reports()
        .any(|report| matches!(report.data, DataState::Member { .. }));
    if rival_has_data || member_has_data {
        return without_quorum(view).into();
    }
    if view.own.data == DataState::Blank && is_listening(view, view.me()) {
        return MemberStatus::Occupied.into();
    }

    let stored = best_proposal(view);
    let is_new = stored.is_none();
    let Proposal {
        epoch,
        token,
        founders,
    } = stored.unwrap_or(Proposal {
        epoch: FIRST_EPOCH,
        token: &view.spare_token,
        founders: &view.own.members,
    });
    if let Some(status) = objection(view, epoch, founders) {
        return status.into();
    }
    // A proposal fixes the members' names, so it waits until they are known to work.
    let unnamed = unnamed_founders(view, founders);
    let awaits_first_founder = is_new && founders.first() != Some(view.me());
    if proposes(&view.own.data, token) || !unnamed.is_empty() || awaits_first_founder {
        let mut members = view.describe(founders);
        for member in unnamed {
            members += &format!("; {member}'s name is not published yet");
        }
        let silent = Vec::new();
        return MemberStatus::ToFound { members, silent }.into();
    }

    let record = proposal_record(view, token, epoch, founders.clone());
    let reason = format!(
        "{}, and nothing shows an earlier cluster",
        view.describe(founders)
    );
    if founders.len() == 1 {
        return start_as_founder(view, record, "found a new cluster", &reason).into();
    }
    let summary = format!("agree to found a new cluster with {}", join(founders, ", "));
    Step::store(record, summary, reason).into()
}

/// The stored proposal to follow, of those that include us. An operator's outranks the agents' own
/// by its higher epoch, and then the first member's by name outranks the others'.
fn best_proposal(view: &View) -> Option<Proposal<'_>> {
    let mut proposals = Vec::new();
    for report in view.all_reports() {
        if let DataState::Proposal {
            token,
            epoch,
            founders,
        } = &report.data
            && founders.contains(view.me())
        {
            let epoch = *epoch;
            proposals.push((
                &report.member,
                Proposal {
                    epoch,
                    token,
                    founders,
                },
            ));
        }
    }
    let (_, best) = proposals
        .into_iter()
        .min_by_key(|(member, proposal)| (Reverse(proposal.epoch), *member))?;
    Some(best)
}

/// The founders that report that their names are not published. A lone founder needs no name.
fn unnamed_founders<'a>(view: &View, founders: &'a BTreeSet<MemberName>) -> Vec<&'a MemberName> {
    if founders.len() < 2 {
        return Vec::new();
    }
    founders
        .iter()
        .filter(|member| view.report(member).is_some_and(|report| !report.named))
        .collect()
}

/// Why these founders may not bootstrap a cluster of this epoch.
fn objection(view: &View, epoch: u32, founders: &BTreeSet<MemberName>) -> Option<MemberStatus> {
    let overridden = epoch > FIRST_EPOCH;
    let silent: Vec<_> = view
        .listed_peers()
        .filter(|member| view.report(member).is_none())
        .cloned()
        .collect();

    if let Some(sign) = earlier_cluster_on_volumes(view, epoch) {
        return Some(MemberStatus::EarlierCluster { sign, silent });
    }
    if !overridden {
        // Retired members are not asked, so their data shows only in this way.
        if let Some(retirement) = view.disk.departures.retirements.first() {
            let sign = format!("{} was retired from one", retirement.member);
            return Some(MemberStatus::EarlierCluster { sign, silent });
        }
        match view.earlier_cluster.clone() {
            Observed::Present(sign) => return Some(MemberStatus::EarlierCluster { sign, silent }),
            Observed::Unknown(why) => return Some(MemberStatus::HistoryUnknown(why)),
            Observed::Absent => {}
        }
    }
    if let Some(status) = managers::objection_to_size(view) {
        return Some(status);
    }
    for report in founders.iter().filter_map(|member| view.report(member)) {
        if !report.addressing.agrees_with(&view.own.addressing) {
            return Some(MemberStatus::Disagreement(format!(
                "{} uses {}, and {} uses {}",
                view.me(),
                view.own.addressing,
                report.member,
                report.addressing
            )));
        }
        if !overridden && report.members != *founders {
            return Some(MemberStatus::Disagreement(format!(
                "the founders would be {}, but {} lists {}",
                join(founders, ","),
                report.member,
                join(&report.members, ",")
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

/// Describes a volume that holds old data, or the record of a cluster of this epoch or later.
fn earlier_cluster_on_volumes(view: &View, epoch: u32) -> Option<String> {
    let report = view.all_reports().find(|report| match report.data {
        DataState::Former { has_data, .. } => has_data || report.data.epoch() >= epoch,
        DataState::Other => true,
        _ => false,
    })?;
    Some(format!("{} {}", report.member, report.data))
}

/// Our record as one of `founders`, before it may start.
pub fn proposal_record(
    view: &View,
    token: &str,
    epoch: u32,
    founders: BTreeSet<MemberName>,
) -> Record {
    let addressing = view.own.addressing.clone();
    let adoption = view.desired.adoption(&addressing, token);
    let record = Record {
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
        adoption: None,
    };
    record.adopted(adoption)
}

/// `kubeboot etcd found`: the proposal to store, or why even an operator may not bootstrap.
pub fn bootstrap_by_override(view: &View, gone: &[MemberName]) -> Result<Step, String> {
    check_not_retired(view)?;
    if let Some(quorum) = &view.quorum {
        return Err(format!(
            "cluster {} is running and has a quorum",
            quorum.cluster_id
        ));
    }
    for member in view.etcds.keys() {
        let has_data = matches!(
            view.data_state(member),
            Some(
                DataState::Member { .. }
                    | DataState::Former { has_data: true, .. }
                    | DataState::Other
            )
        );
        if has_data || is_listening(view, member) {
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
