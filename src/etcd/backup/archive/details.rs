//! The small files beside a snapshot.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Checksum, stream::Point};
use crate::model::{HostPath, Versioned, check_format_version};

pub(super) const FORMAT_VERSION: u32 = 1;
/// Of an encrypted backup's record, so that earlier releases neither restore nor delete it.
pub(super) const ENCRYPTED_FORMAT_VERSION: u32 = 2;
/// The occasion of a backup at which the stream of changes starts anew.
pub const STREAM_OCCASION: &str = "stream";

/// What the cluster was like just before the snapshot, which holds all of this and perhaps a little
/// more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// The `--cluster-id`. Backups of the first release lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// etcd's own ID of the cluster.
    pub cluster_id: String,
    /// The etcd clusters that this one was restored over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub supersedes: Vec<String>,
    pub member: String,
    pub member_count: usize,
    pub etcd_version: String,
    pub revision: i64,
    /// How many keys there were at that revision.
    pub keys: i64,
    /// Why it was taken: `schedule`, `command`, `membership`, `restart`, `stream` or `keys`.
    pub occasion: String,
    /// Absent if the members were not compared, or no majority agreed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agreed_hash: Option<AgreedHash>,
}

/// etcd's hash of its keys, as a majority of the voters had it, the backup's own member among them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgreedHash {
    pub revision: i64,
    pub compact_revision: i64,
    pub hash: u32,
}

/// The part of a record that a catalog needs. It is read from any version, so that a later one
/// still shows its owner.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct RecordLabel {
    pub cluster_name: Option<String>,
    pub cluster_id: Option<String>,
    pub supersedes: Vec<String>,
    pub keys: Option<i64>,
    pub revision: i64,
    pub occasion: String,
    pub ends_by: Option<Point>,
    pub encryption: Option<Encrypted>,
}

impl RecordLabel {
    /// A damaged record says no more than a missing one.
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }
}

/// kubeboot's own record of a backup. etcd-manager would reject further keys in its meta file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    pub format_version: u32,
    #[serde(flatten)]
    pub origin: Origin,
    /// Of the snapshot, once it is decompressed.
    pub snapshot_bytes: u64,
    /// Of the file, as it is stored.
    pub sha256: String,
    /// Where the cluster was just after the snapshot, which holds nothing later. Release 0.1.0 did
    /// not note it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends_by: Option<Point>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption: Option<Encrypted>,
}

/// Who can open a backup, and which of the cluster's keys it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Encrypted {
    /// The last is the masters' own.
    pub recipients: Vec<String>,
    pub key_files: Vec<HostPath>,
    /// It changes with the recipients, and with any of those files.
    pub fingerprint: Checksum,
}

/// The result of a trial restore of one backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub format_version: u32,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
}

pub(super) fn parse<T: DeserializeOwned>(url: &str, text: &str, supported: u32) -> Result<T> {
    let Versioned { format_version } =
        serde_json::from_str(text).with_context(|| url.to_owned())?;
    check_format_version(url, format_version, supported)?;
    serde_json::from_str(text).with_context(|| url.to_owned())
}

pub(super) fn refusal_if_later(url: &str, text: &str, supported: u32) -> Option<anyhow::Error> {
    let Versioned { format_version } = serde_json::from_str(text).ok()?;
    check_format_version(url, format_version, supported).err()
}

/// etcd-manager's meta file, as protojson writes it, with 64-bit numbers as strings.
pub(super) fn meta(origin: &Origin, time: Timestamp) -> String {
    let spec = json!({"memberCount": origin.member_count, "etcdVersion": origin.etcd_version});
    let meta = json!({
        "etcdVersion": origin.etcd_version,
        "timestamp": time.as_second().to_string(),
        "clusterSpec": spec,
    });
    meta.to_string()
}

pub(super) fn version_in_meta(text: &str) -> Option<String> {
    let meta: Value = serde_json::from_str(text).ok()?;
    Some(meta["etcdVersion"].as_str()?.to_owned())
}
