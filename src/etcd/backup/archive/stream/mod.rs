//! The stream of changes between snapshots, at rest.
//!
//! A *piece* is a file with the transactions of some consecutive revisions. Its name holds its own
//! checksum and that of the piece before it. A *chain* is a directory of pieces, named after the
//! backup that it starts from. A *base* is a backup that pieces can be replayed onto. A *span* is a
//! stretch of revisions, each of which can be restored.
//!
//! Two agents may each append a piece to the same one. That does no harm: both hold the same
//! transactions, and a reader follows one line back from the end.

mod choice;
mod history;
mod name;
mod piece;
mod point;
mod span;
mod store;
#[cfg(test)]
mod tests;

pub use choice::{Recipe, Selection};
pub use history::History;
pub use name::{Chain, PieceName};
pub use piece::{Change, MAX_TRANSACTION_BYTES, Piece, Transaction};
pub use point::{Base, Moment, Point, Target};
pub use span::{Replay, Span};
pub use store::BadPiece;

use crate::model::ClusterKey;

/// Under a cluster's directory, since kops lets a master write nowhere else.
const DIRECTORY: &str = "changes";

/// Events are many, and expire within the hour.
pub fn is_streamed(key: &ClusterKey) -> bool {
    key.as_str() != "events"
}
