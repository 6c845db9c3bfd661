//! What the members' hashes say about whose data is sound.

use std::collections::{BTreeMap, BTreeSet};

use super::is_majority;
use crate::model::MemberName;

/// etcd's hash of every revision from the last compaction on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvHash {
    /// Hashes can be compared only if this is equal.
    pub compact_revision: i64,
    pub hash: u32,
}

/// The voters' hashes up to one revision.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub revision: i64,
    /// How many voters there are, whether or not they answered.
    pub voters: usize,
    pub hashes: BTreeMap<MemberName, KvHash>,
}

impl Comparison {
    /// The hash that a majority of all the voters have.
    pub fn majority_hash(&self) -> Option<KvHash> {
        let holders = |hash: &KvHash| self.hashes.values().filter(|other| *other == hash).count();
        self.hashes.values().find(|hash| is_majority(holders(hash), self.voters)).copied()
    }

    /// The members whose data differs from the majority's.
    pub fn contradicted(&self) -> BTreeSet<MemberName> {
        let Some(majority) = self.majority_hash() else { return BTreeSet::new() };
        self.hashes.iter().filter(|(_, hash)| hash.contradicts(&majority)).map(|(member, _)| member.clone()).collect()
    }

    /// Whether any two members differ, with or without a majority to say which is right.
    pub fn has_mismatch(&self) -> bool {
        self.hashes.values().any(|one| self.hashes.values().any(|other| one.contradicts(other)))
    }
}

impl KvHash {
    pub fn contradicts(&self, other: &Self) -> bool {
        self.compact_revision == other.compact_revision && self.hash != other.hash
    }
}
