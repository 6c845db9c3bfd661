//! What is stored in the cluster: kops' record of each addon, and our inventories, pauses and
//! releases.

pub(crate) mod archive;
pub(crate) mod history;
#[cfg(feature = "fuzzing")]
pub(crate) mod invariants;
pub(crate) mod ledger;
pub(crate) mod sheet;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::format::hash;
use crate::object::ObjectId;

/// Holds the ledger and, by default, the records.
pub(crate) const SYSTEM_NAMESPACE: &str = "kube-system";
/// kops' annotation, on the addon's namespace, is this and the addon's name.
pub(crate) const RECORD_PREFIX: &str = "addons.k8s.io/";
/// The generation of kops' `channels` that prunes.
pub(crate) const SYSTEM_GENERATION: u32 = 1;

/// The version of an inventory's JSON, and of a pause's.
const FORMAT: u32 = 1;

/// What identifies an addon in a cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AddonId {
    pub name: String,
    /// Where the record is kept. It has no bearing on the addon's objects.
    pub namespace: String,
}

impl AddonId {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            name: name.into(),
            namespace: namespace.into(),
        }
    }

    /// Tells it from any other addon, in a name or a label.
    pub fn digest(&self) -> String {
        hash::sha256(self.inventory_key().as_bytes())[..10].into()
    }

    /// Part of the name of each object that we store for it.
    fn slug(&self) -> String {
        let name = self.name.to_lowercase().replace(['.', '_'], "-");
        format!("{name}-{}", self.digest())
    }

    /// The key of the addon's inventory in the ledger.
    pub fn inventory_key(&self) -> String {
        format!("inventory.{}.{}", self.namespace, self.name)
    }
}

/// Says which release of an addon is installed, in kops' format. kops ignores `version` from 1.22
/// on; earlier releases compare it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    pub channel: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub manifest_hash: String,
    pub system_generation: u32,
}

impl Record {
    /// Whether both have the same `id` and `manifestHash`.
    pub fn is_same_release(&self, other: &Self) -> bool {
        self.id == other.id && self.manifest_hash == other.manifest_hash
    }

    /// Whether, with this installed, `wanted` needs no new record.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        self.is_same_release(wanted)
            && self.system_generation >= wanted.system_generation
            && (self.version.is_empty() || self.version == wanted.version)
    }

    /// A short name for the release, for people.
    pub fn label(&self) -> String {
        let hash: String = self.manifest_hash.chars().take(12).collect();
        let parts: Vec<&str> = [&self.version, &self.id, &hash]
            .into_iter()
            .map(String::as_str)
            .filter(|part| !part.is_empty())
            .collect();
        if parts.is_empty() {
            "unversioned".into()
        } else {
            parts.join(" ")
        }
    }
}

/// The objects that an addon has applied, or was about to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Inventory {
    format: u32,
    /// Of the last manifest that was applied in full; empty before the first.
    pub content_hash: String,
    pub objects: BTreeMap<ObjectId, Stamp>,
    /// The release's `prune` spec was held back, and is still to be applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub owes_pruning: bool,
}

impl Inventory {
    /// Leaves out what is only kept from pruning, or is another addon's to apply.
    pub fn applied(&self) -> impl Iterator<Item = (&ObjectId, &Stamp)> {
        self.objects
            .iter()
            .filter(|(_, stamp)| !stamp.fields.is_empty())
    }
}

impl Default for Inventory {
    fn default() -> Self {
        Self {
            format: FORMAT,
            content_hash: String::new(),
            objects: BTreeMap::new(),
            owes_pruning: false,
        }
    }
}

/// An object as we left it. While its metadata agrees with this, it cannot have drifted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stamp {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// A hash of our entry in `managedFields`; empty while an apply is under way.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fields: String,
    /// Its generation, or else its resource version. Some edits leave `managedFields` as it was.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
}

impl Stamp {
    /// For an object that we hold without applying it.
    pub fn held(uid: String) -> Self {
        Self {
            uid,
            ..Self::default()
        }
    }

    /// An intent has cleared it, and the apply has not followed yet.
    pub fn is_pending(&self) -> bool {
        self.fields.is_empty() && !self.version.is_empty()
    }

    /// Whether it has been applied or is about to be, and is not merely held.
    pub fn is_wanted(&self) -> bool {
        !self.fields.is_empty() || self.is_pending() || self.uid.is_empty()
    }

    /// Whether it is the same object, and nobody has taken a field from us.
    pub fn owns_as(&self, other: &Self) -> bool {
        self.uid == other.uid && self.fields == other.fields
    }
}

/// JSON for a stored value. These types have no way to fail.
pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
