//! What the control plane and a rotation of the CA may know of etcd and ask of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use futures::future::join_all;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use super::{
    EtcdOutputs, Inspection,
    backup::{BackupJob, BackupReason},
    observe::Observation,
    state::{DataState, Phase, RestartState},
};
use crate::{
    model::{ClusterKey, MemberName, Mount},
    reconcile::changed,
    x509::{Authority, Fingerprint},
};

/// This node's etcd clusters, as their controllers last saw them.
#[derive(Clone)]
pub struct Clusters(watch::Receiver<BTreeMap<ClusterKey, Arc<Observation>>>);

impl Clusters {
    pub fn new(outputs: &EtcdOutputs) -> Self {
        Self(outputs.observations.subscribe())
    }

    pub fn current(&mut self) -> BTreeMap<ClusterKey, Cluster> {
        let all = self.0.borrow_and_update().clone();
        all.into_iter()
            .map(|(key, it)| (key, Cluster(it)))
            .collect()
    }

    /// Completes when a controller has looked again.
    pub async fn changed(&mut self) {
        changed(&mut self.0).await;
    }
}

/// One look at one cluster.
#[derive(Clone)]
pub struct Cluster(Arc<Observation>);

impl From<Inspection> for Cluster {
    fn from(inspection: Inspection) -> Self {
        Self(inspection.seen.into())
    }
}

impl Cluster {
    pub fn me(&self) -> &MemberName {
        self.0.view.me()
    }

    pub fn mount(&self) -> &Mount {
        &self.0.layout.mount
    }

    /// The members that were last agreed on, so that a resize shows only once it is complete.
    pub fn members(&self) -> &BTreeSet<MemberName> {
        let view = &self.0.view;
        match view.disk.active_record() {
            Some(record) => &record.agreed_members,
            None => &view.own.members,
        }
    }

    pub fn client_urls(&self) -> Vec<String> {
        let addressing = &self.0.view.own.addressing;
        let members = self.members().iter();
        members
            .map(|member| addressing.client_url(member))
            .collect()
    }

    pub fn address_of(&self, member: &MemberName) -> Option<IpAddr> {
        Some(self.0.endpoints.get(member)?.address.ip())
    }

    /// The members that found the cluster, once some member is seen to have gone ahead with that.
    pub fn founders(&self) -> Option<&BTreeSet<MemberName>> {
        let view = &self.0.view;
        if let Some(record) = view.disk.active_record() {
            return (record.phase == Phase::Founder).then_some(&record.initial_members);
        }
        let mut reports = view.peer_reports();
        let is_founded = reports.any(|report| matches!(report.data, DataState::Member { .. }));
        is_founded.then_some(&view.own.members)
    }

    /// Whether nothing has ever been written to this member. A database that cannot be read, and a
    /// log that is lost, both count as data.
    pub fn is_empty(&self) -> bool {
        let disk = &self.0.view.disk;
        match &disk.database {
            Some(database) => database.revision <= 1,
            None => !disk.has_data && !disk.lost_its_log(),
        }
    }

    /// The CA that signs the certificate which this member shows to clients.
    pub fn signing_ca(&self) -> Option<&Fingerprint> {
        Some(&self.0.view.desired.ca.as_ref()?.clients)
    }

    /// Whether every member that answers runs the pod that its settings ask for.
    pub fn is_at_rest(&self) -> bool {
        let mut reports = self.0.view.all_reports();
        reports.all(|report| report.restart == RestartState::Idle)
    }

    /// Why this member is not seen to serve with a certificate of `ca`, trusting just its bundle.
    pub fn obstacle_to_using(&self, ca: &Authority) -> Option<&'static str> {
        let Observation {
            view, credentials, ..
        } = &*self.0;
        let (Some(record), Some(credentials)) = (view.disk.active_record(), credentials) else {
            return Some("has no member here");
        };
        for leaf in [&credentials.clients, &credentials.peers] {
            let is_current = leaf.credential.authorities == ca.bundle.pem()
                && ca.has_signed(&leaf.credential.identity);
            if !is_current || leaf.replacement.is_some() || record.ca != view.desired.ca {
                return Some("has yet to take up the CA");
            }
        }
        if record.pod.trust != view.desired.pod.trust || record.restart.is_some() {
            return Some("has yet to restart");
        }
        let Some(quorum) = view.quorum.as_ref().filter(|_| view.is_healthy(view.me())) else {
            return Some("does not serve");
        };
        let is_as_listed =
            quorum.unmanaged_members.is_empty() && quorum.members.keys().eq(&view.own.members);
        (!is_as_listed).then_some("has other members than those listed")
    }

    /// The members in our spec, our own included.
    pub fn masters(&self) -> BTreeSet<MemberName> {
        self.0.view.own.members.clone()
    }

    pub async fn ask_about_rotation<T: DeserializeOwned>(
        &self,
        member: &MemberName,
        request: &impl Serialize,
    ) -> Result<T, String> {
        let address = self.address_of(member).ok_or("its address is unknown")?;
        self.0.peer_client.rotation(member, address, request).await
    }

    pub async fn ask_all_about_rotation<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
    ) -> BTreeMap<MemberName, Result<T, String>> {
        let masters = self.masters();
        let asking = masters
            .iter()
            .map(|it| self.ask_about_rotation(it, request));
        let answers = join_all(asking).await;
        masters.into_iter().zip(answers).collect()
    }

    /// `None` unless a member serves.
    pub fn backup_before_upgrade(&self) -> Option<BackupJob> {
        BackupJob::new(&self.0, BackupReason::Restart)
    }

    /// Asks each of the other masters what its control-plane loop offers.
    pub async fn offers<T: DeserializeOwned>(&self) -> BTreeMap<MemberName, Result<T, String>> {
        let ask = async |member: &MemberName| {
            let answer = match self.address_of(member) {
                Some(address) => self.0.peer_client.offer(member, address).await,
                None => Err("its address is unknown".to_owned()),
            };
            (member.clone(), answer)
        };
        let answers = join_all(self.0.view.listed_peers().map(ask)).await;
        answers.into_iter().collect()
    }
}
