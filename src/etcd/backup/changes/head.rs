//! Where the stream ends, and so where the next piece goes. Nothing here does I/O.

use jiff::Timestamp;

use crate::etcd::{
    backup::archive::{
        BackupName, Catalog, Checksum,
        stream::{Base, Chain, History, PieceName, Point},
    },
    client::Gap,
    state::Id,
};

/// The end of one etcd cluster's newest chain.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub chain: Chain,
    pub end: Point,
    /// `None` while the chain has only its backup.
    pub tail: Option<PieceName>,
    /// From when on every point can be restored.
    pub since: Timestamp,
    /// Why the chain cannot go on.
    pub gap: Option<Gap>,
    /// The oldest backup from which another agent may have started the chain to follow.
    oldest_root: BackupName,
}

impl Head {
    /// `None` if the cluster has no backup that a chain could start from.
    pub fn find(catalog: &Catalog, history: &History, cluster_id: Id) -> Option<Self> {
        let bases = Vec::from_iter(catalog.bases().filter(|base| base.cluster_id == cluster_id));
        let (oldest, newest) = bases.first().zip(bases.last())?;
        let Some(tail) = history.tail(cluster_id) else {
            // Another agent may have listed earlier, and so start from an older one.
            let restart = bases.iter().rfind(|base| base.starts_chain);
            return Some(Self::at_base(newest, restart.unwrap_or(oldest)));
        };
        if let Some(restart) = bases
            .iter()
            .rfind(|base| base.starts_chain && base.name > tail.chain.root)
        {
            return Some(Self::at_base(restart, restart));
        }
        let mut head = Self::at_base(newest, newest);
        head.append(tail);
        match history.span_up_to(&tail) {
            Some(span) => head.since = span.start.time,
            // A backup that is ahead of the stream mends it as soon as the stream has caught up.
            None if newest.revision >= tail.end.revision => {}
            None => {
                head.gap = Some(Gap(
                    "a piece, or the backup that it follows, is missing or damaged".to_owned(),
                ))
            }
        }
        Some(head)
    }

    fn at_base(base: &Base, oldest_root: &Base) -> Self {
        Self {
            chain: Chain::starting_at(base),
            end: Point {
                revision: base.revision,
                time: base.name.time,
            },
            tail: None,
            since: base.ends_by.time,
            gap: None,
            oldest_root: oldest_root.name,
        }
    }

    /// Whether this is a later chain than `earlier`, and not just a later backup.
    pub fn has_restarted_since(&self, earlier: &Self) -> bool {
        self.oldest_root > earlier.chain.root
    }

    /// What a listing for later pieces starts after.
    pub fn cursor(&self) -> String {
        self.tail
            .map_or(self.oldest_root.to_string(), |tail| tail.to_string())
    }

    /// What the next piece names as the one before it.
    pub fn checksum(&self) -> Checksum {
        self.tail.map(|tail| tail.checksum).unwrap_or_default()
    }

    pub fn append(&mut self, piece: PieceName) {
        self.chain = piece.chain;
        self.end = piece.end;
        self.tail = Some(piece);
        self.oldest_root = piece.chain.root;
    }

    /// Moves on to the last of the pieces that a listing after the cursor has shown. False if none
    /// is of this cluster.
    pub fn follow(&mut self, later: &[PieceName]) -> bool {
        let ours = later
            .iter()
            .filter(|piece| piece.chain.cluster_id == self.chain.cluster_id);
        let Some(&last) = ours.max() else {
            return false;
        };
        if last.chain != self.chain {
            self.since = last.chain.root.time;
        }
        self.gap = None;
        self.append(last);
        true
    }
}
