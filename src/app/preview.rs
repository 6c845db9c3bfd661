//! The dry run: each planner once, in the order in which they feed each other. No writer is built.

use std::sync::Arc;

use anyhow::Result;
use futures::future::join_all;

use super::{
    api_loops::{ADDONS, ApiLoops},
    identity::{self, Identity},
    wiring::{self, Wiring},
};
use crate::{
    config::Settings,
    dns, etcd, kubelet,
    model::ClusterKey,
    node, pki,
    reconcile::{Assessment, Finding, Report, State, preview},
    volumes,
};

/// What `run` would do.
pub async fn plan(settings: &Arc<Settings>) -> Report {
    let unknown = |error: anyhow::Error| {
        Report::from_findings(vec![Finding::new(
            identity::SUBJECT,
            Assessment::Unknown,
            format!("{error:#}"),
        )])
    };
    let identity = match Identity::find(settings).await {
        Ok(identity) => identity,
        Err(error) => return unknown(error),
    };
    let ApiLoops { node, addons, .. } = ApiLoops::new(settings, &identity.machine);
    let storage = async {
        if !wiring::is_needed(settings) {
            return Report::default();
        }
        match Survey::of(settings, identity).await {
            Ok(survey) => survey.finish().await,
            Err(error) => unknown(error),
        }
    };
    let node = async { Some(preview(node::SUBJECT, &mut node?).await) };
    let addons = async { Some(preview(ADDONS, &mut addons?).await) };
    let (mut report, node, addons) = tokio::join!(storage, node, addons);
    if let Some(mut planner) = wiring::worker_kubelet(settings) {
        report.append(preview(kubelet::SUBJECT, &mut planner).await);
    }
    node.into_iter()
        .chain(addons)
        .for_each(|part| report.append(part));
    report
}

/// The node as far as its CAs: all that must be known before etcd can be asked.
pub struct Survey {
    pub wiring: Wiring,
    pub report: Report,
}

impl Survey {
    /// For a command. A cluster that only waits for its volume has no member here, and the volume's row says why.
    pub async fn take(settings: &Arc<Settings>) -> Result<Self> {
        let mut survey = Self::of(settings, Identity::find(settings).await?).await?;
        let is_awaited = |finding: &Finding| {
            finding.subject.starts_with("etcd/") && finding.state == State::Waiting
        };
        survey
            .report
            .conditions
            .retain(|finding| !is_awaited(finding));
        Ok(survey)
    }

    async fn of(settings: &Arc<Settings>, identity: Identity) -> Result<Self> {
        let wiring = Wiring::new(settings.clone(), identity, None).await?;
        let mut report = Report::default();
        // This look finds the volumes. The one that is reported comes last, when it is known which are mounted.
        #[cfg(feature = "aws")]
        if let Some(mut planner) = wiring.ebs() {
            let first = preview(volumes::attach::SUBJECT, &mut planner).await;
            if wiring.inventory.borrow().is_none() {
                return Ok(Self {
                    wiring,
                    report: first,
                });
            }
        }
        if settings.master {
            let disk = async |id| preview(&volumes::subject(&id), &mut wiring.disk(id)).await;
            join_all(wiring.track_inventory().into_iter().map(disk))
                .await
                .into_iter()
                .for_each(|part| report.append(part));
            report.append(preview(etcd::DiscoveryPlanner::SUBJECT, &mut wiring.roster()).await);
            if let Some(mut planner) = wiring.pki() {
                report.append(preview(pki::SUBJECT, &mut planner).await);
            }
        }
        Ok(Self { wiring, report })
    }

    /// A volume that could not be looked at, or a member that is left alone.
    pub fn doubt(&self) -> Option<String> {
        let is_doubt = |finding: &&Finding| {
            matches!(finding.state, State::Unknown | State::Failed)
                || (finding.subject.starts_with("etcd/") && !finding.state.is_settled())
        };
        self.report
            .conditions
            .iter()
            .find(is_doubt)
            .map(|finding| format!("{}: {}", finding.subject, finding.detail))
    }

    async fn finish(self) -> Report {
        let Self { wiring, mut report } = self;
        let controller = async |key: ClusterKey| {
            let controller = wiring.etcd(key.clone());
            let (mut maintenance, backups) = wiring.followers(&key, &controller);
            let mut controller = wiring.roster().guard_link(key.clone(), controller);
            let mut report = preview(&etcd::subject(&key), &mut controller).await;
            report.append(preview(&etcd::maintenance_subject(&key), &mut maintenance).await);
            if let Some(mut planner) = backups {
                report.append(preview(&etcd::backup_subject(&key), &mut planner).await);
            }
            report
        };
        join_all(wiring.keys().into_iter().map(controller))
            .await
            .into_iter()
            .for_each(|part| report.append(part));
        if let Some(mut planner) = wiring.kubelet() {
            report.append(preview(kubelet::SUBJECT, &mut planner).await);
        }
        report.append(preview(dns::SUBJECT, &mut wiring.roster().guard_names(wiring.dns())).await);
        #[cfg(feature = "aws")]
        if let Some(mut planner) = wiring.ebs().filter(|_| wiring.inventory.borrow().is_some()) {
            let mut first = preview(volumes::attach::SUBJECT, &mut planner).await;
            first.append(report);
            return first;
        }
        report
    }
}
