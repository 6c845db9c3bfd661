//! What holds when `pack` edits any channel at all. The fuzzer checks it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use super::Request;
use super::edit::with_entry;

/// The channel is refused, or gets the entry once: a second edit finds it, and changes nothing.
pub fn packed_channel(bytes: &[u8]) -> bool {
    let mut is_accepted = false;
    for addon in ["hello.example.kubeboot.io", "new"] {
        let request = Request {
            addon,
            id: None,
            kubernetes_version: None,
        };
        let edit = |old: &[u8]| with_entry(old, &request, "a/1.yaml", "1234");
        if let Ok((text, _)) = edit(bytes) {
            assert_eq!(edit(text.as_bytes()).unwrap(), (text.clone(), false));
            is_accepted = true;
        }
    }
    is_accepted
}
