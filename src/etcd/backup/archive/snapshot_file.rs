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
}

impl SnapshotFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = Self {
            path: std::path::absolute(path)?,
        };
        let mut head = [0; 20];
        let is_database = file.reader()?.read_exact(&mut head).is_ok()
            && head.ends_with(&BBOLT_MAGIC.to_ne_bytes());
        ensure!(
            is_database,
            "{} is neither an etcd snapshot nor one that is gzipped",
            path.display()
        );
        Ok(file)
    }

    fn reader(&self) -> Result<Box<dyn Read>> {
        let mut file = BufReader::new(open_as_given(&self.path)?);
        if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
            return Ok(Box::new(MultiGzDecoder::new(file)));
        }
        Ok(Box::new(file))
    }

    /// Writes at most `room` bytes, and checks the hash at the end. False if there is none.
    pub fn unpack(&self, target: File, room: u64) -> Result<bool> {
        let path = self.path.display();
        let mut output = Checked {
            target,
            check: SnapshotCheck::new(),
        };
        let copied = io::copy(
            &mut self.reader()?.take(room.saturating_add(1)),
            &mut output,
        );
        let length = copied.with_context(|| format!("cannot unpack {path}"))?;
        ensure!(
            length <= room,
            "there is not enough free space: the volume has room to restore {} MiB",
            room >> 20
        );
        let has_hash = length % SMALLEST_PAGE != 0;
        ensure!(
            !has_hash || output.check.passes(),
            "{path} is damaged or cut short: it does not match the hash at its end"
        );
        Ok(has_hash)
    }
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
