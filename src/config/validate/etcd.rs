//! etcd's timings, and the ports of each cluster.

use std::{collections::BTreeMap, num::NonZeroU16};

use super::{MINUTE, POD_TIMEOUT, Problems, is_on, period};
use crate::{
    config::{ClusterSettings, EtcdSettings, Fragment, numbers::Number},
    model::{ClusterKey, Ports},
};

pub(super) fn etcd(given: &Fragment, problems: &mut Problems) -> EtcdSettings {
    let peer_port = given.peer_port.map_or(3984, |port| port.0.get());
    let heartbeat_ms = given.etcd_heartbeat_interval.map_or(100, |ms| ms.0.get());
    let election_ms = given.etcd_election_timeout.map_or(1000, |ms| ms.0.get());
    problems.require(
        election_ms / 5 >= heartbeat_ms && election_ms <= 50_000,
        "etcd needs --etcd-election-timeout to be at least five heartbeat intervals, and at most 50000",
    );
    EtcdSettings {
        clusters: clusters(given, peer_port, problems),
        heartbeat_ms,
        election_ms,
        hash_interval: period(given.etcd_hash_interval, 10 * MINUTE),
        learner_timeout: period(given.etcd_learner_timeout, POD_TIMEOUT),
        restart_timeout: period(given.etcd_restart_timeout, POD_TIMEOUT),
        plain_http: is_on(given.etcd_plain_http),
        peer_port,
    }
}

pub(super) fn well_known(key: &ClusterKey) -> Option<Ports> {
    Ports::WELL_KNOWN
        .into_iter()
        .find(|(name, _)| *name == key.as_str())
        .map(|(_, ports)| ports)
}

pub fn no_ports(key: &ClusterKey) -> String {
    format!(
        "etcd cluster {key} has no well-known ports: set clientPort, peerPort and metricsPort under etcdClusters.{key}"
    )
}

fn clusters(
    given: &Fragment,
    peer_port: u16,
    problems: &mut Problems,
) -> BTreeMap<ClusterKey, ClusterSettings> {
    let mut entries = given.etcd_clusters.clone().unwrap_or_default().0;
    for key in Ports::WELL_KNOWN
        .iter()
        .filter_map(|(key, _)| key.parse().ok())
    {
        entries.entry(key).or_default();
    }
    let mut taken = BTreeMap::from([(peer_port, "--peer-port".to_owned())]);
    let mut clusters = BTreeMap::new();
    for (key, entry) in entries {
        let known = well_known(&key);
        let mut port = |name: &str, set: Option<Number<NonZeroU16>>, default: Option<u16>| {
            let number = set.map(|port| port.0.get()).or(default)?;
            let other = taken.insert(number, format!("etcdClusters.{key}.{name}"));
            problems.0.extend(other.map(|other| {
                format!("etcdClusters.{key}.{name} and {other} are both port {number}")
            }));
            Some(number)
        };
        let (Some(client), Some(peer), Some(metrics)) = (
            port(
                "clientPort",
                entry.client_port,
                known.map(|ports| ports.client),
            ),
            port("peerPort", entry.peer_port, known.map(|ports| ports.peer)),
            port(
                "metricsPort",
                entry.metrics_port,
                known.map(|ports| ports.metrics),
            ),
        ) else {
            problems.0.push(no_ports(&key));
            continue;
        };
        let (ports, image) = (
            Ports {
                client,
                peer,
                metrics,
            },
            entry.image.or_else(|| given.etcd_image.clone()),
        );
        clusters.insert(
            key,
            ClusterSettings {
                ports,
                image,
                quota_bytes: entry.quota_bytes.map(|bytes| bytes.0.get()),
            },
        );
    }
    clusters
}
