//! What holds for any `etcd-cluster-spec`. The property tests and the fuzzer both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use super::control::parse_spec;

/// What is accepted reads back the same, and its version cannot leave the directory that it names.
pub fn cluster_spec(text: &str) -> bool {
    let Ok((count, version)) = parse_spec(Some(text)) else {
        return false;
    };
    let name = version.to_string();
    assert!(!name.contains('/') && name.starts_with(|c: char| c.is_ascii_digit()));
    let written = serde_json::json!({"member_count": count, "etcd_version": name});
    assert_eq!(
        parse_spec(Some(&written.to_string())).unwrap(),
        (count, version)
    );
    true
}
