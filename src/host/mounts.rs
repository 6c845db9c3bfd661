//! The host's mount table, and mounting.

use std::{
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::stat::{major, makedev, minor},
};
use procfs_core::process::MountInfo;

use super::{Host, HostWriter};
use crate::model::{Filesystem, HostPath};

/// The agent's other loops may be in the middle of reading a file on the volume.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// One line of the mount table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountEntry {
    /// The device's number, as `st_dev` gives it.
    pub device: u64,
    pub path: HostPath,
    /// False for a bind mount of a subdirectory.
    pub whole: bool,
    pub read_only: bool,
    /// `None` for a kind that kubeboot does not mount.
    pub filesystem: Option<Filesystem>,
}

/// `MAJOR:MINOR`, as the mount table and sysfs write it.
pub fn device_number_text(number: u64) -> String {
    format!("{}:{}", major(number), minor(number))
}

impl Host {
    /// The mounts under the rootfs.
    pub fn mounts(&self) -> Result<Vec<MountEntry>> {
        let table = if self.containerized {
            self.read_up_to(&HostPath::new("/proc/1/mountinfo"), u64::MAX)?
                .context("the host's /proc is not under the rootfs")?
        } else {
            std::fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?
        };
        let mut entries = Vec::new();
        for mut entry in parse_table(&table).filter_map(mount_entry) {
            // Our own table names paths with the prefix, and the host's without it.
            if !self.containerized {
                let Some(path) = self.unprefixed(Path::new(entry.path.as_str())) else {
                    continue;
                };
                entry.path = path;
            }
            entries.push(entry);
        }
        Ok(entries)
    }
}

impl HostWriter {
    /// Mounts a volume, and creates the mount point if need be.
    pub fn mount(
        &self,
        device: &HostPath,
        target: &HostPath,
        filesystem: Filesystem,
    ) -> Result<()> {
        self.create_directory(target, 0o755)?;
        let source = self.host.argument(device)?;
        let point = self.host.argument(target)?;
        let kind = filesystem.to_string();
        let options = match filesystem {
            // By default ext4 goes on writing after it has found damage.
            Filesystem::Ext4 => "errors=remount-ro",
            // XFS otherwise refuses a volume that was cloned from a snapshot of a mounted one.
            Filesystem::Xfs => "nouuid",
        };
        // etcd does not sync the rename that installs a leader's snapshot. If a power cut undoes
        // it, etcd runs on its earlier database, and takes that for current.
        let flags =
            MsFlags::MS_DIRSYNC | MsFlags::MS_NOATIME | MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
        self.host.in_host_namespace(|| {
            mount(
                Some(source.as_str()),
                point.as_str(),
                Some(kind.as_str()),
                flags,
                Some(options),
            )
            .with_context(|| format!("cannot mount {device} as {filesystem} at {target}"))
        })
    }

    /// Never a lazy unmount, which would hide a filesystem which someone still has open.
    pub fn unmount(&self, target: &HostPath) -> Result<()> {
        let point = self.host.argument(target)?;
        let deadline = Instant::now() + BUSY_TIMEOUT;
        self.host.in_host_namespace(|| {
            loop {
                match umount2(point.as_str(), MntFlags::UMOUNT_NOFOLLOW) {
                    Err(Errno::EBUSY) if Instant::now() < deadline => {
                        sleep(Duration::from_millis(50))
                    }
                    result => return result.with_context(|| format!("cannot unmount {target}")),
                }
            }
        })
    }
}

/// Parses mountinfo line by line, since one odd or non-UTF-8 line would fail procfs' whole table.
pub(super) fn parse_table(table: &[u8]) -> impl Iterator<Item = MountInfo> {
    table.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut mount = MountInfo::from_line(&String::from_utf8_lossy(line)).ok()?;
        mount.mount_point = unescape(&mount.mount_point);
        Some(mount)
    })
}

/// Undoes the kernel's escapes, which procfs leaves in mountinfo. The backslash must come last.
fn unescape(path: &Path) -> PathBuf {
    path.to_string_lossy()
        .replace("\\040", " ")
        .replace("\\011", "\t")
        .replace("\\012", "\n")
        .replace("\\134", "\\")
        .into()
}

fn mount_entry(mount: MountInfo) -> Option<MountEntry> {
    let (major, minor) = mount.majmin.split_once(':')?;
    let has_option = |name: &str| {
        mount.mount_options.contains_key(name) || mount.super_options.contains_key(name)
    };
    Some(MountEntry {
        device: makedev(major.parse().ok()?, minor.parse().ok()?),
        path: HostPath::new(&mount.mount_point.to_string_lossy()),
        whole: mount.root == "/",
        read_only: has_option("ro") || has_option("emergency_ro"),
        filesystem: mount.fs_type.parse().ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Option<MountEntry> {
        parse_table(line.as_bytes()).find_map(mount_entry)
    }

    #[test]
    fn reads_escapes_and_a_filesystem_that_turned_read_only() {
        let entry = parse_line(
            "9 1 7:3 / /mnt/my\\040disk rw,noatime shared:5 - ext4 /dev/loop3 ro,errors=remount-ro",
        )
        .unwrap();
        assert_eq!(
            entry,
            MountEntry {
                device: makedev(7, 3),
                path: HostPath::new("/mnt/my disk"),
                whole: true,
                read_only: true,
                filesystem: Some(Filesystem::Ext4)
            }
        );
    }

    #[test]
    fn every_escape_is_undone_once() {
        let entry = parse_line(r"9 1 7:3 /sub /a\011b\012c\134040 rw - tmpfs  rw").unwrap();
        assert_eq!(entry.path.as_str(), "/a\tb\nc\\040");
        assert!(!entry.whole && !entry.read_only);
    }

    #[test]
    fn an_odd_or_non_utf8_line_hides_no_other() {
        let table = b"1 1 7:1 / /first rw - ext4 /dev/a rw\n\
                      not a mount\n\
                      2 1 7:2 / /caf\xe9 rw unknown:1 - xfs /dev/b rw\n\
                      3 1 7:3 / /last rw - ext4 /dev/c rw,emergency_ro\n";
        let entries: Vec<_> = parse_table(table).filter_map(mount_entry).collect();
        let paths: Vec<_> = entries.iter().map(|entry| entry.path.as_str()).collect();
        assert_eq!(paths, ["/first", "/caf\u{fffd}", "/last"]);
        assert!(entries[2].read_only);
    }
}
