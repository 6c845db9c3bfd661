//! Whether a restored database fits on the member's volume.

use anyhow::{Result, ensure};

use crate::{
    etcd::{backup::archive::Summary, disk::Layout},
    host::Host,
};

/// Kept free for the restored member's log, which is preallocated, and for the live member to go
/// on writing.
const MARGIN: u64 = 192 << 20;
/// What is left of that once the restored member has its log.
const LIVE_MARGIN: u64 = 64 << 20;

/// The size of the largest database of which `copies` fit. A backup needs two: the snapshot, and
/// the data made from it.
pub fn room(host: &Host, layout: &Layout, copies: u64) -> Result<u64> {
    // Whoever takes the scratch space empties it first. A verification may be changing it right now.
    let in_scratch = host.tree_size(&layout.scratch()).unwrap_or(0);
    let free = host.space(&layout.mount.path)?.free + in_scratch;
    Ok(free.saturating_sub(MARGIN) / copies)
}

/// The volume has only this many bytes free.
#[derive(Debug, thiserror::Error)]
#[error("there is not enough free space to replay the changes: the volume has {} MiB left", .0 >> 20)]
pub struct NoRoomToReplay(u64);

/// Fails unless a scratch etcd that runs can take `bytes` more, in its log and in its database.
pub fn check_room_to_grow(host: &Host, layout: &Layout, bytes: u64) -> Result<()> {
    let free = host.space(&layout.mount.path)?.free;
    ensure!(free >= LIVE_MARGIN + 2 * bytes, NoRoomToReplay(free));
    Ok(())
}

/// Fails unless `needed` bytes fit in what [`room`] gave.
pub fn check_room(room: u64, needed: u64) -> Result<()> {
    ensure!(
        needed <= room,
        "there is not enough free space: the database has {} MiB, and the volume has room to \
         restore {} MiB",
        needed.div_ceil(1 << 20),
        room >> 20
    );
    Ok(())
}

/// A backup's size once it is decompressed. If it has no record, the compressed size must do.
pub fn snapshot_size(backup: &Summary) -> u64 {
    match &backup.details {
        Some(details) => details.snapshot_bytes,
        None => backup.size_bytes,
    }
}
