//! The pod that runs a new image or new keys once, on no data, before a member is stopped for them.

use serde_json::json;

use super::render::{add_settings, restore_tool, security_context, to_yaml};
use crate::{
    etcd::state::Pod,
    model::{ClusterKey, HostPath},
    static_pod::{APP_LABEL, MANIFESTS, SCRATCH_NAMESPACE, StaticPod},
    x509::sha256,
};

/// The trial pod's container that serves.
pub const CONTAINER: &str = "etcd";
/// The label that holds the trial pod's name.
pub const LABEL: &str = "kubeboot/trial";
/// etcd 3.4 to 3.7 all log this once they serve.
pub const SIGN_OF_LIFE: &str = "published local member to cluster through raft";
const CLIENT_URL: &str = "unix://client:0";
const PEER_URL: &str = "unix://peer:0";

/// The trial of one pod.
pub struct Trial {
    /// The pod's name, which differs for each image and configuration.
    pub name: String,
    pub config: String,
    pub manifest: String,
}

/// Where a cluster's trial pod is. It is in /run, so that a reboot ends it.
pub fn static_pod(key: &ClusterKey) -> StaticPod {
    StaticPod {
        program: "etcd",
        app: format!("kubeboot-trial-{key}"),
        manifest: in_run(key, "manifest"),
        link: HostPath::new(MANIFESTS).join(format!("kubeboot-trial-{key}.manifest")),
        stamp: Some(in_run(key, "linked")),
        runner: crate::static_pod::Runner::Kubelet,
    }
}

/// Where the trial's configuration is.
pub fn config_path(key: &ClusterKey) -> HostPath {
    in_run(key, "yaml")
}

fn in_run(key: &ClusterKey, extension: &str) -> HostPath {
    HostPath::new("/run/kubeboot").join(format!("trial-{key}.{extension}"))
}

impl Trial {
    /// This etcd listens on sockets in its own directory, and so takes no port of the host.
    pub fn of(key: &ClusterKey, pod: &Pod) -> Self {
        let mut config = json!({
            "name": "trial",
            "data-dir": "/trial/data",
            "listen-client-urls": CLIENT_URL,
            "advertise-client-urls": CLIENT_URL,
            "listen-peer-urls": PEER_URL,
            "initial-advertise-peer-urls": PEER_URL,
            "initial-cluster": format!("trial={PEER_URL}"),
            "logger": "zap",
        });
        add_settings(&mut config, pod, false);
        // The sign of life is logged as `info`.
        if hides_info(&config["log-level"]) {
            config["log-level"] = "info".into();
        }
        let config = to_yaml(&config);
        let digest = sha256(format!("{} {config}", pod.image).as_bytes());
        let name = format!("kubeboot-trial-{key}-{digest:.8}");
        let labels = json!({LABEL: name, APP_LABEL: static_pod(key).app});
        let manifest = to_yaml(&json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": SCRATCH_NAMESPACE, "labels": labels},
            "spec": {
                "hostNetwork": true,
                "securityContext": security_context(),
                "terminationGracePeriodSeconds": 1,
                "tolerations": [{"operator": "Exists"}],
                // An image without this program could never restore a backup.
                "initContainers": [{
                    "name": "restore-tool",
                    "image": pod.image,
                    "command": [restore_tool(&pod.image), "version"],
                }],
                "containers": [{
                    "name": CONTAINER,
                    "image": pod.image,
                    "command": ["etcd", "--config-file=/trial.yaml"],
                    "workingDir": "/trial",
                    "volumeMounts": [
                        {"name": "work", "mountPath": "/trial"},
                        {"name": "config", "mountPath": "/trial.yaml", "readOnly": true},
                    ],
                }],
                "volumes": [
                    {"name": "work", "emptyDir": {}},
                    {"name": "config", "hostPath": {"path": config_path(key), "type": "File"}},
                ],
            },
        }));
        Self {
            name,
            config,
            manifest,
        }
    }
}

fn hides_info(log_level: &serde_json::Value) -> bool {
    ["warn", "error", "panic", "fatal"]
        .iter()
        .any(|level| log_level == level)
}
