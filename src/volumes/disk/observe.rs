//! Looking at one volume.

use anyhow::{Context, Result};

use super::{
    probe::{Probe, probe},
    superblock,
};
use crate::{
    host::{BlockDevice, Host, MountEntry},
    model::{Filesystem, HostPath, LocalVolume, Source},
    volumes::locate::{describe_search, find_ebs_device},
};

/// The operator's word that a directory which is no mount point is meant to hold etcd.
pub const MARKER: &str = ".kubeboot-volume";

pub enum Seen {
    /// What was looked for.
    Missing(String),
    Directory {
        path: HostPath,
        device: u64,
        vouched: bool,
    },
    Mounted(MountedDevice),
    /// In use, but not by a mount that we can use.
    Claimed(HostPath),
    Unmounted {
        device: HostPath,
        probe: Probe,
        target: HostPath,
        target_taken: bool,
        can_grow_mounted_ext4: bool,
    },
}

pub struct MountedDevice {
    pub device: HostPath,
    pub device_size: u64,
    pub entry: MountEntry,
    /// Whether the path under the rootfs leads to this mount.
    pub visible: bool,
    pub filesystem: Option<(Filesystem, u64)>,
    pub can_grow_mounted_ext4: bool,
}

pub fn find_device(host: &Host, volume: &LocalVolume) -> Result<Option<HostPath>> {
    match &volume.source {
        Source::Device(path) => Ok(host.block_device_number(path)?.map(|_| path.clone())),
        Source::Ebs { device_name, .. } => find_ebs_device(host, &volume.id, device_name.as_deref()),
        Source::Directory(_) => Ok(None),
    }
}

pub fn observe(host: &Host, volume: &LocalVolume) -> Result<Seen> {
    let Some(path) = find_device(host, volume)? else {
        return Ok(match &volume.source {
            Source::Directory(path) => directory(host, path)?,
            Source::Device(path) => Seen::Missing(format!("the device {path}")),
            Source::Ebs { device_name, .. } => Seen::Missing(describe_search(&volume.id, device_name.as_deref())),
        });
    };
    let device = host.open_device(&path)?;
    let mounts = host.mounts()?;
    let target = mount_point(host, volume)?;
    let can_grow_mounted_ext4 = host.can_grow_mounted_ext4()?;
    // By number, since one device has many names.
    let ours = mounts.iter().filter(|entry| entry.device == device.number && entry.whole);
    if let Some(entry) =
        ours.min_by_key(|entry| (entry.path.as_str() != "/", entry.path != target, entry.path.as_str().len()))
    {
        let visible = host.device_of(&entry.path)? == Some(device.number);
        let filesystem = if visible { mounted_filesystem(host, &device, &entry.path)? } else { None };
        let (device_size, entry) = (device.size, entry.clone());
        return Ok(Seen::Mounted(MountedDevice {
            device: path,
            device_size,
            entry,
            visible,
            filesystem,
            can_grow_mounted_ext4,
        }));
    }
    if device.is_claimed()? {
        return Ok(Seen::Claimed(path));
    }
    let target_taken = mounts.iter().any(|entry| entry.path == target);
    Ok(Seen::Unmounted {
        probe: probe(&device, &volume.id)?,
        device: path,
        target,
        target_taken,
        can_grow_mounted_ext4,
    })
}

fn mount_point(host: &Host, volume: &LocalVolume) -> Result<HostPath> {
    // The mount table shows real paths, and /mnt is a symlink on some systems.
    let (parent, name) = volume.mount_place();
    let parent = if host.exists(&parent)? { host.resolve(&parent)? } else { parent };
    Ok(parent.join(name))
}

fn directory(host: &Host, path: &HostPath) -> Result<Seen> {
    let Some(device) = host.device_of(path)? else { return Ok(Seen::Missing(format!("the directory {path}"))) };
    let path = host.resolve(path)?;
    let is_mount_point = path.as_str() != "/" && host.mounts()?.iter().any(|entry| entry.path == path);
    Ok(Seen::Directory { vouched: is_mount_point || host.exists(&path.join(MARKER))?, path, device })
}

fn mounted_filesystem(host: &Host, device: &BlockDevice, path: &HostPath) -> Result<Option<(Filesystem, u64)>> {
    let head = device.read(0, superblock::READ_SIZE).context("the mounted volume is failing")?;
    if let Some(found) = superblock::xfs(&head) {
        // A mounted XFS does not keep its superblock on the device current.
        return Ok(Some((Filesystem::Xfs, host.space(path)?.total.saturating_add(found.log_size))));
    }
    Ok(superblock::primary(&head).map(|found| (Filesystem::Ext4, found.size)))
}
