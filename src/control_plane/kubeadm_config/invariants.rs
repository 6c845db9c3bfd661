//! What holds for any `kubeadmConfig` at all. The tests and the fuzzer both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use anyhow::Result;
use serde_json::Value;

use super::{EtcdUrls, KubeadmConfig, Machine, PKI};
use crate::model::HostPath;

/// Parses the file and completes it for a sample master.
pub fn completed(text: &str) -> Result<KubeadmConfig> {
    let machine = Machine {
        node_name: "no".to_owned(),
        address: [10, 0, 0, 1].into(),
        api_name: "api.test".parse().unwrap(),
    };
    let etcd = EtcdUrls {
        main: vec!["https://a:4001".into(), "https://b:4001".into()],
        events: vec!["https://a:4002".into(), "https://b:4002".into()],
    };
    KubeadmConfig::parse(&HostPath::new("/k.yaml"), text)?.completed(&machine, &etcd)
}

/// Panics unless `text` is refused, or gives kubeadm the same kinds of document and our etcd.
pub fn kubeadm_config(text: &str) -> bool {
    let Ok(config) = completed(text) else {
        return false;
    };
    let version = "1.34.3".parse().unwrap();
    let file = config.init_file(&version, &HostPath::new(PKI)).unwrap();
    let read: Vec<Value> = serde_saphyr::from_multiple(&file).unwrap();
    let given = config.for_init();
    assert_eq!(read.len(), given.len(), "{file}");
    for (read, given) in read.iter().zip(&given) {
        assert_eq!(read["kind"], given["kind"], "{file}");
    }
    let endpoints = &read[0]["etcd"]["external"]["endpoints"];
    assert_eq!(endpoints[0], "https://a:4001", "{file}");
    true
}

/// The cluster's keys read back the same, and a refusal quotes none of them.
#[cfg(feature = "fuzzing")]
pub fn cluster_keys(text: &str) -> bool {
    use crate::control_plane::keys::{is_complete, parse, to_yaml};

    let result = parse("keys.yaml", text);
    match &result {
        Ok(keys) => {
            let again = parse("keys.yaml", &to_yaml(keys).unwrap()).unwrap();
            assert!(is_complete(keys) && again == *keys);
        }
        Err(error) => {
            let message = format!("{error:#}");
            let mut long_lines = text.lines().map(str::trim).filter(|line| line.len() >= 40);
            assert!(message.starts_with("keys.yaml"), "{message}");
            assert!(!long_lines.any(|line| message.contains(line)), "{message}");
        }
    }
    result.is_ok()
}
