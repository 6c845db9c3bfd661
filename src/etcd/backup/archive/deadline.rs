//! How long the store may keep us waiting.
//!
//! While a snapshot is being read, etcd reuses no page and cannot be defragmented. So a store that
//! hangs must not be waited for.

use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

/// For one small request, or one block of a file.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// For each 8 MiB of an upload. A store that is slower counts as hung.
pub(super) const PART_TIMEOUT: Duration = Duration::from_secs(60);

/// A call was given up at its deadline. It may still take effect.
#[derive(Debug, thiserror::Error)]
#[error("the store hangs: it did not finish a request within {} s", .0.as_secs())]
pub struct Stalled(pub(super) Duration);

/// Marks an upload that stalled while it held etcd's snapshot open.
#[derive(Debug, thiserror::Error)]
#[error("gave up the snapshot")]
pub struct SnapshotAbandoned;

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.map_err(|_| Stalled(limit))?
}
