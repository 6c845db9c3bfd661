//! What is stored in the cluster: kops' record of each addon, and our inventories and pauses.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::object::ObjectId;

/// Holds the ledger and, by default, the records.
pub(crate) const SYSTEM_NAMESPACE: &str = "kube-system";
/// kops' annotation, on the addon's namespace, is this and the addon's name.
pub(crate) const RECORD_PREFIX: &str = "addons.k8s.io/";
/// The generation of kops' `channels` that prunes.
pub(crate) const SYSTEM_GENERATION: u32 = 1;
/// The ConfigMap in `kube-system` that holds every inventory and pause.
pub(crate) const LEDGER: &str = "channels-inventory";
/// The version of the inventories and pauses that this program writes.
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

    /// The key of the addon's inventory in the ledger.
    pub fn inventory_key(&self) -> String {
        format!("inventory.{}.{}", self.namespace, self.name)
    }
}

/// The key of an addon's pause in the ledger.
pub(crate) fn pause_key(addon: &str) -> String {
    format!("pause.{addon}")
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
        }
    }
}

/// An object as we left it. Any edit of a field that we set changes who owns that field, so
/// metadata is enough to tell drift.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stamp {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// A hash of our entry in `managedFields`; empty while an apply is under way.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fields: String,
}

/// A stored request to leave an addon alone until some time.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pause {
    format: u32,
    until: Timestamp,
}

impl Pause {
    pub fn until(until: Timestamp) -> Self {
        Self {
            format: FORMAT,
            until,
        }
    }
}

/// The ledger's contents.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub inventories: BTreeMap<AddonId, Inventory>,
    pauses: BTreeMap<String, Timestamp>,
    /// By addon name: keys that are damaged or of a later format. Such an addon is left alone.
    pub unreadable: BTreeMap<String, String>,
}

impl Ledger {
    /// Reads the ConfigMap's `data`. Keys of an unknown kind are ignored.
    pub fn parse(data: &BTreeMap<String, String>) -> Self {
        let mut ledger = Self::default();
        for (key, json) in data {
            if let Some(name) = key.strip_prefix("pause.") {
                if let Some(pause) = ledger.read::<Pause>(name, key, json) {
                    ledger.pauses.insert(name.into(), pause.until);
                }
            } else if let Some(rest) = key.strip_prefix("inventory.")
                && let Some((namespace, name)) = rest.split_once('.')
                && let Some(inventory) = ledger.read(name, key, json)
            {
                let id = AddonId::new(namespace, name);
                ledger.inventories.insert(id, inventory);
            }
        }
        ledger
    }

    /// Decodes the value of one key, or notes the addon as unreadable.
    fn read<T: DeserializeOwned>(&mut self, addon: &str, key: &str, json: &str) -> Option<T> {
        match decode(json) {
            Ok(value) => Some(value),
            Err(problem) => {
                let problem =
                    format!("key {key} of ConfigMap {SYSTEM_NAMESPACE}/{LEDGER} {problem}");
                self.unreadable.insert(addon.into(), problem);
                None
            }
        }
    }

    /// When the addon's pause ends, if it is paused at `now`.
    pub fn paused_until(&self, addon: &str, now: Timestamp) -> Option<Timestamp> {
        self.pauses.get(addon).copied().filter(|until| *until > now)
    }
}

/// Reads a ledger value. An error reads as the end of a sentence that begins with the key.
fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    /// The one field that every format has.
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }
    let damaged = |_| "is damaged; remove the key".to_owned();
    let Header { format } = serde_json::from_str(json).map_err(damaged)?;
    if format > FORMAT.into() {
        return Err(format!(
            "has format {format}, from a later release; \
             upgrade this program, which reads up to {FORMAT}"
        ));
    }
    serde_json::from_str(json).map_err(damaged)
}

/// JSON for a stored value. These types have no way to fail.
pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixture(json: &str) -> BTreeMap<String, String> {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn what_a_release_stored_reads_back_whole() {
        let stored = fixture(include_str!(
            "../../tests/formats/0.1.0/addon-inventory.json"
        ));
        let ledger = Ledger::parse(&stored);
        let inventories = ledger
            .inventories
            .iter()
            .map(|(id, inventory)| (id.inventory_key(), encode(inventory)));
        let pauses = ledger
            .pauses
            .iter()
            .map(|(name, until)| (pause_key(name), encode(&Pause::until(*until))));
        assert_eq!(
            inventories.chain(pauses).collect::<BTreeMap<_, _>>(),
            stored
        );
        let paused_at = |now| {
            ledger
                .paused_until("hello.example.kubeboot.io", now)
                .is_some()
        };
        assert!(paused_at(Timestamp::UNIX_EPOCH) && !paused_at(Timestamp::MAX));

        for (key, json) in fixture(include_str!("../../tests/formats/0.1.0/addon-records.json")) {
            assert!(key.starts_with(RECORD_PREFIX));
            assert_eq!(
                encode(&serde_json::from_str::<Record>(&json).unwrap()),
                json
            );
        }
    }

    #[test]
    fn a_later_format_is_told_from_damage() {
        let ledger = Ledger::parse(&fixture(
            r#"{"pause.later": "{\"format\": 2}", "inventory.a.broken": "{"}"#,
        ));
        assert!(
            ledger.unreadable["later"].contains("has format 2")
                && ledger.unreadable["broken"].contains("damaged")
        );
    }
}
