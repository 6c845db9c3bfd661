//! What a command knows of this node before it asks etcd.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;

use super::{identity::Identity, loops, preview::plan_local_state, wiring::Wiring};
use crate::{
    config::Settings,
    etcd::{Observer, backup::archive::BackupStore},
    host::Host,
    model::{ClusterKey, DnsName, Inventory},
    reconcile::{Finding, Report, State, Subject},
    x509::Trust,
};

/// This node's volumes, members and CAs, as one dry run of their loops found them.
pub struct Survey {
    wiring: Wiring,
    pub report: Report,
}

impl Survey {
    pub async fn take(settings: &Arc<Settings>, host: &Host) -> Result<Self> {
        let identity = Identity::find(settings).await?;
        let wiring = Wiring::new(settings.clone(), host.clone(), identity, None).await?;
        let mut report = plan_local_state(&wiring).await;
        // A cluster that waits for its volume has no member here, and the volume's row says why.
        report
            .conditions
            .retain(|finding| !(is_about_etcd(finding) && finding.state == State::Waiting));
        Ok(Self { wiring, report })
    }

    /// The name of the Kubernetes cluster.
    pub fn cluster(&self) -> &DnsName {
        &self.wiring.cluster
    }

    /// The etcd clusters that have a member on this node.
    pub fn keys(&self) -> BTreeSet<ClusterKey> {
        self.wiring.keys()
    }

    /// `None` if the cloud did not answer.
    pub fn inventory(&self) -> Option<Inventory> {
        self.wiring.inventory.borrow().clone()
    }

    pub fn trusts(&self) -> BTreeMap<ClusterKey, Trust> {
        self.wiring.trusts.borrow().clone()
    }

    pub fn backup_store(&self, key: &ClusterKey) -> Option<BackupStore> {
        self.wiring.backup_store(key)
    }

    pub fn observer(&self, key: ClusterKey) -> Observer {
        loops::observer(&self.wiring, key)
    }

    /// A volume that could not be looked at, or a member that is left alone.
    pub fn doubt(&self) -> Option<String> {
        let finding = self.report.conditions.iter().find(|finding| {
            matches!(finding.state, State::Unknown | State::Failed)
                || (is_about_etcd(finding) && !finding.state.is_settled())
        })?;
        Some(format!("{}: {}", finding.subject, finding.detail))
    }
}

fn is_about_etcd(finding: &Finding) -> bool {
    matches!(finding.subject, Subject::Etcd(_))
}
