//! An addon's sheet: the ConfigMap of its own that holds its inventory and its history.
//!
//! Each has a key, and so has a rollback. A job that writes one cannot undo another's write of the next.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::archive::{compress, decompress};
use super::history::{History, Rollback};
use super::ledger::{LEDGER, from_later_release};
use super::{AddonId, Inventory, encode};

/// Every sheet has this label.
pub(crate) const LABEL: &str = "channels.kubeboot.io/inventory";
const FORMAT: u64 = 2;
const INVENTORY: &str = "inventory.json.gz";
const HISTORY: &str = "history.json";
const ROLLBACK: &str = "rollback.json";

/// The keys to write. The others stay as they are.
#[derive(Default)]
pub(crate) struct Entries<'a> {
    pub inventory: Option<&'a Inventory>,
    pub history: Option<&'a History>,
    pub rollback: Option<&'a Rollback>,
}

impl Entries<'_> {
    pub fn is_empty(&self) -> bool {
        self.inventory.is_none() && self.history.is_none() && self.rollback.is_none()
    }

    /// The object to create, or to merge into the sheet.
    pub fn to_object(&self, addon: &AddonId) -> Value {
        let mut object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name(addon), "labels": {LABEL: ""}},
            "data": {"format": FORMAT.to_string(), "addon": addon.name, "namespace": addon.namespace},
        });
        if let Some(inventory) = self.inventory {
            let packed = compress(encode(inventory).as_bytes());
            object["binaryData"] = json!({INVENTORY: BASE64_STANDARD.encode(packed)});
        }
        if let Some(history) = self.history {
            object["data"][HISTORY] = encode(&history.releases).into();
        }
        if let Some(rollback) = self.rollback {
            object["data"][ROLLBACK] = encode(rollback).into();
        }
        object
    }
}

pub(crate) fn name(addon: &AddonId) -> String {
    format!("{LEDGER}-{}", addon.slug())
}

fn entry<'a>(map: &'a ConfigMap, key: &str) -> Option<&'a str> {
    Some(map.data.as_ref()?.get(key)?)
}

/// `None` for a copy that someone has made under another name.
pub(super) fn addon_of(map: &ConfigMap) -> Option<AddonId> {
    let id = AddonId::new(entry(map, "namespace")?, entry(map, "addon")?);
    (map.metadata.name == Some(name(&id))).then_some(id)
}

/// An error reads as the end of a sentence that begins with the sheet's name.
pub(super) fn decode(map: &ConfigMap) -> Result<(Option<Inventory>, History), String> {
    let format = entry(map, "format").and_then(|text| text.parse().ok());
    match format {
        Some(format) if format > FORMAT => Err(from_later_release(format)),
        _ => contents(map)
            .ok_or_else(|| "is damaged; delete it, which forgets the addon's history".into()),
    }
}

fn contents(map: &ConfigMap) -> Option<(Option<Inventory>, History)> {
    let mut inventory = None;
    if let Some(packed) = map.binary_data.as_ref().and_then(|all| all.get(INVENTORY)) {
        inventory = Some(serde_json::from_slice(&decompress(&packed.0).ok()?).ok()?);
    }
    let history = History {
        releases: serde_json::from_str(entry(map, HISTORY).unwrap_or("[]")).ok()?,
        rollback: serde_json::from_str(entry(map, ROLLBACK).unwrap_or("null")).ok()?,
    };
    Some((inventory, history))
}
