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
    /// The voters that serve, and gave no hash for that revision.
    pub failed: BTreeSet<MemberName>,
}

impl Comparison {
    /// The hash that a majority of all the voters have.
    pub fn majority_hash(&self) -> Option<KvHash> {
        let holders = |hash: &KvHash| self.hashes.values().filter(|other| *other == hash).count();
        self.hashes
            .values()
            .find(|hash| is_majority(holders(hash), self.voters))
            .copied()
    }

    /// The members whose data differs from the majority's.
    pub fn contradicted(&self) -> BTreeSet<MemberName> {
        let Some(majority) = self.majority_hash() else {
            return BTreeSet::new();
        };
        self.hashes
            .iter()
            .filter(|(_, hash)| hash.contradicts(&majority))
            .map(|(member, _)| member.clone())
            .collect()
    }

    /// The voters that were asked, and whose data was not checked against the others'.
    pub fn unchecked(&self) -> BTreeSet<MemberName> {
        let newest = self.hashes.values().map(|hash| hash.compact_revision).max();
        let usual = self
            .majority_hash()
            .map(|hash| hash.compact_revision)
            .or(newest);
        let mut unchecked = self.failed.clone();
        for (member, hash) in &self.hashes {
            if Some(hash.compact_revision) != usual {
                unchecked.insert(member.clone());
            }
        }
        unchecked
    }

    /// Whether any two members differ, with or without a majority to say which is right.
    pub fn has_mismatch(&self) -> bool {
        self.hashes
            .values()
            .any(|one| self.hashes.values().any(|other| one.contradicts(other)))
    }
}

impl KvHash {
    /// Whether the two hashes are comparable, and differ.
    pub fn contradicts(&self, other: &Self) -> bool {
        self.compact_revision == other.compact_revision && self.hash != other.hash
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_gave_no_hash_or_one_from_another_compaction_is_unchecked() {
        let name = |name: &str| name.parse::<MemberName>().unwrap();
        let hash = |compact_revision| KvHash {
            compact_revision,
            hash: 7,
        };
        let hashes = [
            (name("a"), hash(5)),
            (name("b"), hash(5)),
            (name("c"), hash(5)),
        ]
        .into();
        let mut comparison = Comparison {
            revision: 9,
            voters: 3,
            hashes,
            failed: [].into(),
        };
        assert_eq!(comparison.unchecked(), [].into());

        comparison.hashes.insert(name("c"), hash(2));
        assert_eq!(comparison.unchecked(), [name("c")].into());

        comparison.hashes.remove(&name("c"));
        comparison.failed.insert(name("c"));
        assert_eq!(comparison.unchecked(), [name("c")].into());
    }
}
