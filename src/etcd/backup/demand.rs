//! Reasons for a backup that cannot wait for the schedule. Nothing here does I/O.

use std::{fmt, time::Duration};

use jiff::Timestamp;

use super::{
    BackupReason,
    archive::{Catalog, Checksum, stream::Chain},
};
use crate::etcd::{client::Gap, state::Id};

/// A stream that breaks again and again must not cause one backup after another.
const RESTART_PAUSE: Duration = Duration::from_secs(20);

/// Why a backup is needed now.
#[derive(Clone, Debug, PartialEq)]
pub enum Demand {
    /// The stream has no backup of this etcd cluster to start from.
    Base { cluster_id: Id },
    /// This chain cannot go on.
    Restart { chain: Chain, why: Gap },
    /// The recipients and the cluster's keys have this fingerprint. What is written from now on
    /// may be useless without them.
    Keys(Checksum),
}

impl Demand {
    /// When to take the backup. `None` if the store has one that meets the demand.
    pub fn due(&self, catalog: &Catalog, now: Timestamp) -> Option<Timestamp> {
        let (cluster_id, is_met) = match self {
            Self::Keys(fingerprint) => {
                // One from a clock that is a little ahead would stay the newest, however many follow.
                let (_, newest) = catalog.whole().rfind(|(name, _)| name.time <= now)?;
                return (newest.fingerprint != Some(*fingerprint)).then_some(Timestamp::UNIX_EPOCH);
            }
            Self::Base { cluster_id } => (
                *cluster_id,
                catalog.bases().any(|base| base.cluster_id == *cluster_id),
            ),
            Self::Restart { chain, .. } => {
                let mut restarts = catalog
                    .bases()
                    .filter(|base| base.starts_chain && base.cluster_id == chain.cluster_id);
                (
                    chain.cluster_id,
                    restarts.any(|base| base.name > chain.root),
                )
            }
        };
        if is_met {
            return None;
        }
        // A damaged one counts here.
        let mut bases = catalog.whole().filter_map(|(_, entry)| entry.base);
        let last = bases.rfind(|base| base.starts_chain && base.cluster_id == cluster_id);
        Some(last.map_or(Timestamp::UNIX_EPOCH, |base| base.name.time + RESTART_PAUSE))
    }

    pub fn reason(&self) -> BackupReason {
        match self {
            Self::Base { .. } | Self::Restart { .. } => BackupReason::Stream,
            Self::Keys(_) => BackupReason::Keys,
        }
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Base { .. } => f.write_str("the stream of changes has none to start from"),
            Self::Restart { why, .. } => write!(f, "the stream of changes has a gap: {why}"),
            Self::Keys(_) => {
                f.write_str("the newest has other keys or recipients than this master")
            }
        }
    }
}
