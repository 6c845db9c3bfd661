//! What holds of an addon's stored state, whatever its ConfigMaps hold. The fuzzer checks it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::AddonId;
use super::archive::compress;
use super::ledger::Ledger;
use super::sheet::{self, Entries};

/// The three lines of `text` are an inventory, a history and a rollback. A sheet is reported as
/// unreadable, or reads back the same.
pub fn addon_state(text: &str) -> bool {
    let id = AddonId::new("kube-system", "hello");
    let mut lines = text.lines();
    let mut next = || lines.next().unwrap_or("null");
    let inventory = next();
    let shared = Ledger::parse(&[(id.inventory_key(), inventory.to_owned())].into());
    assert!(shared.inventories.is_empty() || shared.unreadable.is_empty());

    let mut object = Entries::default().to_object(&id);
    object["binaryData"]["inventory.json.gz"] = BASE64_STANDARD
        .encode(compress(inventory.as_bytes()))
        .into();
    object["data"]["history.json"] = next().into();
    object["data"]["rollback.json"] = next().into();
    let read = |object: Value| sheet::decode(&serde_json::from_value(object).unwrap());
    let Ok((inventory, history)) = read(object) else {
        return false;
    };
    assert!(
        history
            .running()
            .is_none_or(|it| history.releases.contains(it))
    );
    assert!(history.last_healthy().is_none_or(|it| it.parts > 0));
    let entries = Entries {
        inventory: inventory.as_ref(),
        history: Some(&history),
        rollback: history.rollback.as_ref(),
    };
    let written = entries.to_object(&id);
    assert_eq!(read(written), Ok((inventory, history)));
    true
}
