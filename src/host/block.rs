//! Raw access to block devices.

use std::{
    collections::BTreeMap,
    fs::{File, TryLockError},
    io::{Seek, SeekFrom},
    os::unix::fs::{FileExt, FileTypeExt, MetadataExt},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{errno::Errno, fcntl::OFlag};

use super::{Host, HostWriter, Output};
use crate::model::HostPath;

const UDEV_TIMEOUT: Duration = Duration::from_secs(1);
/// Direct I/O must be aligned to the device's sectors, and no disk has larger ones.
const DIRECT_READ_SIZE: usize = 4096;

/// A block device, open for reading.
pub struct BlockDevice {
    host: Host,
    file: File,
    pub path: HostPath,
    /// The device's number, as `st_rdev` gives it.
    pub number: u64,
    /// In bytes.
    pub size: u64,
}

impl Host {
    /// Opens a block device for reading, and refuses any other kind of file.
    pub fn open_device(&self, path: &HostPath) -> Result<BlockDevice> {
        self.open_device_with(path, OFlag::O_RDONLY)
    }

    fn open_device_with(&self, path: &HostPath, access: OFlag) -> Result<BlockDevice> {
        let mut file = self
            .open(path, access | OFlag::O_NONBLOCK)
            .with_context(|| format!("cannot open {path}"))?;
        let metadata = file.metadata()?;
        ensure!(
            metadata.file_type().is_block_device(),
            "{path} is not a block device"
        );
        let size = file
            .seek(SeekFrom::End(0))
            .with_context(|| format!("cannot find the size of {path}"))?;
        Ok(BlockDevice {
            host: self.clone(),
            file,
            path: path.clone(),
            number: metadata.rdev(),
            size,
        })
    }
}

impl BlockDevice {
    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file
            .read_exact_at(&mut bytes, offset)
            .with_context(|| format!("cannot read {} at byte {offset}", self.path))?;
        Ok(bytes)
    }

    /// Reads the first block from the disk itself. A plain read is answered from the page cache,
    /// even if the disk is dead.
    pub fn check_readable(&self) -> Result<()> {
        let direct = self
            .host
            .open_device_with(&self.path, OFlag::O_RDONLY | OFlag::O_DIRECT)?;
        let mut buffer = vec![0; 2 * DIRECT_READ_SIZE];
        let start = DIRECT_READ_SIZE - buffer.as_ptr().addr() % DIRECT_READ_SIZE;
        let aligned = &mut buffer[start..start + DIRECT_READ_SIZE];
        direct
            .file
            .read_exact_at(aligned, 0)
            .with_context(|| format!("cannot read {}", self.path))
    }

    /// Whether something holds the device exclusively: a mount in any namespace, LVM, RAID or a
    /// mkfs.
    pub fn is_claimed(&self) -> Result<bool> {
        match self.host.open(&self.path, OFlag::O_RDONLY | OFlag::O_EXCL) {
            Ok(_) => Ok(false),
            Err(error) if error.raw_os_error() == Some(Errno::EBUSY as i32) => Ok(true),
            Err(error) => Err(error).with_context(|| format!("cannot open {}", self.path)),
        }
    }

    /// What `blkid` recognises: `TYPE`, `PTTYPE` and the like. An empty result does not prove that
    /// the disk is blank.
    pub fn signatures(&self) -> Result<BTreeMap<String, String>> {
        const NOTHING: i32 = 2;
        const AMBIVALENT: i32 = 8;
        let device = self.host.argument(&self.path)?;
        let output = self.host.query("blkid", &["-p", "-o", "export", &device])?;
        let output = output.expect(&[0, NOTHING, AMBIVALENT])?;
        if output.code == Some(AMBIVALENT) {
            return Ok([("TYPE".to_owned(), "several overlapping".to_owned())].into());
        }
        ensure!(
            output.code == Some(0) || output.stderr.trim().is_empty(),
            "blkid: {}",
            output.stderr.trim()
        );
        let pairs = output
            .stdout
            .lines()
            .filter_map(|line| line.split_once('='));
        Ok(pairs
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect())
    }
}

/// A block device, open for writing under the advisory lock that udev and other kubeboot processes
/// honour.
pub struct LockedDevice {
    pub device: BlockDevice,
    lock: File,
}

impl HostWriter {
    /// Takes the device's advisory lock, and waits a moment for udev if need be.
    pub fn lock_device(&self, path: &HostPath) -> Result<LockedDevice> {
        let lock = self.host.open_device(path)?.file;
        // udev takes the lock for a moment whenever a device appears or has been written.
        let deadline = Instant::now() + UDEV_TIMEOUT;
        loop {
            match lock.try_lock() {
                Ok(()) => {
                    return Ok(LockedDevice {
                        device: self.host.open_device(path)?,
                        lock,
                    });
                }
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    sleep(Duration::from_millis(10))
                }
                Err(TryLockError::WouldBlock) => bail!("another process holds the lock on {path}"),
                Err(TryLockError::Error(error)) => {
                    return Err(error).with_context(|| format!("cannot lock {path}"));
                }
            }
        }
    }
}

impl LockedDevice {
    /// Writes and syncs, provided that nobody has claimed the device.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let BlockDevice {
            host, path, number, ..
        } = &self.device;
        let writable = host.open_device_with(path, OFlag::O_RDWR | OFlag::O_EXCL)?;
        ensure!(writable.number == *number, "{path} is now another device");
        let written = writable
            .file
            .write_all_at(bytes, offset)
            .and_then(|()| writable.file.sync_all());
        written.with_context(|| format!("cannot write {path} at byte {offset}"))
    }

    /// Flushes what any process has written to the device.
    pub fn sync(&self) -> Result<()> {
        self.lock
            .sync_all()
            .with_context(|| format!("cannot sync {}", self.device.path))
    }

    /// Runs `program BEFORE… DEVICE AFTER…`. The tool keeps the lock even if the agent is killed.
    pub fn run(&self, program: &str, before: &[&str], after: &[&str]) -> Result<Output> {
        let BlockDevice { host, path, .. } = &self.device;
        let device = host.argument(path)?;
        let arguments = [before, &[device.as_str()], after].concat();
        host.run(program, &arguments, Some(&self.lock))
    }
}
