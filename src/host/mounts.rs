//! The host's mount table, and mounting.

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::stat::{major, makedev, minor},
};

use super::{Host, HostWriter};
use crate::model::{Filesystem, HostPath};

/// The agent's other loops may be in the middle of reading a file on the volume.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountEntry {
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
        let mut entries: Vec<_> = String::from_utf8_lossy(&table)
            .lines()
            .filter_map(parse_line)
            .collect();
        if !self.containerized {
            entries.retain_mut(|entry| {
                self.unprefixed(Path::new(entry.path.as_str()))
                    .map(|path| entry.path = path)
                    .is_some()
            });
        }
        Ok(entries)
    }
}

impl HostWriter {
    pub fn mount(
        &self,
        device: &HostPath,
        target: &HostPath,
        filesystem: Filesystem,
    ) -> Result<()> {
        self.create_directory(target, 0o755)?;
        let (source, point) = (self.host.argument(device)?, self.host.argument(target)?);
        let kind = filesystem.to_string();
        let options = match filesystem {
            // By default ext4 goes on writing after it has found damage.
            Filesystem::Ext4 => "errors=remount-ro",
            // XFS otherwise refuses a volume that was cloned from a snapshot of a mounted one.
            Filesystem::Xfs => "nouuid",
        };
        let flags = MsFlags::MS_NOATIME | MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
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

    /// Never lazily: that would hide a filesystem which someone still has open.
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

/// One line of mountinfo: `ID PARENT MAJOR:MINOR ROOT POINT OPTIONS … - TYPE SOURCE SUPER_OPTIONS`.
fn parse_line(line: &str) -> Option<MountEntry> {
    let fields: Vec<_> = line.split(' ').collect();
    let [
        _,
        _,
        number,
        root,
        point,
        options,
        ..,
        kind,
        _source,
        super_options,
    ] = fields[..]
    else {
        return None;
    };
    let (major, minor) = number.split_once(':')?;
    let point = point
        .replace("\\040", " ")
        .replace("\\011", "\t")
        .replace("\\012", "\n")
        .replace("\\134", "\\");
    Some(MountEntry {
        device: makedev(major.parse().ok()?, minor.parse().ok()?),
        path: HostPath::new(&point),
        whole: root == "/",
        read_only: [options, super_options].iter().any(|list| {
            list.split(',')
                .any(|option| option == "ro" || option == "emergency_ro")
        }),
        filesystem: kind.parse().ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
