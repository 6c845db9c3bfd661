//! The files of a channel: the list of addons, and each addon's manifest.

pub(crate) mod channel;
pub(crate) mod entry;
pub(crate) mod hash;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
pub(crate) mod manifest;
mod placeholders;
#[cfg(test)]
pub(crate) mod properties;
pub(crate) mod range;
mod secret;

use serde_json::Value;

/// kops ignores the case of a channel's keys. Gives those that are `known` their usual spelling.
fn normalize_keys(map: &mut Value, known: &[&str]) {
    let Value::Object(fields) = map else { return };
    for (key, value) in std::mem::take(fields) {
        let usual = known.iter().find(|usual| usual.eq_ignore_ascii_case(&key));
        fields.insert(usual.map_or(key, ToString::to_string), value);
    }
}

/// A DNS label, as namespaces are named.
pub(crate) fn is_namespace_name(name: &str) -> bool {
    is_addon_name(name) && !name.contains(|c: char| c.is_ascii_uppercase() || c == '.' || c == '_')
}

/// What may follow the slash in an annotation's key.
pub(crate) fn is_addon_name(name: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    name.len() <= 63
        && name.starts_with(alphanumeric)
        && name.ends_with(alphanumeric)
        && name
            .chars()
            .all(|c| alphanumeric(c) || matches!(c, '-' | '_' | '.'))
}
