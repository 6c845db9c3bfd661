//! What holds for any hosts file at all. The property tests and the fuzzer both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use std::collections::BTreeSet;

use super::{HostsEntry, HostsFile};

/// A block with one line, at this address.
pub fn ours(address: &str) -> BTreeSet<HostsEntry> {
    [HostsEntry {
        owner: "main".into(),
        name: "etcd-a.example".parse().unwrap(),
        address: address.parse().unwrap(),
    }]
    .into()
}

/// The lines that do not mention kubeboot, and so cannot be its own.
fn foreign(file: &HostsFile) -> Vec<&[u8]> {
    let lines = file
        .0
        .split_inclusive(|byte| *byte == b'\n')
        .map(|line| line.strip_suffix(b"\n").unwrap_or(line));
    lines
        .filter(|line| !line.windows(8).any(|word| word == b"kubeboot"))
        .collect()
}

/// Writing a block gives exactly its entries, settles at once, and keeps all other lines.
pub fn hosts_file(bytes: &[u8]) -> bool {
    let file = HostsFile(bytes.to_vec());
    for entries in [ours("10.0.0.1"), file.entries(), BTreeSet::new()] {
        let written = file.with(&entries);
        assert_eq!(written.entries(), entries);
        assert_eq!(written.with(&entries).0, written.0);
        assert_eq!(foreign(&written), foreign(&file));
        for HostsEntry { name, address, .. } in entries.iter().take(3) {
            assert!(
                written
                    .mentions(name)
                    .iter()
                    .any(|found| found.is_ours && found.address == *address)
            );
        }
    }
    !file.entries().is_empty()
}
