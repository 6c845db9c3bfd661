//! Where kubeadm's files are, and kubeboot's own.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    model::{HostPath, Mount},
    static_pod::MANIFESTS,
};

pub const KUBERNETES: &str = "/etc/kubernetes";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
/// Where a retired master keeps its manifests and kubelet's kubeconfig.
pub const RETIRED: &str = "/etc/kubernetes/retired";
/// The certificate that kubelet renews by itself.
pub const ROTATED_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// Where kubeadm notes the runtime's socket, from 1.34 on.
pub const INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
/// The certificates in [`PKI`] that kubeadm issues, each with a key of the same stem.
pub const LEAVES: [&str; 3] = [
    "apiserver",
    "apiserver-kubelet-client",
    "front-proxy-client",
];
/// The kubeconfigs in [`KUBERNETES`] that hold a certificate, apart from kubelet's.
pub const KUBECONFIGS: [&str; 4] = [
    "admin.conf",
    "super-admin.conf",
    "controller-manager.conf",
    "scheduler.conf",
];

/// The configuration that kubeadm is given.
pub const CONFIG: &str = "/var/lib/kubeboot/kubeadm.yaml";
pub const PROGRESS: &str = "/var/lib/kubeboot/control-plane.yaml";
/// kubeadm makes keys and certificates here, since it leaves half a pair behind if it is killed.
pub const STAGING: &str = "/run/kubeboot/kubeadm";
pub const LOCK: &str = "/run/kubeboot/kubeadm.lock";
/// The cluster's keys, in the state store.
pub const STORED_KEYS: &str = "kubeboot/v1/control-plane-keys.yaml";

pub fn keys_on(volume: &Mount) -> HostPath {
    volume.path.join("kubeboot/control-plane/keys.yaml")
}

pub fn version_on(volume: &Mount) -> HostPath {
    volume.path.join("kubeboot/control-plane/version.yaml")
}

/// One of kubeadm's static pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub const ALL: [Self; 3] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// The name of its pod and its image, and its `component` label.
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    pub fn usual_port(self) -> u16 {
        match self {
            Self::ApiServer => 6443,
            Self::ControllerManager => 10257,
            Self::Scheduler => 10259,
        }
    }

    pub fn manifest(self) -> HostPath {
        HostPath::new(MANIFESTS).join(format!("{self}.yaml"))
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
