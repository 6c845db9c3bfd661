//! What holds for whatever a damaged disk has in place of etcd's files. The property tests and the
//! fuzzer both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use prost::Message;

use super::{
    bbolt::{CHECKSUM, Tree, meta_checksum},
    manager_state::State,
    wal,
};
use crate::host::invariants::file_with;

/// The page size of the databases that the fuzzer starts from.
const PAGE: usize = 4096;

/// All that is read from a database.
#[derive(Debug, Default, PartialEq)]
struct Facts {
    revision: Option<i64>,
    voters: Option<Vec<u64>>,
    version: Option<semver::Version>,
}

fn facts(bytes: &[u8]) -> Facts {
    let Some(tree) = Tree::new(file_with(bytes)) else {
        return Facts::default();
    };
    let facts = Facts {
        revision: tree.revision(),
        voters: tree
            .voters()
            .map(|all| all.iter().map(|voter| voter.id).collect()),
        version: tree.version().flatten(),
    };
    assert!(facts.revision.is_none_or(|revision| revision >= 1));
    // It permits data to be given up.
    assert!(!tree.is_unused() || facts.revision.unwrap_or(1) == 1);
    facts
}

/// A revision is one that etcd could have, a meta page that is torn counts for nothing, and a file
/// that is cut short never gives another revision.
pub fn database(bytes: &[u8]) -> bool {
    let as_found = facts(bytes);
    let mut bytes = bytes.to_vec();
    if bytes.len() < 2 * PAGE {
        return false;
    }
    // Damage would seldom get past the checksums otherwise.
    for meta in bytes.chunks_mut(PAGE).take(2) {
        let checksum = meta_checksum(meta).unwrap();
        meta[CHECKSUM..][..8].copy_from_slice(&checksum.to_ne_bytes());
    }
    let whole = facts(&bytes);
    let cut = facts(&bytes[..bytes.len() - PAGE]);
    assert!(cut.revision.is_none() || cut.revision == whole.revision);

    // A byte of the second page's transaction, and then all that leads up to its checksum.
    bytes[PAGE + CHECKSUM - 1] ^= 0x40;
    let torn = facts(&bytes);
    bytes[PAGE + 16..PAGE + CHECKSUM].fill(0);
    assert_eq!(facts(&bytes), torn);
    as_found.revision.is_some()
}

/// The IDs depend on nothing that follows them, and a log that is cut short never gives others.
pub fn log(bytes: &[u8]) -> bool {
    let Some(ids) = wal::parse(bytes) else {
        return false;
    };
    assert_eq!(wal::parse(&[bytes, &[0xff; 16]].concat()), Some(ids));
    for length in 0..bytes.len().min(128) {
        assert!(wal::parse(&bytes[..length]).is_none_or(|found| found == ids));
    }
    true
}

/// What is accepted reads back the same, and zeros never pass for the empty file of a new member.
pub fn manager_state(bytes: &[u8]) -> bool {
    assert!(State::decode(&vec![0; bytes.len() + 1][..]).is_err());
    let Ok(state) = State::decode(bytes) else {
        return false;
    };
    assert!(State::decode(&state.encode_to_vec()[..]).unwrap() == state);
    state.cluster.is_some()
}
