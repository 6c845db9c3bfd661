//! What a record says of a member whose cluster another program set up, and may take back.

use std::{fmt, net::IpAddr, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Pod;
use crate::model::{ExtraConfig, deserialize_from_str};

/// etcd's own defaults, which are kubeboot's too.
pub(super) const USUAL_HEARTBEAT_MS: u16 = 100;
pub(super) const USUAL_ELECTION_MS: u16 = 1000;

/// The program that a member can be given back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    EtcdManager,
    Kubeadm,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::EtcdManager => "etcd-manager",
            Self::Kubeadm => "kubeadm",
        })
    }
}

/// How an adopted member differs from one in a cluster that kubeboot founded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Adoption {
    pub origin: Origin,
    pub data_directory: DataDirectory,
    /// For etcd-manager's `state` file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub urls: Option<ManagerUrls>,
    /// The other flags of kubeadm's manifest, as keys of etcd's file.
    #[serde(default, skip_serializing_if = "ExtraConfig::is_empty")]
    pub settings: ExtraConfig,
}

/// Where etcd-manager has a member serve its clients: as a rule, and during a restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManagerUrls {
    pub client: String,
    pub quarantine: String,
}

/// A member that etcd knows by its node's name, and reaches by address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressedMember {
    pub name: String,
    pub address: IpAddr,
}

/// etcd's data directory, below the volume. `.` is the volume itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DataDirectory(String);

impl DataDirectory {
    pub fn whole_volume() -> Self {
        Self(".".to_owned())
    }

    pub fn usual() -> Self {
        Self("var/etcd/data".to_owned())
    }

    /// etcd-manager's place for the cluster with this token.
    pub fn of_token(token: &str) -> Self {
        // A token comes from a peer or a file, and must not lead out of that directory.
        Self(format!("data/{}", token.replace(|c| !is_plain(c), "_")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_".contains(letter)
}

impl FromStr for DataDirectory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |part: &str| !part.is_empty() && part.chars().all(is_plain);
        if text == "." || text.split('/').all(is_name) {
            Ok(Self(text.to_owned()))
        } else {
            Err(format!("\"{text:.80}\" is not a directory on the volume"))
        }
    }
}

deserialize_from_str!(DataDirectory);

impl Adoption {
    /// Gives `pod` each inherited setting that kubeboot's own settings leave at its default.
    pub fn fill(&self, pod: &mut Pod) {
        for (key, value) in &self.settings {
            let milliseconds = value.as_u64().and_then(|it| u16::try_from(it).ok());
            match key.as_str() {
                "quota-backend-bytes" => pod.quota_bytes = pod.quota_bytes.or(value.as_u64()),
                "heartbeat-interval" if pod.heartbeat_ms == USUAL_HEARTBEAT_MS => {
                    pod.heartbeat_ms = milliseconds.unwrap_or(USUAL_HEARTBEAT_MS);
                }
                "election-timeout" if pod.election_ms == USUAL_ELECTION_MS => {
                    pod.election_ms = milliseconds.unwrap_or(USUAL_ELECTION_MS);
                }
                "heartbeat-interval" | "election-timeout" => {}
                _ if key.starts_with("auto-compaction-") && pod.auto_compaction.is_some() => {}
                _ => {
                    pod.extra_config.entry(key.clone()).or_insert(value.clone());
                }
            }
        }
    }
}
