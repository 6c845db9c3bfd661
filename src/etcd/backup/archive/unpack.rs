//! Fetching a snapshot from the store, and checking it on the way.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{Context as Hasher, SHA256};
use flate2::read::MultiGzDecoder;
use hyper::body::{Buf, Bytes};
use tokio::sync::mpsc;

use super::{
    BackupStore, ENCRYPTED_SNAPSHOT, SNAPSHOT, Summary,
    deadline::{CALL_TIMEOUT, within},
    pack::SnapshotCheck,
};
use crate::host::blocking;

const BLOCK: usize = 256 << 10;
/// The mark of a bbolt file.
pub const BBOLT_MAGIC: u32 = 0xED0C_DAED;
const MAGIC_OFFSET: u64 = 16;

/// The backup itself is at fault, and not the store, the disk or this node.
#[derive(Debug, thiserror::Error)]
#[error("the backup is damaged: {0}")]
pub struct Damaged(pub String);

/// A download, as the blocking decoder reads it.
struct ChunkReader {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else {
                return Ok(0);
            };
            self.current = chunk;
        }
        (&mut self.current).reader().read(buffer)
    }
}

impl BackupStore {
    /// Writes the decompressed snapshot to `file`, which may grow to `room` bytes.
    pub async fn fetch(&self, backup: &Summary, file: File, room: u64) -> Result<()> {
        let identities = backup.is_encrypted().then(|| self.identities());
        let stored = if backup.is_encrypted() {
            ENCRYPTED_SNAPSHOT
        } else {
            SNAPSHOT
        };
        let mut source = self.open(&format!("{}/{stored}", backup.name)).await?;
        let (sender, chunks) = mpsc::channel(4);
        let download = async move {
            let mut hasher = Hasher::new(&SHA256);
            while let Some(chunk) = within(CALL_TIMEOUT, source.next()).await? {
                hasher.update(&chunk);
                if sender.send(chunk).await.is_err() {
                    break;
                }
            }
            anyhow::Ok(hex::encode(hasher.finish()))
        };
        let recorded = backup
            .details
            .as_ref()
            .map_or(u64::MAX, |details| details.snapshot_bytes);
        let current = Bytes::new();
        let incoming = ChunkReader { chunks, current };
        let unpack = blocking(move || match identities {
            Some(identities) => decompress(identities.decrypt(incoming)?, file, recorded, room),
            None => decompress(incoming, file, recorded, room),
        });
        let (sha256, unpacked) = tokio::join!(download, unpack);
        // A download that broke off looks like damage to the decoder, so it is asked first.
        let sha256 = sha256?;
        unpacked?;
        if let Some(details) = &backup.details {
            ensure!(
                details.sha256 == sha256,
                Damaged("it does not match its recorded checksum".to_owned())
            );
        }
        Ok(())
    }
}

fn decompress(incoming: impl Read, mut file: File, recorded: u64, room: u64) -> Result<()> {
    let mut decoder = MultiGzDecoder::new(incoming);
    let mut check = SnapshotCheck::new();
    let mut block = vec![0; BLOCK];
    loop {
        let length = decoder
            .read(&mut block)
            .map_err(|error| Damaged(format!("it does not decompress ({error})")))?;
        if length == 0 {
            break;
        }
        check.feed(&block[..length]);
        ensure!(
            check.length <= recorded,
            Damaged(format!(
                "it decompresses to more than its recorded {recorded} bytes"
            ))
        );
        ensure!(
            check.length <= room,
            "there is not enough free space: the volume has room to restore {} MiB",
            room >> 20
        );
        file.write_all(&block[..length])
            .context("cannot write the snapshot")?;
    }
    ensure!(
        check.passes(),
        Damaged("the snapshot does not match the hash at its end".to_owned())
    );
    // etcdutl would fail on it too, but with the error that it gives for any file that it cannot
    // open.
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, MAGIC_OFFSET)
        .context("cannot read the snapshot back")?;
    ensure!(
        magic == BBOLT_MAGIC.to_ne_bytes(),
        Damaged("it holds no etcd database".to_owned())
    );
    Ok(())
}
