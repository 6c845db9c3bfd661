//! What the control-plane loop waits for, or cannot go on without.

use super::{
    cluster_record::{NAME, NAMESPACE},
    keys::Role,
    paths::{Component, PKI, PROGRESS},
};
use crate::{
    model::{HostPath, KubernetesVersion, MemberName},
    reconcile::{Assessment, Condition},
};

/// The row `control-plane` of `kubeboot status`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ControlPlaneCondition {
    #[error("Kubernetes {0}; its API server, controller manager and scheduler are healthy")]
    Serving(KubernetesVersion),
    #[error("for this node's member of etcd/{0}; kubeadm's phases follow")]
    ForEtcd(&'static str),
    #[error("for {0}, with which the API server reaches etcd")]
    ForEtcdFile(HostPath),
    #[error("{0}")]
    BadConfig(String),
    #[error("{path} cannot change from {applied} to {wanted}: pods would lose the API server")]
    FixedSetting {
        path: String,
        applied: String,
        wanted: String,
    },
    #[error("{0} is not of kubeboot's making, so nothing is changed")]
    ForeignManifest(HostPath),
    #[error("for the cluster's keys, or else for etcd/main to be founded, before making any")]
    ForFounding,
    #[error("for the cluster's keys, which {0} makes")]
    ForMaker(MemberName),
    #[error("to learn what {0} holds, before going on ({1})")]
    ForAnswer(String, String),
    #[error(
        "the cluster has data on {holder}, and no master that answers has its keys ({missing})"
    )]
    KeysLost { holder: MemberName, missing: String },
    #[error("{one} and {other} hold different keys for {role}, so neither is replaced")]
    KeysDiffer {
        role: Role,
        one: String,
        other: String,
    },
    #[error("{0} is there without its other half, and is not the cluster's as far as is known")]
    HalfPair(HostPath),
    #[error("this master's keys are not those that the cluster was set up with")]
    OtherKeys,
    #[error("{0} cannot serve a new master: {1}")]
    StoreUnusable(String, String),
    #[error("not going to {0}: {1}")]
    VersionRefused(KubernetesVersion, VersionProblem),
    #[error("cannot run kubeadm: {0}")]
    NoKubeadm(String),
    #[error("the upgrade to {0} failed on this master, so the roll is stopped: {1}")]
    UpgradeFailed(KubernetesVersion, String),
    #[error("for {0} ({1})")]
    ForComponent(Component, String),
    #[error("for the container runtime ({0})")]
    ForRuntime(String),
    #[error("to read the cluster's record from an API server ({0})")]
    ForApi(String),
    #[error("for the API server to answer every read, and not just some ({0})")]
    ForEveryRead(String),
    #[error("for an API server to give the turn ({why}), since {reason}")]
    ForApiOrTimeout { why: String, reason: String },
    #[error("for {0} to run the phases that set up the cluster")]
    ForClusterPhases(MemberName),
    #[error("for {holder} to pass the turn, since {reason}")]
    ForTurn { holder: MemberName, reason: String },
    #[error("for the API server of {member} ({why}), before taking the turn, since {reason}")]
    ForOther {
        member: MemberName,
        why: String,
        reason: String,
    },
    #[error("for etcd/main to serve, for the backup before the upgrade")]
    ForBackup,
    #[error("this master is retired, and runs no control plane")]
    Retired,
    #[error("to learn whether this retired master still has a Node ({0})")]
    ForOwnNode(String),
}

/// Why a version of Kubernetes is not installed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum VersionProblem {
    #[error("that would be a downgrade from {0}")]
    Downgrade(KubernetesVersion),
    #[error("that would skip a minor version after {0}")]
    SkippedMinor(KubernetesVersion),
    #[error("the host's kubeadm is {0}")]
    Kubeadm(KubernetesVersion),
    #[error("kubeadm cannot be run: {0}")]
    NoKubeadm(String),
    #[error("an upgrade follows a backup, and no backup store is set")]
    NoBackupStore,
}

impl VersionProblem {
    fn remedy(&self, wanted: &KubernetesVersion) -> String {
        match self {
            Self::Downgrade(running) => format!("set kubernetesVersion to {running} or later"),
            Self::SkippedMinor(running) => format!(
                "set kubernetesVersion to a release of 1.{} first",
                running.minor() + 1
            ),
            Self::Kubeadm(_) | Self::NoKubeadm(_) => format!("install kubeadm {wanted}"),
            Self::NoBackupStore => "set --etcd-backup-store".to_owned(),
        }
    }
}

impl Condition for ControlPlaneCondition {
    fn assess(&self) -> Assessment {
        let bring_keys = format!("put ca.*, front-proxy-ca.* and sa.* into {PKI}");
        match self {
            Self::Serving(_) => Assessment::Ok,
            Self::Retired => Assessment::Skipped(None),
            Self::ForEtcdFile(_) => Assessment::waiting(
                "if etcd's certificates are not kubeboot's, name their files under etcd.external \
                 in the kubeadmConfig",
            ),
            Self::BadConfig(_) => Assessment::blocked("correct the kubeadmConfig"),
            Self::FixedSetting { .. } => Assessment::Blocked(format!(
                "nothing was changed; set it back in the kubeadmConfig; or, if you have migrated \
                 the cluster yourself, change it in {PROGRESS} too"
            )),
            Self::ForApiOrTimeout { .. } => {
                Assessment::waiting("it goes ahead once no API server has answered for a minute")
            }
            Self::ForEveryRead(_) => Assessment::waiting(
                "see the row etcd/main; API servers leave out a member that hangs within a minute",
            ),
            Self::ForeignManifest(_) => Assessment::blocked(
                "remove controlPlane; or put that control plane's settings into the \
                 kubeadmConfig, and move the file away",
            ),
            Self::ForFounding => Assessment::waiting(format!(
                "before a restore from a backup, which needs kubelet, {bring_keys}"
            )),
            Self::KeysLost { .. } => Assessment::Blocked(format!(
                "bring back a master that has them; or run `kubeboot backup restore-keys --identity FILE`, if \
                 backups are encrypted; or {bring_keys}; new ones, from `kubeadm init \
                 phase certs all`, lock out every node and token"
            )),
            Self::KeysDiffer { .. } | Self::OtherKeys => Assessment::blocked(
                "move the wrong keys away, wherever they are: on the host, and in \
                 kubeboot/control-plane on the volumes",
            ),
            Self::HalfPair(_) => Assessment::blocked("add the other half, or move this one away"),
            Self::StoreUnusable(..) => Assessment::skipped(
                "mend the store, or delete that object; until then the other masters give the keys",
            ),
            Self::VersionRefused(wanted, problem) => {
                Assessment::Blocked(format!("nothing was changed; {}", problem.remedy(wanted)))
            }
            Self::NoKubeadm(_) => Assessment::blocked("install kubeadm 1.31 or later"),
            Self::UpgradeFailed(..) => Assessment::blocked(
                "mend what it names; to try the same version again, set kubernetesVersion back \
                 first",
            ),
            Self::ForComponent(..) => Assessment::waiting(
                "if this lasts, see kubelet's log, and the pod's under /var/log/containers",
            ),
            Self::ForTurn { holder, .. } => Assessment::waiting(format!(
                "see `kubeboot status` on {holder}; if that master is gone for good: kubectl -n \
                 {NAMESPACE} patch configmap {NAME} -p '{{\"data\":{{\"turn\":\"\"}}}}'"
            )),
            Self::ForEtcd(_)
            | Self::ForMaker(_)
            | Self::ForAnswer(..)
            | Self::ForRuntime(_)
            | Self::ForApi(_)
            | Self::ForOwnNode(_)
            | Self::ForClusterPhases(_)
            | Self::ForOther { .. }
            | Self::ForBackup => Assessment::Waiting(None),
        }
    }

    fn is_consequence(&self) -> bool {
        matches!(self, Self::ForEtcd(_))
    }
}
