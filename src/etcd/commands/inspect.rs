//! What the operator's commands ask about one cluster.

use anyhow::{Result, anyhow};
use serde::Serialize;

use crate::{
    etcd::{
        backup::{BackupJob, BackupReason, Verifier},
        client::Voters,
        controller::{EtcdAction, step_action},
        decide::{MemberStatus, found_by_override, freeze},
        observe::{Observation, Observer},
        pod::CLIENT_FILES,
        state::{Id, Probe, RestartState, Status, View},
    },
    model::{MemberName, join},
    reconcile::Condition,
};

/// One fresh look at a cluster.
pub struct Inspection(pub(in crate::etcd) Observation);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberRow {
    pub name: MemberName,
    pub id: Option<Id>,
    /// `leader`, `voter`, `learner`, `none` (not in the cluster) or `unknown` (no quorum to ask).
    pub role: &'static str,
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

impl Observer {
    /// Looks once. Fails if the member must be left alone.
    pub async fn inspect(&mut self) -> Result<Inspection> {
        let seen = self.observe().await?;
        seen.map(Inspection)
            .map_err(|objection| match objection.state() {
                crate::reconcile::State::Waiting => anyhow!("waiting {objection}"),
                _ => anyhow!("{objection}"),
            })
    }
}

impl Inspection {
    /// Compares the members' hashes too.
    pub async fn members(&self) -> Vec<MemberRow> {
        let mut view = self.0.view.clone();
        if let Some(voters) = Voters::new(&view, &self.0.endpoints) {
            view.comparison = Some(voters.compare_with_care().await);
        }
        view.etcds.keys().map(|member| row(&view, member)).collect()
    }

    /// The variables with which etcdctl reaches this node's member.
    pub fn environment(&self) -> Result<Vec<(&'static str, String)>> {
        let Observation { view, layout, .. } = &self.0;
        let addressing = &view
            .disk
            .record
            .as_ref()
            .filter(|_| view.disk.should_run() || !view.is_stopped(view.me()))
            .ok_or(anyhow!("this node runs no member of it yet"))?
            .addressing;
        let endpoint = format!(
            "{}://127.0.0.1:{}",
            addressing.scheme(),
            addressing.client_port
        );
        let mut variables = vec![("ETCDCTL_ENDPOINTS", endpoint)];
        if addressing.tls {
            let path = |name| layout.pod_files().join(name).to_string();
            let authorities = path(CLIENT_FILES.authorities);
            let identity = path(CLIENT_FILES.identity);
            variables.extend([
                ("ETCDCTL_CACERT", authorities),
                ("ETCDCTL_CERT", identity.clone()),
                ("ETCDCTL_KEY", identity),
            ]);
        }
        Ok(variables)
    }

    /// Whether the cluster keeps its quorum without this node, and why.
    pub fn stop_safety(&self) -> (bool, String) {
        let view = &self.0.view;
        if view.sides.is_split() {
            return (
                false,
                "more than one side serves: see kubeboot status".to_owned(),
            );
        }
        let Some(quorum) = &view.quorum else {
            let is_unused = view.disk.record.is_none() && !view.disk.has_files;
            return (
                is_unused,
                if is_unused {
                    "this node holds no member".to_owned()
                } else {
                    format!("there is no quorum: {}", view.describe(view.etcds.keys()))
                },
            );
        };
        let voters = quorum.voters();
        let count = quorum.size();
        let is_leaving = |voter| {
            view.report(voter).is_some_and(|report| {
                report.restart == RestartState::Claimed || report.fence.is_some()
            })
        };
        let (serving, ailing): (Vec<_>, Vec<_>) = voters
            .iter()
            .filter(|voter| *voter != view.me())
            .partition(|voter| view.is_healthy(voter) && !is_leaving(voter));
        let names = if serving.is_empty() {
            String::new()
        } else {
            format!(" ({})", join(&serving, ", "))
        };
        let trouble = if ailing.is_empty() {
            String::new()
        } else {
            format!("; {}", view.describe(ailing))
        };
        let trouble = trouble
            + if voters.iter().any(is_leaving) {
                "; a restart or a restore is under way"
            } else {
                ""
            };
        let words = format!(
            "{} of {count} voters would go on serving{names}, and a quorum is {}{trouble}",
            serving.len(),
            quorum.needed()
        );
        (serving.len() >= quorum.needed(), words)
    }

    pub fn backup(&self) -> Result<BackupJob> {
        let view = &self.0.view;
        BackupJob::new(&self.0, BackupReason::Command).ok_or_else(|| {
            anyhow!(
                "this node's member does not serve: {}",
                view.describe(view.etcds.keys())
            )
        })
    }

    pub fn verifier(&self) -> Verifier {
        Verifier::new(&self.0)
    }

    /// `kubeboot etcd found`.
    pub fn found(&self, gone: &[MemberName]) -> Result<EtcdAction> {
        let step = found_by_override(&self.0.view, gone)
            .map_err(|refusal| anyhow!("not founding a cluster: {refusal}"))?;
        step_action(&self.0, step).ok_or(anyhow!("there is nothing to store"))
    }
}

fn problem(view: &View, member: &MemberName) -> Option<String> {
    if let Some(MemberStatus::Split(_)) = freeze(view) {
        return Some("the cluster is split: see kubeboot status".to_owned());
    }
    if let Some(damage) = view
        .report(member)
        .and_then(|report| report.diagnosis.damage.clone())
    {
        return Some(damage);
    }
    if let Some(comparison) = view
        .comparison
        .as_ref()
        .filter(|comparison| comparison.has_mismatch())
    {
        if comparison.contradicted().contains(member) {
            return Some("its hash differs from the majority's".to_owned());
        } else if comparison.majority_hash().is_none() && comparison.hashes.contains_key(member) {
            return Some("the hashes differ, and no majority says which is right".to_owned());
        }
    }
    let is_unchecked = view
        .comparison
        .as_ref()
        .is_some_and(|comparison| comparison.unchecked().contains(member));
    match view.etcds.get(member) {
        Some(Probe::Answers(status)) if is_alarmed(view, status) => {
            Some("etcd has raised CORRUPT for it".to_owned())
        }
        _ if is_unchecked => {
            Some("it gave no hash that can be compared with the others'".to_owned())
        }
        _ if view.is_healthy(member) => None,
        Some(Probe::Answers(status)) if status.learner => Some("it is catching up".to_owned()),
        Some(Probe::Answers(_)) => Some("it is not in touch with a quorum".to_owned()),
        Some(Probe::Unresponsive(why) | Probe::Unreachable(why)) => Some(why.clone()),
        Some(Probe::Stopped) | None => Some("its etcd is stopped".to_owned()),
    }
}

/// An alarm that names no present member is everyone's.
fn is_alarmed(view: &View, status: &Status) -> bool {
    let is_listed = |id: &Id| {
        view.quorum
            .as_ref()
            .is_some_and(|quorum| quorum.contains(*id))
    };
    status
        .corrupt
        .iter()
        .any(|id| *id == status.member_id || !is_listed(id))
}

fn row(view: &View, member: &MemberName) -> MemberRow {
    let (status, listed) = (
        view.status(member),
        view.quorum
            .as_ref()
            .map(|quorum| (quorum.leader, quorum.members.get(member))),
    );
    let furthest = view
        .etcds
        .keys()
        .filter_map(|member| view.status(member))
        .map(|status| status.applied_index)
        .max();
    let problem = problem(view, member);
    let quota = view.report(member).and_then(|report| report.quota_bytes);
    MemberRow {
        name: member.clone(),
        id: listed
            .and_then(|(_, listed)| Some(listed?.id))
            .or(status.map(|status| status.member_id)),
        role: match listed {
            None => "unknown",
            Some((_, None)) => "none",
            Some((leader, Some(listed))) if listed.id == leader => "leader",
            Some((_, Some(listed))) if listed.learner => "learner",
            Some(_) => "voter",
        },
        healthy: problem.is_none(),
        version: status.map(|status| status.version.clone()),
        cluster_id: status.map(|status| status.cluster_id),
        revision: status.map(|status| status.revision),
        lag: status
            .zip(furthest)
            .map(|(status, furthest)| furthest - status.applied_index),
        size_bytes: status.map(|status| status.db_size),
        quota_bytes: quota.unwrap_or(view.quota()),
        quota_is_known: quota.is_some(),
        alarms: status
            .map(|status| status.alarms.clone())
            .unwrap_or_default(),
        problem,
    }
}
