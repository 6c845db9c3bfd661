//! The host's mount table, and mounting.

use std::path::Path;

use anyhow::{Context, Result};
use nix::{
    mount::{MsFlags, mount},
    sys::stat::makedev,
};

use super::{Host, HostWriter};
use crate::model::{Filesystem, HostPath};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountEntry {
    pub device: u64,
    pub path: HostPath,
    /// False for a bind mount of a subdirectory.
    pub whole: bool,
    pub read_only: bool,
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
        let mut entries: Vec<_> = String::from_utf8_lossy(&table).lines().filter_map(parse_line).collect();
        if !self.containerized {
            entries.retain_mut(|entry| {
                self.unprefixed(Path::new(entry.path.as_str())).map(|path| entry.path = path).is_some()
            });
        }
        Ok(entries)
    }
}

impl HostWriter {
    pub fn mount(&self, device: &HostPath, target: &HostPath, filesystem: Filesystem) -> Result<()> {
        self.create_directory(target, 0o755)?;
        let (source, point) = (self.host.argument(device)?, self.host.argument(target)?);
        let kind = filesystem.to_string();
        // XFS otherwise refuses a volume that was cloned from a snapshot of a mounted one.
        let options = (filesystem == Filesystem::Xfs).then_some("nouuid");
        let flags = MsFlags::MS_NOATIME | MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
        self.host.in_host_namespace(|| {
            mount(Some(source.as_str()), point.as_str(), Some(kind.as_str()), flags, options)
                .with_context(|| format!("cannot mount {device} as {filesystem} at {target}"))
        })
    }
}

/// One line of mountinfo: `ID PARENT MAJOR:MINOR ROOT POINT OPTIONS … - TYPE SOURCE SUPER_OPTIONS`.
fn parse_line(line: &str) -> Option<MountEntry> {
    let fields: Vec<_> = line.split(' ').collect();
    let [_, _, number, root, point, options, .., super_options] = fields[..] else { return None };
    let (major, minor) = number.split_once(':')?;
    let point = point.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\");
    Some(MountEntry {
        device: makedev(major.parse().ok()?, minor.parse().ok()?),
        path: HostPath::new(&point),
        whole: root == "/",
        read_only: [options, super_options]
            .iter()
            .any(|list| list.split(',').any(|option| option == "ro" || option == "emergency_ro")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_escapes_and_a_filesystem_that_turned_read_only() {
        let entry = parse_line("9 1 7:3 / /mnt/my\\040disk rw,noatime shared:5 - ext4 /dev/loop3 ro,errors=remount-ro")
            .unwrap();
        assert_eq!(
            entry,
            MountEntry { device: makedev(7, 3), path: HostPath::new("/mnt/my disk"), whole: true, read_only: true }
        );
    }
}
