//! Listing, reading, writing and deleting pieces.

use anyhow::{Context, Result, bail, ensure};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::{
    Chain, DIRECTORY, History, Piece, PieceName, Point, Replay, Span, Target, Transaction,
    piece::MAX_PIECE_BYTES,
};
use crate::{
    etcd::backup::archive::{BackupStore, BackupStoreWriter, Catalog, Checksum, READS},
    host::blocking,
};

/// A hundred days at the usual interval.
const MAX_PIECES: usize = 1_000_000;
/// How many pieces are fetched ahead of their use.
const READ_AHEAD: usize = 8;

/// Marks the failure to use a piece that was downloaded whole. Trying again will not help.
#[derive(Debug, thiserror::Error)]
#[error("the piece with revisions {} to {} ({})", .0.first, .0.end.revision, .0.path())]
pub struct BadPiece(pub PieceName);

impl BackupStore {
    /// The pieces whose names sort after `after`, of any cluster.
    pub async fn pieces_after(&self, after: &str) -> Result<Vec<PieceName>> {
        let mut pieces = Vec::new();
        let mut found = |path: &str, _size| {
            if path > after && pieces.len() <= MAX_PIECES {
                pieces.extend(PieceName::parse(path));
            }
        };
        let directory = self.full(DIRECTORY);
        let listed = self.objects.list_after(&directory, after, &mut found).await;
        listed.with_context(|| format!("cannot list {self}/{DIRECTORY}"))?;
        ensure!(
            pieces.len() <= MAX_PIECES,
            "{self}/{DIRECTORY} holds more than the limit of {MAX_PIECES} pieces; delete the oldest"
        );
        Ok(pieces)
    }

    /// The stream that goes with the backups in `catalog`.
    pub async fn history(&self, catalog: &Catalog) -> Result<History> {
        Ok(History::new(catalog, self.pieces_after("").await?))
    }

    pub async fn piece(&self, name: PieceName) -> Result<Piece> {
        let path = name.path();
        let bytes = self.download(&path, MAX_PIECE_BYTES).await;
        let bytes = bytes.with_context(|| format!("cannot read {self}/{path}"))?;
        let identities = self.identities();
        blocking(move || Piece::open(&name, &bytes, &identities).context(BadPiece(name))).await
    }

    /// In the order given.
    pub fn pieces(&self, names: Vec<PieceName>) -> impl Stream<Item = Result<Piece>> + Unpin {
        stream::iter(names)
            .map(|name| self.piece(name))
            .buffered(READ_AHEAD)
    }

    /// The way to a target that `span` holds. A time stands for the last write that was seen by then.
    pub async fn locate(&self, span: &Span, target: Target) -> Result<Replay> {
        let (known, piece) = match target {
            Target::Newest => (span.end, None),
            Target::Time(time) => span.around(time),
            Target::Revision(revision) => {
                let time = span
                    .base_near(target)
                    .map_or(span.start.time, |base| base.ends_by.time);
                (Point { revision, time }, span.piece_with(revision))
            }
        };
        let mut end = known;
        if let Some(name) = piece {
            let piece = self
                .piece(name)
                .await
                .map_err(|error| span.explain(error))?;
            let points = piece.transactions.iter().map(Transaction::point);
            end = points
                .take_while(|point| target.includes(point))
                .last()
                .filter(|point| point.revision >= known.revision)
                .unwrap_or(known);
        }
        match span.replay_to(end) {
            Some(replay) => Ok(replay),
            None => bail!("{target} is outside the stream"),
        }
    }
}

impl Span {
    /// Adds what can still be restored to an error that a piece has caused.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref() {
            Some(BadPiece(piece)) => anyhow::anyhow!("{error:#}; {}", self.points_beside(piece)),
            None => error,
        }
    }
}

impl BackupStoreWriter {
    /// Stores consecutive transactions as the piece after the one with the checksum `previous`.
    pub async fn append(
        &self,
        chain: Chain,
        previous: Checksum,
        transactions: Vec<Transaction>,
    ) -> Result<PieceName> {
        let store = &self.backup_store;
        let recipients = store.recipients()?;
        let (name, bytes) =
            blocking(move || Piece::seal(chain, previous, transactions, &recipients)).await?;
        let stored = self.put(&name.path(), bytes).await;
        stored.with_context(|| format!("cannot write to {store}/{DIRECTORY}"))?;
        Ok(name)
    }

    pub async fn delete_pieces(&self, names: &[PieceName]) -> Result<()> {
        let paths = Vec::from_iter(names.iter().map(PieceName::path));
        let remove = |path: String| async move { self.remove(&path).await };
        stream::iter(paths)
            .map(remove)
            .buffered(READS)
            .try_collect()
            .await
    }
}
