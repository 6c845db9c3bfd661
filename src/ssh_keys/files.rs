//! The operator's list of keys, and kubeboot's block in authorized_keys.

use std::collections::BTreeSet;

use super::key::{Flaw, Key};
use crate::model::MarkedBlock;

const MAX_KEYS: usize = 1000;
/// Ends each of our keys. To sshd it is a part of the comment.
const MARK: &str = "# kubeboot:managed";
pub const BLOCK: MarkedBlock = MarkedBlock {
    begin: "# Begin keys managed by kubeboot - do not edit",
    end: "# End keys managed by kubeboot",
    is_entry: |line| line.trim_ascii_end().ends_with(MARK.as_bytes()),
};

/// Why a list of keys is refused as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("line {0} {1}")]
    Line(usize, Flaw),
    #[error("it holds no key")]
    Empty,
    #[error("it holds more than the limit of {MAX_KEYS} keys")]
    TooMany,
}

/// At least one key, and each only once.
pub fn parse_list(text: &str) -> Result<Vec<Key>, Refusal> {
    let mut keys = Vec::new();
    let mut seen = BTreeSet::new();
    for (index, line) in text.lines().enumerate() {
        let refusal = |flaw| Refusal::Line(index + 1, flaw);
        // Files that were joined with `cat` each bring their byte order mark.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.contains("kubeboot:managed") || BLOCK.owns(line.as_bytes()) {
            return Err(refusal(Flaw::Marker));
        }
        // After a lone CR, a comment would hide the keys that follow it.
        let is_comment = line.starts_with('#') && !line.contains('\r');
        if line.is_empty() || is_comment {
            continue;
        }
        let key = Key::parse(line).map_err(refusal)?;
        if seen.insert(key.fingerprint()) {
            keys.push(key);
        }
        if keys.len() > MAX_KEYS {
            return Err(Refusal::TooMany);
        }
    }
    if keys.is_empty() {
        return Err(Refusal::Empty);
    }
    Ok(keys)
}

/// authorized_keys with a block of exactly these keys, and every other line kept.
pub fn with_keys(file: &[u8], keys: &[Key]) -> Vec<u8> {
    let entry = |key: &Key| format!("{} {MARK}", key.line());
    BLOCK.replace(file, &Vec::from_iter(keys.iter().map(entry)))
}

/// Our keys in authorized_keys, as far as the user has left them readable.
pub fn managed_keys(file: &[u8]) -> Vec<Key> {
    let read = |line: &[u8]| {
        let line = str::from_utf8(line).ok()?.trim_end().strip_suffix(MARK)?;
        Key::parse(line.trim()).ok()
    };
    let lines = file.split(|byte| *byte == b'\n');
    lines.filter_map(read).take(MAX_KEYS).collect()
}
