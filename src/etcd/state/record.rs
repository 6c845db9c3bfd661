//! What a volume remembers about its member. The pod's files are a function of this alone.

use std::{collections::BTreeSet, fmt, str::FromStr};

use anyhow::Result;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde::{Deserialize, Serialize};

use crate::{
    model::{
        ClusterKey, Compaction, DnsName, ExtraConfig, Image, MemberName, deserialize_from_str,
    },
    x509::Fingerprint,
};

/// The version of the record's stored format.
pub const FORMAT_VERSION: u32 = 1;
/// The epoch of a cluster that agents bootstrapped on their own. An operator's override makes a
/// higher one.
pub const FIRST_EPOCH: u32 = 1;

/// A member's identity and settings, as stored on its volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Record {
    pub format_version: u32,
    pub member: MemberName,
    pub phase: Phase,
    /// etcd's initial cluster token, from which the founders' IDs are derived.
    pub token: String,
    /// Rises with each restore or forced bootstrap, so that the newer cluster is known.
    pub epoch: u32,
    pub cluster_id: Id,
    pub member_id: Id,
    /// The clusters that this one was restored over.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub supersedes: BTreeSet<Id>,
    /// Whether etcd has ever written a log here. If so, it is never started as new.
    pub has_log: bool,
    /// The member list when this member bootstrapped or joined the cluster.
    pub initial_members: BTreeSet<MemberName>,
    /// The last member list that was agreed on. Returning to it is no resize.
    pub agreed_members: BTreeSet<MemberName>,
    pub addressing: Addressing,
    pub pod: Pod,
    /// The CAs that the volume was set up with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<Pins>,
    /// The restart that is under way, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    /// A pod that did not become healthy. It is not tried again while it is still what the settings
    /// ask for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected_pod: Option<Pod>,
}

/// How far a member has come in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// The token is stored, and etcd waits for every founder to have it.
    Proposed,
    /// It is one of the members that the cluster started with.
    Founder,
    /// It joined a running cluster, as a learner at first.
    Joiner,
    /// The cluster went on without this member.
    Removed,
}

/// The stages of a member's restart with a new pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "camelCase")]
pub enum Restart {
    /// This member has told the others that it restarts next, so they wait.
    Claimed,
    /// The new pod is in the record. `previous` is the one to roll back to.
    Applied { previous: Pod },
    /// The new pod failed, and the previous one is in the record again.
    GoingBack,
}

/// The settings that take a restart of etcd to change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Pod {
    pub image: Image,
    pub heartbeat_ms: u16,
    pub election_ms: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto_compaction: Option<Compaction>,
    #[serde(default, skip_serializing_if = "ExtraConfig::is_empty")]
    pub extra_config: ExtraConfig,
    /// A digest of the trusted CAs: etcd reloads certificates, but not these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<String>,
    /// The pod is protokube's, and stays until this member's turn to restart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
}

impl Pod {
    /// Whether going from this pod to `next` runs an image or a key that may not work at all.
    pub fn needs_trial_of(&self, next: &Self) -> bool {
        self.image != next.image || self.extra_config != next.extra_config
    }

    /// The database's size limit in bytes. etcd's default is 2 GiB.
    pub fn quota(&self) -> u64 {
        self.quota_bytes.unwrap_or(2 << 30)
    }
}

/// The fingerprints of the CAs that sign client and peer certificates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pins {
    pub clients: Fingerprint,
    pub peers: Fingerprint,
}

/// How members reach each other. It is fixed when the cluster is bootstrapped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Addressing {
    pub key: ClusterKey,
    pub tls: bool,
    /// The DNS domain of the members' host names.
    pub suffix: DnsName,
    pub client_port: u16,
    pub peer_port: u16,
    pub metrics_port: u16,
}

impl Addressing {
    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// The host name in this member's URLs.
    pub fn host(&self, member: &MemberName) -> String {
        format!("{}.{}", self.key.etcd_name(member), self.suffix)
    }

    pub fn dns_name(&self, member: &MemberName) -> Option<DnsName> {
        self.host(member).parse().ok()
    }

    pub fn peer_url(&self, member: &MemberName) -> String {
        format!(
            "{}://{}:{}",
            self.scheme(),
            self.host(member),
            self.peer_port
        )
    }

    pub fn client_url(&self, member: &MemberName) -> String {
        format!(
            "{}://{}:{}",
            self.scheme(),
            self.host(member),
            self.client_port
        )
    }

    /// The inverse of `peer_url`.
    pub fn member_at(&self, url: &str) -> Option<MemberName> {
        let label = url.split_once("://")?.1.split_once('.')?.0;
        let member = label
            .strip_prefix(&self.key.cluster_name())?
            .strip_prefix('-')?
            .parse()
            .ok()?;
        (self.peer_url(&member) == url).then_some(member)
    }

    /// The ID that etcd derives for a founder.
    pub fn founder_id(&self, member: &MemberName, token: &str) -> Id {
        Id::hash(format!("{}{token}", self.peer_url(member)).as_bytes())
    }

    /// The ID that etcd derives for a cluster with these founders.
    pub fn cluster_id(&self, founders: &BTreeSet<MemberName>, token: &str) -> Id {
        let ids: BTreeSet<_> = founders
            .iter()
            .map(|member| self.founder_id(member, token))
            .collect();
        let bytes: Vec<u8> = ids.iter().flat_map(|id| id.0.to_be_bytes()).collect();
        Id::hash(&bytes)
    }
}

impl fmt::Display for Addressing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            suffix,
            client_port,
            peer_port,
            metrics_port,
            ..
        } = self;
        write!(
            f,
            "{}://*.{suffix} on ports {client_port}, {peer_port} and {metrics_port}",
            self.scheme()
        )
    }
}

/// A cluster or member ID, written in hex as etcdctl shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub u64);

impl Id {
    /// The first eight bytes of the SHA-1 sum, which is how etcd derives IDs.
    fn hash(bytes: &[u8]) -> Self {
        let sum = digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
        Self(
            sum.as_ref()
                .iter()
                .take(8)
                .fold(0, |id, byte| id << 8 | u64::from(*byte)),
        )
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl FromStr for Id {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

deserialize_from_str!(Id);

impl Record {
    pub fn to_yaml(&self) -> Result<String> {
        Ok(serde_yaml::to_string(self)?)
    }

    /// This record once its member has given up its identity.
    pub fn retired(&self) -> Self {
        Self {
            phase: Phase::Removed,
            restart: None,
            ..self.clone()
        }
    }

    /// Whether the member has been allowed to start, and has not been removed since.
    pub fn has_started(&self) -> bool {
        matches!(self.phase, Phase::Founder | Phase::Joiner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::yaml;

    #[test]
    fn what_a_release_stored_reads_back_whole() {
        for stored in [
            include_str!("../../../tests/formats/0.1.0/volume/kubeboot/etcd/main/record.yaml"),
            include_str!("../../../tests/formats/0.1.0/record-with-tls.yaml"),
        ] {
            let record: Record =
                yaml::parse_versioned("record.yaml", stored, FORMAT_VERSION).unwrap();
            assert_eq!(record.to_yaml().unwrap(), stored);
        }
    }
}
