//! etcd's timings, and the ports of each cluster.

use std::{collections::BTreeMap, num::NonZeroU16};

use super::{MINUTE, POD_TIMEOUT, Problems, is_on, period};
use crate::{
    config::{
        ClusterSettings, EtcdSettings, Fragment, etcd_cluster::EtcdClusterEntry, numbers::Number,
    },
    model::{ClusterKey, Compaction, Ports},
};

/// As kops has it for Cilium's cluster, which no API server compacts.
const CILIUM_COMPACTION: Compaction = Compaction::Revisions(2500);
const MAX_EXTRA_NAMES: usize = 32;

pub(super) fn etcd(given: &Fragment, problems: &mut Problems) -> EtcdSettings {
    let peer_port = given.peer_port.map_or(3984, |port| port.0.get());
    let heartbeat_ms = given.etcd_heartbeat_interval.map_or(100, |ms| ms.0.get());
    let election_ms = given.etcd_election_timeout.map_or(1000, |ms| ms.0.get());
    problems.require(
        election_ms / 5 >= heartbeat_ms && election_ms <= 50_000,
        "etcd needs --etcd-election-timeout to be at least five heartbeat intervals, and at most \
         50000",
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
        kops: None,
    }
}

/// The ports that kops gives this cluster, if it knows it.
pub fn well_known(key: &ClusterKey) -> Option<Ports> {
    Ports::WELL_KNOWN
        .into_iter()
        .find(|(name, _)| *name == key.as_str())
        .map(|(_, ports)| ports)
}

/// The error for a cluster whose ports are neither well known nor set.
pub fn no_ports(key: &ClusterKey) -> String {
    format!(
        "etcd cluster {key} has no well-known ports: set clientPort, peerPort and metricsPort \
         under etcdClusters.{key}"
    )
}

/// The well-known clusters and those of `etcdClusters`.
fn clusters(
    given: &Fragment,
    peer_port: u16,
    problems: &mut Problems,
) -> BTreeMap<ClusterKey, ClusterSettings> {
    let mut entries = given.etcd_clusters.clone().unwrap_or_default().0;
    for (name, _) in Ports::WELL_KNOWN {
        if let Ok(key) = name.parse() {
            entries.entry(key).or_default();
        }
    }
    let mut taken = BTreeMap::from([(peer_port, "--peer-port".to_owned())]);
    let mut clusters = BTreeMap::new();
    for (key, entry) in entries {
        let Some(ports) = ports(&key, &entry, &mut taken, problems) else {
            problems.add(no_ports(&key));
            continue;
        };
        let extra_names = entry
            .extra_names
            .map(|names| Vec::from_iter(names.0.into_iter().map(|name| name.0)));
        problems.require(
            extra_names.as_ref().map_or(0, Vec::len) <= MAX_EXTRA_NAMES,
            &format!("etcdClusters.{key}.extraNames has more than {MAX_EXTRA_NAMES} names"),
        );
        let auto_compaction = match entry.auto_compaction {
            Some(given) => given.0,
            None => key.is_cilium().then_some(CILIUM_COMPACTION),
        };
        let settings = ClusterSettings {
            extra_config: entry.extra_config.unwrap_or_default().0,
            extra_names,
            auto_compaction,
            ports,
            image: entry.image.or_else(|| given.etcd_image.clone()),
            quota_bytes: entry.quota_bytes.map(|bytes| bytes.0.get()),
        };
        clusters.insert(key, settings);
    }
    clusters
}

/// One cluster's ports, if it has all three. `taken` maps each port so far to its setting.
fn ports(
    key: &ClusterKey,
    entry: &EtcdClusterEntry,
    taken: &mut BTreeMap<u16, String>,
    problems: &mut Problems,
) -> Option<Ports> {
    let mut take = |name: &str, set: Option<Number<NonZeroU16>>, default: Option<u16>| {
        let number = set.map(|port| port.0.get()).or(default)?;
        let setting = format!("etcdClusters.{key}.{name}");
        if let Some(other) = taken.insert(number, setting.clone()) {
            problems.add(format!("{setting} and {other} are both port {number}"));
        }
        Some(number)
    };
    let usual = well_known(key);
    let client = take("clientPort", entry.client_port, usual.map(|of| of.client));
    let peer = take("peerPort", entry.peer_port, usual.map(|of| of.peer));
    let metrics = take(
        "metricsPort",
        entry.metrics_port,
        usual.map(|of| of.metrics),
    );
    Some(Ports {
        client: client?,
        peer: peer?,
        metrics: metrics?,
    })
}
