//! A snapshot that is in no store: what `etcdctl snapshot save` wrote, or a copy of a database.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;

use super::{BBOLT_MAGIC, pack::SnapshotCheck};
use crate::host::open_as_given;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A database is made of whole pages, so any bytes beyond them are the hash that etcd appends.
const SMALLEST_PAGE: u64 = 512;

/// A file that starts as an etcd database does, once it is decompressed. Calls on it block.
#[derive(Clone)]
pub struct SnapshotFile {
    pub path: PathBuf,
    /// The bytes that the database's first page says that it uses.
    used: u64,
}

impl SnapshotFile {
    pub fn open(path: &Path) -> Result<Self> {
        let mut head = [0; 64];
        let is_database = reader(path)?.read_exact(&mut head).is_ok()
            && head[16..20] == BBOLT_MAGIC.to_ne_bytes();
        ensure!(
            is_database,
            "{} is neither an etcd snapshot nor one that is gzipped",
            path.display()
        );
        let page_size = u32::from_ne_bytes(head[24..28].try_into()?);
        let pages = u64::from_ne_bytes(head[56..64].try_into()?);
        Ok(Self {
            path: std::path::absolute(path)?,
            used: pages.saturating_mul(page_size.into()),
        })
    }

    /// Writes at most `room` bytes, and checks the hash at the end. False if there is none.
    pub fn unpack(&self, target: File, room: u64) -> Result<bool> {
        let path = self.path.display();
        let mut output = Checked {
            target,
            check: SnapshotCheck::new(),
        };
        let copied = io::copy(
            &mut reader(&self.path)?.take(room.saturating_add(1)),
            &mut output,
        );
        let length = copied.with_context(|| format!("cannot unpack {path}"))?;
        ensure!(
            length <= room,
            "there is not enough free space: the volume has room to restore {} MiB",
            room >> 20
        );
        // A copy that was interrupted tends to end with a whole page, and so looks as if it had no hash.
        ensure!(
            length >= self.used,
            "{path} is cut short: it has {length} of {} bytes",
            self.used
        );
        let has_hash = length % SMALLEST_PAGE != 0;
        ensure!(
            !has_hash || output.check.passes(),
            "{path} is damaged or cut short: it does not match the hash at its end"
        );
        Ok(has_hash)
    }
}

fn reader(path: &Path) -> Result<Box<dyn Read>> {
    let mut file = BufReader::new(open_as_given(path)?);
    if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        return Ok(Box::new(MultiGzDecoder::new(file)));
    }
    Ok(Box::new(file))
}

/// Hashes what is written through it.
struct Checked {
    target: File,
    check: SnapshotCheck,
}

impl Write for Checked {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.target.write_all(bytes)?;
        self.check.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.target.flush()
    }
}
