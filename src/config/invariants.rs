//! What holds for any config file at all. The property tests and the fuzzer both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use std::collections::BTreeSet;

use super::{Cloud, Settings, validate};
use crate::model::yaml;

pub fn read(text: &str) -> Result<Settings, String> {
    let fragment = yaml::parse_settings("config.yaml", text).map_err(|error| error.to_string())?;
    validate::settings(fragment, None).map_err(|problems| problems.join("\n"))
}

pub fn config_file(text: &str) {
    let settings = match read(text) {
        Ok(settings) => settings,
        Err(message) => {
            return assert!(
                !message.is_empty() && message.lines().all(|line| line.len() < 1000),
                "{message}"
            );
        }
    };
    let ports = settings
        .etcd
        .clusters
        .values()
        .flat_map(|of| [of.ports.client, of.ports.peer, of.ports.metrics]);
    assert!(are_distinct(ports.chain([settings.etcd.peer_port, 0])));
    if let Cloud::Metal { volumes, peers } = &settings.cloud {
        let claims = || volumes.iter().flat_map(|volume| &volume.claims);
        assert!(
            are_distinct(volumes.iter().map(|volume| &volume.id))
                && are_distinct(claims().map(|(key, _)| key))
        );
        for (key, spec) in claims() {
            assert!(settings.etcd.clusters.contains_key(key));
            assert!(
                spec.members
                    .iter()
                    .all(|member| *member == spec.member || peers.contains_key(member))
            );
        }
    }
}

fn are_distinct<T: Ord>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.all(|item| seen.insert(item))
}
