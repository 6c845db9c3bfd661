//! What holds for any config file at all. The property tests and the fuzzer both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use std::collections::BTreeSet;

use super::{Cloud, Settings, parse_file, validate};
use crate::model::Ports;

/// Parses and validates a config file, with no flags or variables.
pub fn read(text: &str) -> Result<Settings, String> {
    let fragment = parse_file("config.yaml", text).map_err(|error| error.to_string())?;
    validate::settings(fragment, None).map_err(|problems| problems.join("\n"))
}

/// Panics unless `text` is refused with a readable message, or gives consistent settings.
pub fn config_file(text: &str) -> bool {
    let result = read(text);
    match &result {
        Ok(settings) => {
            check_ports(settings);
            check_volumes(settings);
        }
        Err(message) => assert!(
            !message.is_empty() && message.lines().all(|line| line.len() < 1000),
            "{message}"
        ),
    }
    result.is_ok()
}

/// No port is 0, and none is used twice.
fn check_ports(settings: &Settings) {
    let mut ports = vec![settings.etcd.peer_port, 0];
    for cluster in settings.etcd.clusters.values() {
        let Ports {
            client,
            peer,
            metrics,
        } = cluster.ports;
        ports.extend([client, peer, metrics]);
    }
    assert!(are_distinct(ports.into_iter()));
}

/// No ID or cluster is named twice, each cluster has ports, and each other member has an address.
fn check_volumes(settings: &Settings) {
    let Cloud::Metal { volumes, peers } = &settings.cloud else {
        return;
    };
    let claims = || volumes.iter().flat_map(|volume| &volume.claims);
    assert!(are_distinct(volumes.iter().map(|volume| &volume.id)));
    assert!(are_distinct(claims().map(|(key, _)| key)));
    for (key, spec) in claims() {
        assert!(settings.etcd.clusters.contains_key(key));
        for member in &spec.members {
            assert!(*member == spec.member || peers.contains_key(member));
        }
    }
}

fn are_distinct<T: Ord>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.all(|item| seen.insert(item))
}
