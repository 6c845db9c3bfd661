//! Checks and normalizes a Secret of a manifest. No message here quotes a value.

use base64::prelude::*;
use serde_json::{Map, Value};

use super::manifest::strings_only;

/// Refuses a Secret whose value may be in the wrong place, where a diff would show it. The key is
/// not named: in `{password:hunter2}`, the value is part of the key.
pub(super) fn refuse_stray_keys(secret: &Map<String, Value>) -> Result<(), String> {
    const FIELDS: [&str; 7] = [
        "apiVersion",
        "kind",
        "metadata",
        "type",
        "immutable",
        "data",
        "stringData",
    ];
    const METADATA: [&str; 6] = [
        "name",
        "generateName",
        "labels",
        "annotations",
        "finalizers",
        "ownerReferences",
    ];
    let keys = |field: &str| {
        secret
            .get(field)
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(Map::keys)
    };
    if secret.keys().any(|key| !FIELDS.contains(&key.as_str()))
        || keys("metadata").any(|key| !METADATA.contains(&key.as_str()))
    {
        return Err(
            "it has an unknown field; check the spelling and indentation of data and stringData"
                .into(),
        );
    }
    let is_valid = |key: &String| {
        key.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    if !keys("data").chain(keys("stringData")).all(is_valid) {
        return Err(
            "a key may hold only letters, digits, -, . and _; is a space missing after a colon?"
                .into(),
        );
    }
    Ok(())
}

/// Moves `stringData` into `data`, as the server does: only `data` can be owned, compared and
/// dropped.
pub(super) fn fold_string_data(secret: &mut Map<String, Value>) -> Result<(), String> {
    strings_only(secret.get("data"), "data")?;
    strings_only(secret.get("stringData"), "stringData")?;
    let data = secret.get_mut("data").and_then(Value::as_object_mut);
    for (key, value) in data.into_iter().flatten() {
        let encoded = value.as_str().unwrap_or_default().replace(['\r', '\n'], "");
        if !encoded.len().is_multiple_of(4)
            || encoded.contains(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c))
        {
            return Err(format!(
                "data.{key} is not base64; plain text belongs under stringData"
            ));
        }
        *value = encoded.into();
    }
    if let Some(Value::Object(plain)) = secret.remove("stringData") {
        let data = secret.entry("data").or_insert(Value::Null);
        for (key, value) in plain {
            data[key] = BASE64_STANDARD
                .encode(value.as_str().unwrap_or_default())
                .into();
        }
    }
    Ok(())
}
