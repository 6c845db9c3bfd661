//! Whether a mounted filesystem still works. The mount table does not say: it may list a dead one
//! as `rw`.

use std::io;

use anyhow::{Context, Result};
use nix::{errno::Errno, fcntl::OFlag};

use super::{Entry, Host, MountEntry, device_number_text};
use crate::model::{Filesystem, HostPath};

const DEVICES_BY_NUMBER: &str = "/sys/dev/block";
/// An extended attribute that nothing sets.
const ABSENT_ATTRIBUTE: &str = "user.kubeboot.absent";

/// Whether a mounted filesystem can still be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilesystemHealth {
    Sound,
    /// ext4 has found damage, and was mounted so that it goes on regardless.
    HasErrors,
    /// It takes no more writes until it is mounted again. The text says how that shows.
    Dead(String),
}

impl Host {
    /// Probes a mounted filesystem. The path of `mount` must lead to it, and not to another mount
    /// that covers it.
    pub fn filesystem_health(&self, mount: &MountEntry) -> Result<FilesystemHealth> {
        if self.is_device_gone(mount.device)? {
            return Ok(FilesystemHealth::Dead("its device is gone".to_owned()));
        }
        // This changes no file. An ext4 that was shut down still answers stat and readdir from its
        // caches.
        let synced = self
            .open(&mount.path, OFlag::O_DIRECTORY)
            .and_then(|root| root.sync_all());
        match synced {
            Err(error) if means_dead(&error) => {
                return Ok(FilesystemHealth::Dead(format!("fsync fails: {error}")));
            }
            other => other.with_context(|| format!("cannot sync {}", mount.path))?,
        }
        if mount.filesystem != Some(Filesystem::Ext4) {
            return Ok(FilesystemHealth::Sound);
        }
        // On Linux 6.1, ext4 notices that its journal has aborted only at the next transaction. This
        // begins one, and fails on a sound filesystem too, so only the count of errors is evidence.
        let root = self.open(&mount.path, OFlag::O_DIRECTORY)?;
        rustix::fs::fremovexattr(root, ABSENT_ATTRIBUTE).ok();
        if self.ext4_error_count(mount.device)? == 0 {
            return Ok(FilesystemHealth::Sound);
        }
        // On older kernels only a write shows that the journal has aborted. This file has no name,
        // and is gone at once.
        match self.open(&mount.path, OFlag::O_TMPFILE | OFlag::O_WRONLY) {
            Err(error) if means_dead(&error) => {
                Ok(FilesystemHealth::Dead(format!("writes fail: {error}")))
            }
            _ => Ok(FilesystemHealth::HasErrors),
        }
    }

    /// A removed disk leaves sysfs, or stays there with no sectors. Without sysfs there is no
    /// evidence of either.
    fn is_device_gone(&self, number: u64) -> Result<bool> {
        match self.read_text(&sysfs_entry(number).join("size"))? {
            Some(sectors) => Ok(sectors.trim() == "0"),
            None => self.exists(&HostPath::new(DEVICES_BY_NUMBER)),
        }
    }

    /// The errors that the kernel has recorded since the last full check.
    fn ext4_error_count(&self, number: u64) -> Result<u64> {
        let Some(Entry::Symlink(device)) = self.entry(&sysfs_entry(number))? else {
            return Ok(0);
        };
        let name = device.rsplit('/').next().unwrap_or_default();
        let path = HostPath::new("/sys/fs/ext4")
            .join(name)
            .join("errors_count");
        let Some(count) = self.read_text(&path)? else {
            return Ok(0);
        };
        count
            .trim()
            .parse()
            .with_context(|| format!("{path} holds no number"))
    }
}

fn sysfs_entry(number: u64) -> HostPath {
    HostPath::new(DEVICES_BY_NUMBER).join(device_number_text(number))
}

/// A full filesystem, or a process that is short of memory or descriptors, gives other errors.
fn means_dead(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error().map(Errno::from_raw),
        Some(Errno::EIO | Errno::EROFS | Errno::EUCLEAN)
    )
}
