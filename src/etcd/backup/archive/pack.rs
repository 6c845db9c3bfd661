//! Checking, compressing and encrypting a snapshot on its way into the store, in constant memory.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{Context as Hasher, SHA256};
use flate2::{Compression, write::GzEncoder};
use kubeboot_store::Upload;
use tokio::sync::mpsc;

use super::{
    cipher::Sealer,
    deadline::{PART_TIMEOUT, within},
};
use crate::{host::blocking, model::Recipient};

/// gzip's default, and etcd-manager's.
const LEVEL: u32 = 6;
const BLOCK: usize = 256 << 10;
/// Blocks that may wait between two stages.
const QUEUE: usize = 8;
const HASH_SIZE: usize = 32;

/// A snapshot as etcd sends it: the database, and then its SHA-256.
pub trait Chunks: Send {
    fn next(&mut self) -> impl Future<Output = Result<Option<Vec<u8>>>> + Send;
}

/// Checks a snapshot against the hash at its end.
pub(super) struct SnapshotCheck {
    hasher: Hasher,
    /// The last bytes seen, which may turn out to be the hash.
    tail: Vec<u8>,
    pub length: u64,
}

impl SnapshotCheck {
    pub fn new() -> Self {
        Self {
            hasher: Hasher::new(&SHA256),
            tail: Vec::new(),
            length: 0,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.tail.extend_from_slice(bytes);
        let settled = self.tail.len().saturating_sub(HASH_SIZE);
        self.hasher.update(&self.tail[..settled]);
        self.tail.drain(..settled);
    }

    pub fn passes(self) -> bool {
        self.length > HASH_SIZE as u64 && self.hasher.finish().as_ref() == self.tail
    }
}

/// Hands what is written to it to the upload, a block at a time.
struct Blocks {
    block: Vec<u8>,
    sender: mpsc::Sender<Vec<u8>>,
}

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.block.extend_from_slice(bytes);
        if self.block.len() >= BLOCK {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let block = std::mem::take(&mut self.block);
        self.sender.blocking_send(block).map_err(io::Error::other)
    }
}

/// Gives the snapshot's length, and the SHA-256 of what went into `upload`.
pub(super) async fn pack(
    mut snapshot: impl Chunks,
    recipients: Vec<Recipient>,
    upload: &mut dyn Upload,
) -> Result<(u64, String)> {
    let (raw, mut to_compress) = mpsc::channel::<Vec<u8>>(QUEUE);
    let (compressed, mut to_write) = mpsc::channel(QUEUE);
    let read = async move {
        while let Some(chunk) = snapshot.next().await? {
            if raw.send(chunk).await.is_err() {
                break;
            }
        }
        anyhow::Ok(())
    };
    let compress = blocking(move || {
        let mut check = SnapshotCheck::new();
        let blocks = Blocks {
            block: Vec::new(),
            sender: compressed,
        };
        let mut encoder =
            GzEncoder::new(Sealer::new(&recipients, blocks)?, Compression::new(LEVEL));
        while let Some(chunk) = to_compress.blocking_recv() {
            check.feed(&chunk);
            encoder.write_all(&chunk)?;
        }
        encoder.finish()?.finish()?.flush()?;
        Ok(check)
    });
    let write = async move {
        let mut hasher = Hasher::new(&SHA256);
        while let Some(block) = to_write.recv().await {
            hasher.update(&block);
            within(PART_TIMEOUT, upload.write(block)).await?;
        }
        anyhow::Ok(hex::encode(hasher.finish()))
    };
    // A stage that fails makes the compression fail too, so the other two are asked first.
    let (read, check, sha256) = tokio::join!(read, compress, write);
    let sha256 = sha256?;
    read?;
    let check = check?;
    let length = check.length;
    ensure!(
        check.passes(),
        "the snapshot that etcd sent does not match its hash"
    );
    Ok((length, sha256))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn only_a_whole_snapshot_is_sound_however_it_is_cut_up(
            database in prop::collection::vec(any::<u8>(), 1..300),
            step in 1..100usize,
            lost in 0..40usize,
        ) {
            let hash = aws_lc_rs::digest::digest(&SHA256, &database);
            let snapshot = [&database, hash.as_ref()].concat();
            let mut check = SnapshotCheck::new();
            for chunk in snapshot[..snapshot.len().saturating_sub(lost)].chunks(step) {
                check.feed(chunk);
            }
            prop_assert_eq!(check.passes(), lost == 0);
        }
    }
}
