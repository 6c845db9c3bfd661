//! All that one pass plans from.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    cluster_record::ClusterRecord,
    files::Files,
    keys::{Keys, Offer},
    kubeadm_config::KubeadmConfig,
    paths::Component,
};
use crate::{
    cri::PodContainer,
    etcd::backup::BackupJob,
    model::{KubernetesVersion, MemberName, Observed},
    x509::Fingerprint,
};

/// One look at this master's control plane.
pub struct View {
    /// Our member of `main`, whose name a replacement keeps.
    pub me: MemberName,
    /// Complete, but for the version.
    pub config: KubeadmConfig,
    pub events_urls: Vec<String>,
    /// What the settings ask for.
    pub wanted_version: Option<KubernetesVersion>,
    /// That of the host's kubeadm, or why there is none. It is asked only when a change is due.
    pub kubeadm: Result<KubernetesVersion, String>,
    pub files: Files,
    pub etcd: Etcd,
    /// The state store's keys, with their URL.
    pub store: Option<(String, Observed<Keys>)>,
    /// What each other master offers. They are asked only until this one is set up.
    pub offers: BTreeMap<MemberName, Result<Offer, String>>,
    pub components: BTreeMap<Component, ComponentState>,
    /// It is asked only in a rollout.
    pub has_kubelet: bool,
    /// Whether each other master's API server is ready. They are asked only when that matters.
    pub others: BTreeMap<MemberName, Result<(), String>>,
    /// Or why no API server gave it.
    pub cluster: Result<ClusterState, String>,
    /// Whether that API server answered one read for each of etcd's members. Not in a rollout.
    pub reads: Result<(), String>,
    /// For how long the cluster's record has been the same.
    pub record_unchanged: Duration,
    /// For how long no API server has been found ready.
    pub api_down: Duration,
    pub now: Timestamp,
}

/// What matters here of the etcd cluster `main`.
pub struct Etcd {
    /// `None` until the cluster is being founded, and on a member that joined it later.
    pub founders: Option<BTreeSet<MemberName>>,
    /// Nothing has ever been written to our member.
    pub is_empty: bool,
    pub signing_ca: Option<Fingerprint>,
    /// No member of any cluster restarts, or is about to.
    pub is_at_rest: bool,
    pub has_backup_store: bool,
    /// `None` unless a member serves.
    pub backup: Option<BackupJob>,
}

/// One of this node's three pods.
#[derive(Clone, Debug)]
pub struct ComponentState {
    /// Its UID.
    pub pod: Option<String>,
    /// The one that runs.
    pub container: Option<PodContainer>,
    pub health: Result<(), String>,
}

/// What the cluster has stored.
#[derive(Clone, Debug)]
pub struct ClusterState {
    pub record: ClusterRecord,
    /// The version in kubeadm's own ConfigMap. It is read only for an upgrade.
    pub version: Option<KubernetesVersion>,
    /// The API server that answered.
    pub via: SocketAddr,
}

impl View {
    pub fn is_api_server_up(&self) -> bool {
        let state = self.components.get(&Component::ApiServer);
        state.is_some_and(|state| state.health.is_ok())
    }

    /// The first of our components that is not healthy, and why.
    pub fn unhealthy(&self) -> Option<(Component, String)> {
        for component in Component::ALL {
            match self.components.get(&component).map(|state| &state.health) {
                Some(Ok(())) => {}
                Some(Err(why)) => return Some((component, why.clone())),
                None => return Some((component, "it has no manifest".to_owned())),
            }
        }
        None
    }
}
