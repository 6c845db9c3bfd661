//! What holds for any manifest of kubeadm's etcd. The property tests and the fuzzer both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use super::kubeadm_pod::KubeadmPod;
use crate::{etcd::state::Record, model::HostPath, static_pod::PodResources};

const RECORD: &str = include_str!("../../../tests/formats/0.1.0/record-with-tls.yaml");

/// No flag that loses data is taken over, and a manifest that is given back keeps its data
/// directory and needs no second fitting.
pub fn kubeadm_pod(text: &str) -> bool {
    let parse = |text: &str| KubeadmPod::parse(&HostPath::new("/etcd.yaml"), text);
    // Discovery reads every manifest in this way, and may open only a file that it mounts.
    PodResources::parse(text, |_| {
        assert!(text.contains("hostPath") || text.contains('\\'));
        None
    });
    let Ok(pod) = parse(text) else {
        return false;
    };
    let settings = pod.settings().unwrap_or_default();
    for key in ["data-dir", "wal-dir", "force-new-cluster", "name"] {
        assert!(!settings.contains_key(key));
    }
    let record: Record = serde_yaml::from_str(RECORD).unwrap();
    if let Ok(Some(text)) = pod.fitted_to(&record) {
        let fitted = parse(&text).unwrap();
        assert_eq!(fitted.data_directory().ok(), pod.data_directory().ok());
        assert_eq!(fitted.fitted_to(&record).unwrap(), None);
    }
    pod.ports().is_ok() && pod.image().is_ok() && !settings.is_empty()
}
