//! One of `etcdClusters`, as the config file gives it.

use std::{
    net::IpAddr,
    num::{NonZeroU16, NonZeroU64},
    str::FromStr,
};

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{numbers::Number, periods::has_unit, values::List};
use crate::model::{
    Compaction, DnsName, ExtraConfig, Image, deserialize_from_str,
    yaml::{UniqueMap, checked},
};

/// The record and etcd's file must stay small.
const MAX_EXTRA_CONFIG_BYTES: usize = 8 << 10;
/// Keys of etcd's file that kubeboot sets or depends on, by how they start, and what to do instead.
const OWNED_KEYS: [(&[&str], &str); 6] = [
    (&["quota-backend-bytes"], "use quotaBytes"),
    (&["auto-compaction-"], "use autoCompaction"),
    (
        &["heartbeat-interval", "election-timeout"],
        "use etcdHeartbeatInterval and etcdElectionTimeout",
    ),
    (
        &["listen-", "advertise-", "initial-advertise-"],
        "use clientPort, peerPort, metricsPort and extraNames",
    ),
    (
        &["logger", "log-outputs", "log-format", "enable-log-rotation"],
        "it reads etcd's log to learn why etcd has exited",
    ),
    (
        &[
            "name",
            "data-dir",
            "wal-dir",
            "config-file",
            "initial-cluster",
            "force-new-cluster",
            "discovery",
            "proxy",
            "pre-vote",
            "strict-reconfig-check",
            "client-transport-security",
            "peer-transport-security",
            "unsafe-no-fsync",
            "experimental-initial-corrupt-check",
            "experimental-compact-hash-check-enabled",
        ],
        "the member's identity or the safety of its data depends on it",
    ),
];
const OWNED_GATES: [&str; 2] = ["InitialCorruptCheck", "CompactHashCheck"];

/// The keys under one cluster's name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "keys and values"
)]
pub struct EtcdClusterEntry {
    pub image: Option<Image>,
    pub client_port: Option<Number<NonZeroU16>>,
    pub peer_port: Option<Number<NonZeroU16>>,
    pub metrics_port: Option<Number<NonZeroU16>>,
    pub quota_bytes: Option<Number<NonZeroU64>>,
    pub extra_config: Option<CheckedConfig>,
    pub extra_names: Option<List<ExtraName>>,
    pub auto_compaction: Option<AutoCompaction>,
}

/// `extraConfig`, with no key that kubeboot owns.
#[derive(Clone, Debug, Default)]
pub struct CheckedConfig(pub ExtraConfig);

impl<'de> Deserialize<'de> for CheckedConfig {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, check_config)
    }
}

fn check_config(UniqueMap(entries): UniqueMap<String, Value>) -> Result<CheckedConfig, String> {
    let mut bytes = 0;
    for (key, value) in &entries {
        check_entry(key, value)?;
        bytes += key.len() + value.to_string().len();
    }
    if bytes > MAX_EXTRA_CONFIG_BYTES {
        let limit = MAX_EXTRA_CONFIG_BYTES >> 10;
        return Err(format!(
            "extraConfig is larger than the limit of {limit} KiB"
        ));
    }
    Ok(CheckedConfig(entries))
}

fn check_entry(key: &str, value: &Value) -> Result<(), String> {
    // etcd would ignore a flag's dashes, and would take `Data-Dir` for `data-dir`.
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if !key.starts_with(|c: char| c.is_ascii_lowercase()) || !key.chars().all(is_plain) {
        return Err(format!(
            "{key:?} is not a key of etcd's file, such as snapshot-count"
        ));
    }
    for (starts, advice) in OWNED_KEYS {
        if starts.iter().any(|start| key.starts_with(start)) {
            return Err(format!("kubeboot must own etcd's {key}: {advice}"));
        }
    }
    if value.is_null() {
        return Err(format!("{key} has no value"));
    }
    let text = value.to_string();
    if key == "feature-gates"
        && let Some(gate) = OWNED_GATES.iter().find(|gate| text.contains(*gate))
    {
        return Err(format!("kubeboot must own etcd's feature gate {gate}"));
    }
    Ok(())
}

/// A DNS name or an address, spelled as a certificate gives it back.
#[derive(Clone, Debug)]
pub struct ExtraName(pub String);

impl FromStr for ExtraName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<IpAddr>() {
            Ok(address) => Ok(Self(address.to_string())),
            Err(_) => Ok(Self(text.parse::<DnsName>()?.to_string())),
        }
    }
}

/// `autoCompaction`, which may be `none`.
#[derive(Clone, Copy, Debug)]
pub struct AutoCompaction(pub Option<Compaction>);

impl FromStr for AutoCompaction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        if has_unit(text, "M") {
            return Err(format!(
                "in {text:?}, `M` would be months of history: write `m` for minutes, or `months` \
                 if you do mean that"
            ));
        }
        Ok(Self(Some(text.parse()?)))
    }
}

deserialize_from_str!(AutoCompaction);
