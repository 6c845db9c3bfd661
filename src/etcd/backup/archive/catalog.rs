//! Which backups a store holds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    BackupName, CLUSTER_CREATED, Checksum, DAMAGED, DETAILS, ENCRYPTED_SNAPSHOT, META, SNAPSHOT,
    VERIFIED, stream::Base,
};

/// How far the masters' clocks may differ.
pub(super) const SKEW: SignedDuration = SignedDuration::from_mins(5);
/// Twenty-eight years of backups that are never thinned out.
pub(super) const MAX_BACKUPS: usize = 1_000_000;

/// What a listing shows of one backup.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CatalogEntry {
    /// Of the snapshot, if that is there.
    pub size: Option<u64>,
    pub has_meta: bool,
    pub has_details: bool,
    pub verified: bool,
    pub damaged: bool,
    /// How many keys its record says that it has.
    pub keys: Option<i64>,
    /// Where it stands in the stream of changes, if its record says.
    pub base: Option<Base>,
    /// Of its recipients and the cluster's keys, if it is encrypted.
    pub fingerprint: Option<Checksum>,
}

impl CatalogEntry {
    /// The meta file is written last, so a backup that has it and its snapshot is finished.
    pub fn is_whole(&self) -> bool {
        self.has_meta && self.size.is_some()
    }
}

/// Why a backup is neither counted nor deleted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// It is of the cluster with this name.
    Cluster(String),
    /// It has our name, and this etcd cluster ID, which is not ours.
    Namesake(String),
    /// It names no cluster, and may be another's. It can still be restored.
    Unnamed,
    /// Its record cannot be read, for this reason.
    Unreadable(String),
}

impl Claim {
    /// What `--from-cluster` must say for such a backup.
    pub fn source(&self) -> Option<&str> {
        match self {
            Self::Cluster(source) | Self::Namesake(source) => Some(source),
            Self::Unnamed | Self::Unreadable(_) => None,
        }
    }
}

/// The backups in one cluster's directory, by whose they are.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The cluster's own, with the unfinished ones.
    pub entries: BTreeMap<BackupName, CatalogEntry>,
    /// Those that are not known to be its own.
    pub others: BTreeMap<BackupName, (CatalogEntry, Claim)>,
    /// Whether the store shows that this cluster was bootstrapped before.
    pub cluster_was_created: bool,
    /// Why it is unclear which backup is the latest.
    pub doubt: Option<String>,
}

impl Catalog {
    /// Takes note of a file, by its path under the cluster's directory.
    pub(super) fn add(&mut self, path: &str, size: u64) {
        self.cluster_was_created |= path == CLUSTER_CREATED;
        let Some((name, file)) = path.split_once('/') else {
            return;
        };
        let Ok(name) = name.parse() else {
            return;
        };
        // One entry past the limit is kept, so that the caller can tell that it was passed.
        if self.entries.len() > MAX_BACKUPS {
            return;
        }
        let entry = self.entries.entry(name).or_default();
        match file {
            // The note beside an encrypted snapshot is smaller than any snapshot.
            SNAPSHOT | ENCRYPTED_SNAPSHOT => entry.size = entry.size.max(Some(size)),
            META => entry.has_meta = true,
            DETAILS => entry.has_details = true,
            VERIFIED => entry.verified = true,
            DAMAGED => entry.damaged = true,
            _ => {}
        }
    }

    /// Oldest first.
    pub fn whole(&self) -> impl DoubleEndedIterator<Item = (BackupName, CatalogEntry)> {
        self.entries
            .iter()
            .filter(|(_, entry)| entry.is_whole())
            .map(|(name, entry)| (*name, *entry))
    }

    /// Oldest first.
    pub fn whole_others(&self) -> impl DoubleEndedIterator<Item = (BackupName, &Claim)> {
        self.others
            .iter()
            .filter(|(_, (entry, _))| entry.is_whole())
            .map(|(name, (_, claim))| (*name, claim))
    }

    /// The other clusters that have backups here, as `--from-cluster` names them.
    pub fn other_sources(&self) -> BTreeSet<&str> {
        self.whole_others()
            .filter_map(|(_, claim)| claim.source())
            .collect()
    }

    /// The backups that changes can be replayed onto, oldest first.
    pub fn bases(&self) -> impl DoubleEndedIterator<Item = Base> {
        self.whole()
            .filter(|(_, entry)| !entry.damaged)
            .filter_map(|(_, entry)| entry.base)
    }

    pub fn newest(&self) -> Option<(BackupName, CatalogEntry)> {
        self.whole().next_back()
    }

    /// Forgets the backups that are dated after `now`, and gives the last whole one of them.
    pub fn drop_future(&mut self, now: Timestamp) -> Option<BackupName> {
        let newest = self.newest().map(|(name, _)| name);
        self.entries.retain(|name, _| !name.is_future(now));
        newest.filter(|name| name.is_future(now))
    }

    pub fn keys_of(&self, name: BackupName) -> Option<i64> {
        self.entries.get(&name)?.keys
    }

    pub fn newest_verified(&self) -> Option<BackupName> {
        self.whole()
            .rfind(|(_, entry)| entry.verified && !entry.damaged)
            .map(|(name, _)| name)
    }
}
