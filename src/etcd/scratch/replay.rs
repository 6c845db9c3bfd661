//! Replaying the stream of changes onto a scratch etcd.
//!
//! Only the last change to each key is written, and many of those at once. So the keys, values and
//! leases are those of the point asked for, and the revisions at which they changed are new.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use tokio::time::Instant;
use tracing::info;

use super::{Scratch, space::check_room_to_grow};
use crate::etcd::{
    backup::archive::{
        BackupStore,
        stream::{Change, Recipe, Replay},
    },
    client::Session,
};

/// How much is gathered in memory before it is written.
const MAX_PENDING_BYTES: usize = 16 << 20;
/// After this much, the pages of values that were written twice are freed.
const COMPACTION_BYTES: usize = 128 << 20;
/// etcd's default limit on a transaction.
const MAX_OPERATIONS: usize = 128;
const BATCH_BYTES: usize = 1 << 20;
/// etcd commits the requests that arrive together with one sync.
const AT_ONCE: usize = 8;
/// In seconds, for a lease that had ended before its length could be noted.
const UNKNOWN_TTL: i64 = 60;

/// The last change to each key, of those that are not yet written.
#[derive(Default)]
struct Pending {
    changes: BTreeMap<Bytes, Change>,
    size: usize,
}

impl Pending {
    fn add(&mut self, change: &Change) {
        // A copy, since the change shares its memory with the whole piece.
        let change = Change {
            key: Bytes::copy_from_slice(&change.key),
            value: change.value.as_deref().map(Bytes::copy_from_slice),
            ..*change
        };
        self.size += change.size();
        if let Some(earlier) = self.changes.insert(change.key.clone(), change) {
            self.size -= earlier.size();
        }
    }

    /// The length of each lease that a change names.
    fn leases(&self) -> BTreeMap<i64, i64> {
        let mut leases = BTreeMap::new();
        for change in self.changes.values().filter(|change| change.lease != 0) {
            let ttl = leases.entry(change.lease).or_insert(0);
            *ttl = change.lease_ttl.max(*ttl);
        }
        leases
    }

    fn into_batches(self) -> Vec<Vec<Change>> {
        let mut batches: Vec<Vec<Change>> = Vec::new();
        let mut size = 0;
        for change in self.changes.into_values() {
            size += change.size();
            match batches.last_mut() {
                Some(batch) if batch.len() < MAX_OPERATIONS && size <= BATCH_BYTES => {
                    batch.push(change)
                }
                _ => {
                    size = change.size();
                    batches.push(vec![change]);
                }
            }
        }
        batches
    }
}

impl Scratch {
    /// Takes a copy of the recipe's backup on to the recipe's point.
    pub async fn follow(
        &self,
        restored: &Session,
        store: &BackupStore,
        recipe: &Recipe,
    ) -> Result<()> {
        let Some((span, replay)) = &recipe.changes else {
            return Ok(());
        };
        let began = Instant::now();
        info!(
            "replaying {} pieces of the stream, up to {}",
            replay.pieces.len(),
            replay.end
        );
        let replayed = self.replay(restored, store, replay).await;
        let count = replayed.map_err(|error| span.explain(error))?;
        info!(
            "replayed {count} changes in {} ms",
            began.elapsed().as_millis()
        );
        Ok(())
    }

    /// Gives the number of changes. The caller keeps the leases alive.
    pub async fn replay(
        &self,
        restored: &Session,
        store: &BackupStore,
        replay: &Replay,
    ) -> Result<usize> {
        let wanted = replay.base.revision + 1..=replay.end.revision;
        let mut pieces = store.pieces(replay.pieces.clone());
        let mut pending = Pending::default();
        let mut uncompacted = 0;
        let mut count = 0;
        let mut reached = replay.base.revision;
        while let Some(piece) = pieces.try_next().await? {
            for transaction in piece
                .transactions
                .iter()
                .filter(|it| wanted.contains(&it.revision))
            {
                ensure!(
                    transaction.revision == reached + 1,
                    "the stream lacks revision {}",
                    reached + 1
                );
                reached += 1;
                count += transaction.changes.len();
                for change in &transaction.changes {
                    pending.add(change);
                }
            }
            if pending.size >= MAX_PENDING_BYTES {
                uncompacted += pending.size;
                self.write(restored, std::mem::take(&mut pending)).await?;
            }
            if uncompacted >= COMPACTION_BYTES {
                restored.compact().await?;
                uncompacted = 0;
            }
        }
        // With no piece, the snapshot itself is the point.
        ensure!(
            replay.pieces.is_empty() || reached == replay.end.revision,
            "the stream ends at revision {reached}"
        );
        self.write(restored, pending).await?;
        if count > 0 {
            // No client may read the states in between, which the cluster never had.
            restored.compact().await?;
        }
        Ok(count)
    }

    async fn write(&self, restored: &Session, pending: Pending) -> Result<()> {
        if pending.changes.is_empty() {
            return Ok(());
        }
        let bytes = pending.size as u64;
        self.on_host(move |writer, layout| check_room_to_grow(writer.host(), layout, bytes))
            .await?;

        let grant = |(lease, ttl)| restored.grant(lease, if ttl > 0 { ttl } else { UNKNOWN_TTL });
        let grants = stream::iter(pending.leases()).map(grant);
        grants.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        let writes = stream::iter(pending.into_batches()).map(|batch| restored.apply(batch));
        writes.buffer_unordered(AT_ONCE).try_collect().await
    }
}
