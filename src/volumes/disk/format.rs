//! Making a filesystem that every node can check and mount.
//!
//! A volume outlives its node, and the next one may run an older image. So the host's defaults do
//! not pick the features.

use anyhow::{Context, Result};

use super::{failures, intent};
use crate::{
    host::{Host, HostWriter, LockedDevice},
    model::{Filesystem, LocalVolume},
};

/// The defaults of e2fsprogs 1.44 to 1.46. They are listed in full, since an older mkfs refuses `^`
/// before a newer name.
const EXT4_FEATURES: &str = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,\
                             64bit,flex_bg,sparse_super,large_file,huge_file,dir_nlink,\
                             extra_isize,metadata_csum";

/// XFS features that Linux 5.10 cannot mount, each with the first xfsprogs that has it. An older
/// mkfs refuses the option.
const NEWER_XFS_FEATURES: [((u32, u32), [&str; 2]); 4] = [
    ((5, 19), ["-i", "nrext64=0"]),
    ((6, 10), ["-i", "exchange=0"]),
    ((6, 10), ["-n", "parent=0"]),
    ((6, 13), ["-m", "metadir=0"]),
];

/// Writes the note of intent, makes the filesystem, and erases the note.
pub fn format(
    writer: &HostWriter,
    locked: &LockedDevice,
    volume: &LocalVolume,
    uuid: &str,
) -> Result<()> {
    let size = locked.device.size;
    let end = intent::offset(size);
    locked.write(end, &intent::encode(&volume.id, size, uuid))?;
    match volume.filesystem {
        Filesystem::Ext4 => make_ext4(locked, uuid, end)?,
        Filesystem::Xfs => make_xfs(writer.host(), locked, uuid, end)?,
    }
    finish_format(locked)?;
    failures::forget(writer, &volume.id)
}

/// Erases the note of intent.
pub fn finish_format(locked: &LockedDevice) -> Result<()> {
    // Sync first. Without the note, a half-written filesystem would be refused, not made again.
    locked.sync()?;
    locked.write(intent::offset(locked.device.size), &[0; intent::SIZE])
}

fn make_ext4(locked: &LockedDevice, uuid: &str, size: u64) -> Result<()> {
    let options = ["-q", "-F", "-m0", "-b4096", "-O", EXT4_FEATURES, "-U", uuid];
    locked
        .run("mkfs.ext4", &options, &[&format!("{}k", size >> 10)])?
        .expect(&[0])?;
    Ok(())
}

fn make_xfs(host: &Host, locked: &LockedDevice, uuid: &str, size: u64) -> Result<()> {
    let version = host.query("mkfs.xfs", &["-V"])?.expect(&[0])?.stdout;
    let uuid = format!("uuid={uuid}");
    let size = format!("size={size}");
    // Without -K it would discard the whole device, the note included.
    let mut options = vec!["-q", "-f", "-K", "-m", &uuid, "-d", &size];
    options.extend(xfs_features_to_turn_off(&version)?);
    locked.run("mkfs.xfs", &options, &[])?.expect(&[0])?;
    Ok(())
}

/// `banner` is such as `mkfs.xfs version 6.1.0`.
fn xfs_features_to_turn_off(banner: &str) -> Result<Vec<&'static str>> {
    let number = banner.split_whitespace().nth(2).unwrap_or_default();
    let mut parts = number.split('.').map_while(|part| part.parse().ok());
    let version = parts.next().zip(parts.next());
    let version =
        version.with_context(|| format!("`mkfs.xfs -V` shows no version: {}", banner.trim()))?;
    let mut options = Vec::new();
    for (since, option) in NEWER_XFS_FEATURES {
        if version >= since {
            options.extend(option);
        }
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mkfs_xfs_is_given_only_the_options_that_it_knows() {
        let options = |version| {
            xfs_features_to_turn_off(&format!("mkfs.xfs version {version}\n"))
                .unwrap()
                .join(" ")
        };
        assert_eq!(options("5.13.0"), "");
        assert_eq!(options("6.9.0"), "-i nrext64=0");
        assert_eq!(
            options("6.18.0-rc1"),
            "-i nrext64=0 -i exchange=0 -n parent=0 -m metadir=0"
        );
        assert!(xfs_features_to_turn_off("").is_err());
    }
}
