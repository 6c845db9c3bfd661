//! What the control-plane loop does.

use std::{net::SocketAddr, time::Duration};

use super::{
    cluster_record::ClusterRecord,
    conditions::ControlPlaneCondition,
    keys::Keys,
    kubeadm_config::KubeadmConfig,
    paths::{self, Component},
    progress::{Phase, Progress},
};
use crate::{
    cri::PodContainer,
    etcd::backup::BackupJob,
    host::FileEdit,
    model::{HostPath, KubernetesVersion, Mount, NodeIdentity, join},
    reconcile::{Action, Change, Plan, Timeout},
};

/// One pass of the loop.
pub type ControlPlanePlan = Plan<ControlPlaneAction, ControlPlaneCondition>;

/// All that a run of kubeadm needs.
#[derive(Clone)]
pub struct Invocation {
    pub config: KubeadmConfig,
    pub version: KubernetesVersion,
}

/// Where new keys are kept first. From that write on they are the cluster's.
#[derive(Clone)]
pub enum KeyPlace {
    Store(String),
    Volume(Box<Mount>),
}

/// A step, with all that its executor needs.
#[derive(Clone)]
pub enum ControlPlaneAction {
    Write(FileEdit),
    /// Has kubeadm make the pairs that `existing` lacks.
    MakeKeys {
        kubeadm: Invocation,
        existing: Keys,
        place: KeyPlace,
    },
    /// Puts the keys into the state store, at this URL.
    ShareKeys(Keys, String),
    /// Replaces this node's progress.
    Note {
        progress: Progress,
        summary: &'static str,
        reason: String,
    },
    /// Runs one phase of a rollout, and then stores `after`.
    Run {
        phase: Phase,
        kubeadm: Invocation,
        after: Progress,
        reason: String,
    },
    /// Runs a phase of `kubeadm init` that needs the API, or kubelet's own certificate.
    RunOnline {
        phase: &'static str,
        kubeadm: Invocation,
        reason: &'static str,
    },
    Restart(Component, PodContainer),
    Backup(BackupJob),
    /// Stops kubelet and the three pods for good, and moves these files away.
    ShutDown(Vec<HostPath>),
    DeleteNode(NodeIdentity),
    /// Replaces the cluster's record, unless someone else has written it since it was read.
    Record {
        record: ClusterRecord,
        via: SocketAddr,
        summary: String,
        reason: String,
        /// What the turn is taken for.
        then: Option<&'static str>,
    },
}

fn commands_of(phase: &Phase) -> String {
    match phase {
        Phase::Certificates => "kubeadm init phase certs all, and kubeconfig all".to_owned(),
        Phase::Manifests => "kubeadm init phase control-plane all".to_owned(),
        Phase::Kubelet => "kubeadm init phase kubelet-start".to_owned(),
        Phase::UpgradeCluster { to } => format!("kubeadm upgrade apply {to}"),
        Phase::UpgradeNode { .. } => "kubeadm upgrade node".to_owned(),
    }
}

impl Action for ControlPlaneAction {
    fn describe(&self) -> Change {
        match self {
            Self::Write(edit) => edit.describe(),
            Self::MakeKeys { place, .. } => {
                let place = match place {
                    KeyPlace::Store(url) => url.clone(),
                    KeyPlace::Volume(mount) => paths::keys_on(mount).to_string(),
                };
                Change::new(
                    "make-keys",
                    format!("have kubeadm make the cluster's keys, and keep them in {place}"),
                    "the cluster is new, and no master has them",
                )
                .then("kubeadm's phases certs, kubeconfig, control-plane and kubelet-start")
            }
            Self::ShareKeys(_, url) => Change::new(
                "share-keys",
                format!("keep the cluster's keys in {url}"),
                "they must outlive every volume",
            ),
            Self::Note {
                summary, reason, ..
            } => Change::new("note", *summary, reason),
            Self::Run { phase, reason, .. } => {
                Change::new("kubeadm", format!("run {}", commands_of(phase)), reason)
            }
            Self::RunOnline { phase, reason, .. } => Change::new(
                "kubeadm",
                format!("run kubeadm init phase {phase}"),
                *reason,
            ),
            Self::Restart(component, _) => Change::new(
                "restart",
                format!("restart {component}"),
                "it reads its certificates only when it starts",
            ),
            Self::Backup(_) => Change::new(
                "backup",
                "take a backup of etcd/main",
                "Kubernetes is about to be upgraded",
            ),
            Self::ShutDown(files) => Change::new(
                "shut-down",
                format!(
                    "stop kubelet and the control plane, and move {} to {}",
                    join(files, ", "),
                    paths::RETIRED
                ),
                "this master is retired",
            ),
            Self::DeleteNode(node) => Change::new(
                "delete-node",
                format!("delete the Node {}", node.name),
                "this master is retired",
            ),
            Self::Record {
                summary,
                reason,
                then,
                ..
            } => Change {
                then: then.map(str::to_owned),
                ..Change::new("record", summary, reason)
            },
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::Write(edit) => edit.remedy(),
            Self::Note { .. } => "check that the root disk is writable and has room".to_owned(),
            Self::MakeKeys {
                place: KeyPlace::Store(url),
                ..
            } => {
                format!("mend what kubeadm names; or {}", store_remedy(url))
            }
            Self::MakeKeys { .. } | Self::Run { .. } | Self::RunOnline { .. } => {
                "mend what kubeadm names, on the host or in the kubeadmConfig".to_owned()
            }
            Self::ShareKeys(_, url) => store_remedy(url),
            Self::Restart(..) => "check that the container runtime runs".to_owned(),
            Self::Backup(_) => "check the backup store; the upgrade waits for it".to_owned(),
            Self::ShutDown(_) => "switch this machine off".to_owned(),
            Self::Record { .. } | Self::DeleteNode(_) => "see the API server's log".to_owned(),
        }
    }

    fn timeout(&self) -> Timeout {
        match self {
            // kubeadm has timeouts of its own, and goes on if the agent stops.
            Self::MakeKeys { .. } | Self::Run { .. } | Self::RunOnline { .. } | Self::Backup(_) => {
                Timeout::Unlimited
            }
            _ => Timeout::Within(Duration::from_secs(60)),
        }
    }
}

fn store_remedy(url: &str) -> String {
    format!(
        "check that this node may create {url} and the probe beside it; if the store ignores \
         conditional writes, use another, or unset --state-store"
    )
}
