//! The files of a channel: the list of addons, and each addon's manifest.

pub(crate) mod channel;
pub(crate) mod entry;
pub(crate) mod hash;
pub(crate) mod manifest;
pub(crate) mod range;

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
        && name.chars().all(|c| alphanumeric(c) || matches!(c, '-' | '_' | '.'))
}
