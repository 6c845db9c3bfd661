//! `kubeboot etcd members`: each member's role and health.

use serde::{Deserialize, Serialize};

use super::Inspection;
use crate::{
    etcd::{
        client::Voters,
        decide::{MemberStatus, freeze},
        state::{Comparison, EtcdStatus, Id, Probe, View},
    },
    model::{ClusterKey, MemberName},
};

/// What one node says of its clusters.
#[derive(Serialize, Deserialize)]
pub struct MemberList {
    pub clusters: Vec<ClusterMembers>,
    /// Why a cluster may be missing.
    pub doubt: Option<String>,
}

/// One cluster, as the command prints it.
#[derive(Serialize, Deserialize)]
pub struct ClusterMembers {
    pub key: ClusterKey,
    pub members: Vec<MemberRow>,
}

/// One member, as the command prints it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberRow {
    pub name: MemberName,
    pub id: Option<Id>,
    /// `leader`, `voter`, `learner`, `none` (not in the cluster) or `unknown` (no quorum to ask).
    pub role: String,
    pub healthy: bool,
    pub version: Option<String>,
    pub cluster_id: Option<Id>,
    pub revision: Option<i64>,
    /// Raft entries that it has yet to apply, against the member that is furthest.
    pub lag: Option<u64>,
    pub size_bytes: Option<u64>,
    /// This node's, unless `quota_is_known`.
    pub quota_bytes: u64,
    pub quota_is_known: bool,
    pub alarms: Vec<String>,
    /// Why it is not healthy.
    pub problem: Option<String>,
}

impl Inspection {
    /// A row for each member. This compares the members' hashes too.
    pub async fn members(&self) -> Vec<MemberRow> {
        let mut view = self.seen.view.clone();
        if let Some(voters) = Voters::new(&view, &self.seen.endpoints) {
            view.comparison = Some(voters.compare_with_care().await);
        }
        view.etcds.keys().map(|member| row(&view, member)).collect()
    }
}

fn row(view: &View, member: &MemberName) -> MemberRow {
    let status = view.status(member);
    let listed_id = view.quorum.as_ref().and_then(|quorum| quorum.id_of(member));
    let problem = problem(view, member);
    let quota = view.report(member).and_then(|report| report.quota_bytes);
    MemberRow {
        name: member.clone(),
        id: listed_id.or(status.map(|status| status.member_id)),
        role: role(view, member).to_owned(),
        healthy: problem.is_none(),
        version: status.map(|status| status.version.clone()),
        cluster_id: status.map(|status| status.cluster_id),
        revision: status.map(|status| status.revision),
        lag: lag(view, member),
        size_bytes: status.map(|status| status.db_size),
        quota_bytes: quota.unwrap_or(view.quota()),
        quota_is_known: quota.is_some(),
        alarms: status.map_or(Vec::new(), |status| status.alarms.clone()),
        problem,
    }
}

fn role(view: &View, member: &MemberName) -> &'static str {
    let Some(quorum) = &view.quorum else {
        return "unknown";
    };
    match quorum.members.get(member) {
        None => "none",
        Some(listed) if listed.id == quorum.leader => "leader",
        Some(listed) if listed.learner => "learner",
        Some(_) => "voter",
    }
}

fn lag(view: &View, member: &MemberName) -> Option<u64> {
    let applied = |member| Some(view.status(member)?.applied_index);
    let furthest = view.etcds.keys().filter_map(applied).max()?;
    Some(furthest - applied(member)?)
}

/// The most serious thing that is wrong with a member.
fn problem(view: &View, member: &MemberName) -> Option<String> {
    if let Some(MemberStatus::Split(_)) = freeze(view) {
        return Some("the cluster is split: see kubeboot status".to_owned());
    }
    if let Some(report) = view.report(member)
        && let Some(damage) = &report.diagnosis.damage
    {
        return Some(damage.clone());
    }
    let comparison = view.comparison.as_ref();
    if let Some(mismatch) = comparison.and_then(|comparison| mismatch(comparison, member)) {
        return Some(mismatch.to_owned());
    }
    let is_unchecked = comparison.is_some_and(|comparison| comparison.unchecked().contains(member));
    let problem = match view.etcds.get(member) {
        Some(Probe::Answers(status)) if is_alarmed(view, status) => {
            "etcd has raised CORRUPT for it"
        }
        _ if is_unchecked => "it gave no hash that can be compared with the others'",
        _ if view.is_healthy(member) => return None,
        Some(Probe::Answers(status)) if status.learner => "it is catching up",
        Some(Probe::Answers(_)) => "it is not in touch with a quorum",
        Some(Probe::Unresponsive(why) | Probe::Unreachable(why)) => why,
        Some(Probe::Stopped) | None => "its etcd is stopped",
    };
    Some(problem.to_owned())
}

/// What differing hashes say about this member, if anything.
fn mismatch(comparison: &Comparison, member: &MemberName) -> Option<&'static str> {
    if !comparison.has_mismatch() {
        None
    } else if comparison.contradicted().contains(member) {
        Some("its hash differs from the majority's")
    } else if comparison.majority_hash().is_none() && comparison.hashes.contains_key(member) {
        Some("the hashes differ, and no majority says which is right")
    } else {
        None
    }
}

/// Whether CORRUPT is raised for this member. An alarm that names no listed member counts for all.
fn is_alarmed(view: &View, status: &EtcdStatus) -> bool {
    let quorum = view.quorum.as_ref();
    let is_listed = |id| quorum.is_some_and(|quorum| quorum.contains(id));
    status
        .corrupt
        .iter()
        .any(|id| *id == status.member_id || !is_listed(*id))
}
