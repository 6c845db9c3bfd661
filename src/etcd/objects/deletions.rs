//! When objects were deleted, as the stream of changes shows.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::TryStreamExt;
use tracing::warn;

use super::{Query, kinds::Kind};
use crate::etcd::backup::archive::{
    BackupStore,
    stream::{History, PieceName, Point, Recipe},
};

/// The stream on either side of the point that is read.
pub struct Deletions<'a> {
    store: &'a BackupStore,
    /// Of the same etcd cluster, oldest first.
    pieces: Vec<PieceName>,
    revision: i64,
    /// From this revision up to that one there is no gap.
    unbroken_since: i64,
    prefix: String,
}

/// The first deletion of each key.
#[derive(Default)]
pub struct DeletedKeys(BTreeMap<Vec<u8>, Point>);

impl<'a> Deletions<'a> {
    pub fn new(store: &'a BackupStore, history: &History, recipe: &Recipe, prefix: String) -> Self {
        let mut deletions = Self {
            store,
            pieces: Vec::new(),
            revision: 0,
            unbroken_since: 0,
            prefix,
        };
        if let Some((span, replay)) = &recipe.changes {
            deletions.unbroken_since = span.start.revision;
            deletions.revision = replay.end.revision;
            let spans = history
                .spans
                .iter()
                .filter(|span| span.cluster_id == replay.base.cluster_id);
            deletions.pieces.extend(spans.flat_map(|span| &span.pieces));
        }
        deletions
    }

    /// The keys under which this object may be stored.
    fn keys(&self, kind: &Kind, namespace: Option<&str>, name: &str) -> [Vec<u8>; 2] {
        let within = namespace.map(|it| format!("{it}/")).unwrap_or_default();
        kind.directories()
            .map(|directory| format!("{}/{directory}/{within}{name}", self.prefix).into())
    }

    pub async fn last_before(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Point>> {
        let keys = self.keys(kind, namespace, name);
        let earlier = self
            .pieces
            .iter()
            .rev()
            .filter(|piece| piece.first <= self.revision);
        let mut pieces = self.store.pieces(earlier.copied().collect());
        while let Some(piece) = pieces.try_next().await? {
            for transaction in piece
                .transactions
                .iter()
                .rev()
                .filter(|it| it.revision <= self.revision)
            {
                if transaction
                    .deleted_keys()
                    .any(|key| keys.iter().any(|it| it == key))
                {
                    if transaction.revision < self.unbroken_since {
                        warn!(
                            "the stream has a gap since then, in which {name} may have been made and deleted again"
                        );
                    }
                    return Ok(Some(transaction.point()));
                }
            }
        }
        Ok(None)
    }

    pub async fn after(&self, query: &Query) -> Result<DeletedKeys> {
        let mut deleted = DeletedKeys::default();
        let later = self
            .pieces
            .iter()
            .filter(|piece| piece.end.revision > self.revision);
        let mut pieces = self.store.pieces(later.copied().collect());
        while let Some(piece) = pieces.try_next().await? {
            for transaction in piece
                .transactions
                .iter()
                .filter(|it| it.revision > self.revision)
            {
                for key in transaction
                    .deleted_keys()
                    .filter(|key| query.may_match(key))
                {
                    deleted.0.entry(key.to_vec()).or_insert(transaction.point());
                }
            }
        }
        Ok(deleted)
    }

    pub fn of(
        &self,
        deleted: &DeletedKeys,
        kind: &Kind,
        metadata: &serde_json::Value,
    ) -> Option<Point> {
        let keys = self.keys(
            kind,
            metadata["namespace"].as_str(),
            metadata["name"].as_str()?,
        );
        keys.iter().find_map(|key| deleted.0.get(key)).copied()
    }
}
