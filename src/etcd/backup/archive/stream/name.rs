//! The names of chains and pieces. A listing of them is enough to tell what can be restored.

use std::fmt;

use jiff::Timestamp;

use super::{Base, DIRECTORY, Point};
use crate::etcd::{
    backup::archive::{BackupName, Checksum},
    state::Id,
};

const EXTENSION: &str = ".pb.gz";
const ENCRYPTED: &str = ".age";

/// One etcd cluster's changes, from a backup up to a gap. Chains sort by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chain {
    pub root: BackupName,
    pub cluster_id: Id,
}

impl Chain {
    pub fn starting_at(base: &Base) -> Self {
        Self {
            root: base.name,
            cluster_id: base.cluster_id,
        }
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}_{}", self.root, self.cluster_id)
    }
}

/// Pieces sort by their chain, and then by where they end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PieceName {
    pub chain: Chain,
    /// Its last transaction.
    pub end: Point,
    /// The revision of its first.
    pub first: i64,
    /// The checksum of the piece before it. The first of a chain has zeros.
    pub previous: Checksum,
    /// Of the file, as it is stored.
    pub checksum: Checksum,
    pub is_encrypted: bool,
}

impl PieceName {
    /// Reads a path below the directory of the stream. Only the one spelling is taken.
    pub fn parse(text: &str) -> Option<Self> {
        let (chain, file) = text.split_once('/')?;
        let (root, cluster_id) = chain.split_once('_')?;
        let (stem, _) = file.split_once('.')?;
        let [last, first, time, previous, checksum] = Vec::from_iter(stem.split('-'))[..] else {
            return None;
        };
        let name = Self {
            chain: Chain {
                root: root.parse().ok()?,
                cluster_id: cluster_id.parse().ok()?,
            },
            end: Point {
                revision: last.parse().ok()?,
                time: Timestamp::from_millisecond(time.parse().ok()?).ok()?,
            },
            first: first.parse().ok()?,
            previous: previous.parse().ok()?,
            checksum: checksum.parse().ok()?,
            is_encrypted: file.ends_with(ENCRYPTED),
        };
        let is_sane =
            1 < name.first && name.first <= name.end.revision && name.end.revision < i64::MAX;
        (is_sane && name.to_string() == text).then_some(name)
    }

    /// Below the cluster's directory.
    pub fn path(&self) -> String {
        format!("{DIRECTORY}/{self}")
    }

    pub fn follows(&self, other: &Self) -> bool {
        self.previous == other.checksum && self.first == other.end.revision + 1
    }
}

impl fmt::Display for PieceName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}/{:019}-{}-{}-{}-{}{EXTENSION}{}",
            self.chain,
            self.end.revision,
            self.first,
            self.end.time.as_millisecond(),
            self.previous,
            self.checksum,
            if self.is_encrypted { ENCRYPTED } else { "" }
        )
    }
}
