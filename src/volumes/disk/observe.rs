//! Looking at one volume.

use anyhow::{Context, Result};

use super::{
    failures,
    pods::links_into,
    probe::{Probe, probe},
    superblock,
};
use crate::{
    host::{BlockDevice, FilesystemHealth, Host, MountEntry},
    model::{
        DIRECTORY_MARKER, FALLBACK_MOUNT_PARENT, Filesystem, HostPath, LocalVolume, MOUNT_PARENT,
        Source,
    },
    volumes::device::{describe_search, find_by_hints},
};

/// What one look at a volume found.
pub enum DiskObservation {
    Missing {
        /// What was looked for.
        what: String,
        /// How often its filesystem has died lately.
        failures: u32,
    },
    Directory(FoundDirectory),
    Mounted(MountedDevice),
    /// Mounted, but the mount's path leads to something else.
    Hidden {
        device: HostPath,
        path: HostPath,
        covered_at: Option<HostPath>,
    },
    /// Mounted, and its disk fails reads.
    Failing {
        entry: MountEntry,
        error: String,
        is_dead: bool,
    },
    Dead(DeadMount),
    /// In use, but not by a mount that we can use.
    Claimed {
        device: HostPath,
        number: u64,
        /// Where we unmounted its dead filesystem, if no pod of ours is linked from there any more.
        died_at: Option<HostPath>,
    },
    Unmounted(UnmountedDevice),
}

impl DiskObservation {
    /// Where a dead filesystem is mounted, or was, that our containers may still use.
    pub fn dead_path(&self) -> Option<&HostPath> {
        match self {
            Self::Dead(dead) => Some(&dead.entry.path),
            Self::Claimed { died_at, .. } => died_at.as_ref(),
            _ => None,
        }
    }
}

/// A volume that is a directory, and exists.
pub struct FoundDirectory {
    pub path: HostPath,
    /// The `st_dev` of its files.
    pub device: u64,
    /// It is a mount point, or holds the [`DIRECTORY_MARKER`].
    pub is_confirmed: bool,
    pub has_errors: bool,
}

/// A device whose filesystem is mounted and alive.
pub struct MountedDevice {
    pub device: HostPath,
    pub device_size: u64,
    pub entry: MountEntry,
    pub has_errors: bool,
    /// Its kind and size. `None` if it is neither ext4 nor XFS.
    pub filesystem: Option<(Filesystem, u64)>,
    pub can_grow_mounted_ext4: bool,
}

/// A filesystem that takes no more writes.
#[derive(Clone, Debug)]
pub struct DeadMount {
    pub entry: MountEntry,
    pub why: String,
    /// It is at the volume's own mount point, where only kubeboot mounts.
    pub is_ours: bool,
    /// The static pods that still run from it.
    pub links: Vec<HostPath>,
}

/// A device that nothing uses.
pub struct UnmountedDevice {
    pub device: HostPath,
    pub probe: Probe,
    /// Where it is to be mounted.
    pub target: HostPath,
    /// Something else is mounted there.
    pub target_taken: bool,
    pub can_grow_mounted_ext4: bool,
    /// How often its filesystem has died lately.
    pub failures: u32,
}

/// `None` if the volume's device is not there, or if it is a directory.
pub fn find_device(host: &Host, volume: &LocalVolume) -> Result<Option<HostPath>> {
    match &volume.source {
        Source::Device(path) => {
            let exists = host.block_device_number(path)?.is_some();
            Ok(exists.then(|| path.clone()))
        }
        Source::Cloud(disk) => find_by_hints(host, &disk.device_hints),
        Source::Directory(_) => Ok(None),
    }
}

pub fn observe(host: &Host, volume: &LocalVolume) -> Result<DiskObservation> {
    let wanted = match &volume.source {
        Source::Directory(path) => return directory(host, path),
        Source::Device(path) => format!("the device {path}"),
        Source::Cloud(disk) => describe_search(&disk.device_hints),
    };
    let device = open_device(host, volume)?;
    let mounts = host.mounts()?;
    let target = mount_point(host, volume)?;
    let at_target = mounts.iter().rfind(|entry| entry.path == target);

    // A disk that was unplugged leaves our mount behind, and comes back under another number.
    if let Some(entry) = at_target
        && device
            .as_ref()
            .is_none_or(|device| device.number != entry.device)
        && entry.whole
        && let FilesystemHealth::Dead(why) = health(host, &mounts, entry)?
    {
        return dead(host, entry, why, true);
    }
    let Some(device) = device else {
        return Ok(DiskObservation::Missing {
            what: wanted,
            failures: failures::count(host, &volume.id)?,
        });
    };
    // By number, since one device has many names.
    let of_device = mounts.iter().filter(|entry| {
        entry.device == device.number && entry.whole && !is_a_pods_volume(volume, entry)
    });
    if let Some(entry) = of_device.min_by_key(|entry| MountRank::of(entry, &target)) {
        return mounted(host, &device, &mounts, entry, &target);
    }
    if device.is_claimed()? {
        let has_died = failures::count(host, &volume.id)? > 0;
        let is_abandoned = has_died && links_into(host, &target)?.is_empty();
        return Ok(DiskObservation::Claimed {
            device: device.path,
            number: device.number,
            died_at: is_abandoned.then_some(target),
        });
    }
    Ok(DiskObservation::Unmounted(UnmountedDevice {
        probe: probe(&device, &volume.id)?,
        device: device.path,
        target,
        target_taken: at_target.is_some(),
        can_grow_mounted_ext4: host.can_grow_mounted_ext4()?,
        failures: failures::count(host, &volume.id)?,
    }))
}

/// A CSI driver's disk may have taken the slot that a cloud's volume had.
fn is_a_pods_volume(volume: &LocalVolume, entry: &MountEntry) -> bool {
    let path = entry.path.as_str();
    volume.cloud_disk().is_some()
        && (path.contains("/kubelet/plugins/") || path.contains("/kubelet/pods/"))
}

fn open_device(host: &Host, volume: &LocalVolume) -> Result<Option<BlockDevice>> {
    let Some(path) = find_device(host, volume)? else {
        return Ok(None);
    };
    let device = host.open_device(&path)?;
    // A disk that has been removed may keep its name for a while, with no bytes behind it.
    Ok((device.size > 0).then_some(device))
}

/// Which of a device's mounts stands for it. The least comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum MountRank {
    /// The root disk must be recognised as such, wherever else it is mounted.
    Root,
    OwnMountPoint,
    Elsewhere {
        path_length: usize,
    },
}

impl MountRank {
    fn of(entry: &MountEntry, target: &HostPath) -> Self {
        if entry.path.as_str() == "/" {
            Self::Root
        } else if entry.path == *target {
            Self::OwnMountPoint
        } else {
            let path_length = entry.path.as_str().len();
            Self::Elsewhere { path_length }
        }
    }
}

fn mounted(
    host: &Host,
    device: &BlockDevice,
    mounts: &[MountEntry],
    entry: &MountEntry,
    target: &HostPath,
) -> Result<DiskObservation> {
    let health = health(host, mounts, entry)?;
    // A dead XFS cannot even say which device it is on.
    let is_dead = matches!(health, FilesystemHealth::Dead(_));
    if !is_dead && host.device_of(&entry.path)? != Some(device.number) {
        let covered_at = covering(mounts, entry).map(|cover| cover.path.clone());
        return Ok(DiskObservation::Hidden {
            device: device.path.clone(),
            path: entry.path.clone(),
            covered_at,
        });
    }
    if let Err(error) = device.check_readable() {
        return Ok(DiskObservation::Failing {
            entry: entry.clone(),
            error: format!("{error:#}"),
            is_dead,
        });
    }
    if let FilesystemHealth::Dead(why) = health {
        return dead(host, entry, why, entry.path == *target);
    }
    Ok(DiskObservation::Mounted(MountedDevice {
        device: device.path.clone(),
        device_size: device.size,
        entry: entry.clone(),
        has_errors: health == FilesystemHealth::HasErrors,
        filesystem: mounted_filesystem(host, device, &entry.path)?,
        can_grow_mounted_ext4: host.can_grow_mounted_ext4()?,
    }))
}

/// Examines only an ext4 or XFS that its path leads to, and never the root. Any other mount counts
/// as sound.
fn health(host: &Host, mounts: &[MountEntry], entry: &MountEntry) -> Result<FilesystemHealth> {
    let is_root = entry.path.as_str() == "/";
    if is_root
        || entry.filesystem.is_none()
        || covering(mounts, entry).is_some()
        || !host.exists(&entry.path)?
    {
        return Ok(FilesystemHealth::Sound);
    }
    host.filesystem_health(entry)
}

/// A later mount of something else, at the path of `entry` or above it.
fn covering<'a>(mounts: &'a [MountEntry], entry: &MountEntry) -> Option<&'a MountEntry> {
    let mut later = mounts.iter().rev().take_while(|other| *other != entry);
    later.find(|other| {
        other.device != entry.device
            && other.path.as_str() != "/"
            && is_within(&entry.path, &other.path)
    })
}

fn is_within(path: &HostPath, directory: &HostPath) -> bool {
    path == directory || path.as_str().starts_with(&format!("{directory}/"))
}

fn dead(host: &Host, entry: &MountEntry, why: String, is_ours: bool) -> Result<DiskObservation> {
    Ok(DiskObservation::Dead(DeadMount {
        entry: entry.clone(),
        why,
        is_ours,
        links: links_into(host, &entry.path)?,
    }))
}

fn mount_point(host: &Host, volume: &LocalVolume) -> Result<HostPath> {
    let mut parent = HostPath::new(MOUNT_PARENT);
    let fallback = HostPath::new(FALLBACK_MOUNT_PARENT);
    if host.is_read_only(&parent)? == Some(true) && host.is_read_only(&fallback)? == Some(false) {
        parent = fallback;
    }
    // The mount table shows real paths, and /mnt is a symlink on some systems.
    if host.exists(&parent)? {
        parent = host.resolve(&parent)?;
    }
    Ok(parent.join(volume.mount_name()))
}

fn directory(host: &Host, path: &HostPath) -> Result<DiskObservation> {
    let missing = || DiskObservation::Missing {
        what: format!("the directory {path}"),
        failures: 0,
    };
    if !host.exists(path)? {
        return Ok(missing());
    }
    let path = host.resolve(path)?;
    let mounts = host.mounts()?;
    let own_mount = mounts
        .iter()
        .rfind(|entry| entry.path == path && path.as_str() != "/");
    let mut has_errors = false;
    if let Some(entry) = own_mount {
        match health(host, &mounts, entry)? {
            FilesystemHealth::Dead(why) => return dead(host, entry, why, false),
            health => has_errors = health == FilesystemHealth::HasErrors,
        }
    }
    let Some(device) = host.device_of(&path)? else {
        return Ok(missing());
    };
    let is_confirmed = own_mount.is_some() || host.exists(&path.join(DIRECTORY_MARKER))?;
    Ok(DiskObservation::Directory(FoundDirectory {
        path,
        device,
        is_confirmed,
        has_errors,
    }))
}

fn mounted_filesystem(
    host: &Host,
    device: &BlockDevice,
    path: &HostPath,
) -> Result<Option<(Filesystem, u64)>> {
    let head = device
        .read(0, superblock::READ_SIZE)
        .context("the mounted volume is failing")?;
    if let Some(found) = superblock::xfs(&head) {
        // A mounted XFS does not keep its superblock on the device current.
        let size = host.space(path)?.total.saturating_add(found.log_size);
        return Ok(Some((Filesystem::Xfs, size)));
    }
    Ok(superblock::primary(&head).map(|found| (Filesystem::Ext4, found.size)))
}
