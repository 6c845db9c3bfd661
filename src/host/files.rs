//! Reading files and directories.

use std::{
    fs::{File, Metadata},
    io::{Read, Seek, SeekFrom},
    os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl, readlinkat},
};

use super::Host;
use crate::model::{ClusterKey, HostPath, LocalVolume, Mount};

/// Far above any config, spec, record or certificate bundle.
const SMALL_FILE_LIMIT: u64 = 1 << 20;
/// The longest directory is a backup store, and a year with no retention adds 35,000 names to that.
const MAX_NAMES: usize = 1_000_000;

/// What is at a path, without following a final symlink.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Holds the link's target.
    Symlink(String),
    Other,
}

impl Host {
    /// Opens a regular file, and refuses any other: a pipe may never end, and merely opening a
    /// device can act on it.
    pub fn open_file(&self, path: &HostPath) -> Result<Option<File>> {
        ensure!(
            self.metadata(path)?.is_none_or(|found| found.is_file()),
            "{path} is not a regular file"
        );
        // Should a pipe take its place just now, opening that must not hang.
        self.try_open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK)
    }

    /// A regular file of at most `limit` bytes.
    pub fn read_up_to(&self, path: &HostPath, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.open_file(path)? else {
            return Ok(None);
        };
        read_limited(&file, limit)
            .with_context(|| format!("cannot read {path}"))
            .map(Some)
    }

    /// A small UTF-8 file, without its byte order mark.
    pub fn read_text(&self, path: &HostPath) -> Result<Option<String>> {
        self.read_up_to(path, SMALL_FILE_LIMIT)?
            .map(|bytes| decode(&bytes).with_context(|| format!("cannot read {path}")))
            .transpose()
    }

    /// A directory's names, sorted; `None` if there is no such directory.
    pub fn list(&self, path: &HostPath) -> Result<Option<Vec<String>>> {
        let Some(directory) = self.try_open(path, OFlag::O_DIRECTORY)? else {
            return Ok(None);
        };
        let mut names = Vec::new();
        for entry in Dir::from_fd(directory.into())?.iter() {
            let entry = entry.with_context(|| format!("cannot list {path}"))?;
            ensure!(
                names.len() < MAX_NAMES + 2,
                "{path} holds more than the limit of {MAX_NAMES} entries"
            );
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name != "." && name != "..");
        names.sort();
        Ok(Some(names))
    }

    /// What is at `path`; `None` if nothing is, not even a dangling symlink.
    pub fn entry(&self, path: &HostPath) -> Result<Option<Entry>> {
        let Some(file) = self.try_open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW)? else {
            return Ok(None);
        };
        match readlinkat(&file, "") {
            Ok(target) => Ok(Some(Entry::Symlink(target.to_string_lossy().into_owned()))),
            Err(Errno::ENOENT | Errno::EINVAL) => Ok(Some(Entry::Other)),
            Err(error) => Err(error).with_context(|| format!("cannot examine {path}")),
        }
    }

    /// Follows symlinks, so a dangling one does not exist.
    pub fn exists(&self, path: &HostPath) -> Result<bool> {
        Ok(self.try_open(path, OFlag::O_PATH)?.is_some())
    }

    /// Follows symlinks.
    pub fn metadata(&self, path: &HostPath) -> Result<Option<Metadata>> {
        let Some(file) = self.try_open(path, OFlag::O_PATH)? else {
            return Ok(None);
        };
        Ok(Some(file.metadata()?))
    }

    /// When the file was last written; `None` if that cannot be read.
    pub fn modified(&self, path: &HostPath) -> Option<std::time::SystemTime> {
        self.metadata(path).ok()??.modified().ok()
    }

    /// The last `limit` bytes of a file, as text.
    pub fn read_end(&self, path: &HostPath, limit: u64) -> Result<String> {
        let file = self.open_file(path)?;
        let mut file = file.with_context(|| format!("{path} does not exist"))?;
        end_of(&mut file, limit)
    }

    /// The `st_dev` of a directory.
    pub fn device_of(&self, directory: &HostPath) -> Result<Option<u64>> {
        let Some(file) = self.try_open(directory, OFlag::O_PATH | OFlag::O_DIRECTORY)? else {
            return Ok(None);
        };
        Ok(Some(file.metadata()?.dev()))
    }

    /// A directory that is there already, as a volume with no tags that is named after a cluster.
    pub fn directory_as_volume(&self, path: &HostPath, key: &ClusterKey) -> Result<Mount> {
        Ok(Mount {
            volume: LocalVolume::directory(path, key)?,
            path: path.clone(),
            device: self
                .device_of(path)?
                .with_context(|| format!("{path} does not exist"))?,
        })
    }

    /// Call it after reading: a missing file is evidence only if the volume was there throughout.
    pub fn check_still_mounted(&self, mount: &Mount) -> Result<()> {
        ensure!(
            self.device_of(&mount.path)? == Some(mount.device),
            "the volume is no longer mounted at {}",
            mount.path
        );
        Ok(())
    }

    /// The number of the block device at `path`.
    pub fn block_device_number(&self, path: &HostPath) -> Result<Option<u64>> {
        let Some(file) = self.try_open(path, OFlag::O_PATH)? else {
            return Ok(None);
        };
        let metadata = file.metadata()?;
        ensure!(
            metadata.file_type().is_block_device(),
            "{path} is not a block device"
        );
        Ok(Some(metadata.rdev()))
    }
}

/// Reads a small text file that the command line names, outside the rootfs prefix. It may be a
/// pipe.
pub fn read_as_given(path: &Path) -> Result<String> {
    let read = || {
        // Open without blocking, since a pipe may never get a writer. Then read with blocking,
        // since a writer may be slow.
        let file = File::options()
            .read(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(path)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
        let bytes = read_limited(&file, SMALL_FILE_LIMIT)?;
        ensure!(
            !bytes.is_empty() || !file.metadata()?.file_type().is_fifo(),
            "it is a pipe that nothing writes to"
        );
        decode(&bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn read_limited(file: &File, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= limit,
        "it is larger than the limit of {} KiB",
        limit >> 10
    );
    Ok(bytes)
}

/// The last `limit` bytes of an open file, as text.
pub(super) fn end_of(file: &mut File, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let start = file.metadata()?.len().saturating_sub(limit);
    file.seek(SeekFrom::Start(start))?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// UTF-8 is the only encoding, and a byte order mark is dropped. A NUL is refused as well, so that
/// a file that a crash has filled with zeros never passes for text.
fn decode(bytes: &[u8]) -> Result<String> {
    let valid_up_to = match str::from_utf8(bytes) {
        Ok(text) => match text.find('\0') {
            Some(index) => index,
            None => return Ok(text.strip_prefix('\u{feff}').unwrap_or(text).to_owned()),
        },
        Err(error) => error.valid_up_to(),
    };
    let line = bytes[..valid_up_to].split(|byte| *byte == b'\n').count();
    bail!("line {line} is not UTF-8 text; save it as UTF-8")
}

/// Opens a regular file that the command line names, outside the rootfs prefix.
pub fn open_as_given(path: &Path) -> Result<File> {
    let open = || {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        Ok(File::open(path)?)
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}
