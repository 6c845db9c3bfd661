//! Finding the block device that a cloud's hints describe.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::{
    host::Host,
    model::{DeviceHint, HostPath, join},
};

/// The device of the first hint that applies.
pub fn find_by_hints(host: &Host, hints: &[DeviceHint]) -> Result<Option<HostPath>> {
    for hint in hints {
        match hint {
            // The serial settles which disk it is, even if its device file is not there yet.
            DeviceHint::NvmeSerial(serial) => {
                if let Some(path) = nvme_disks(host)?.remove(serial) {
                    return Ok(host.exists(&path)?.then_some(path));
                }
            }
            // An alias of an NVMe disk whose serial did not match is some other volume.
            DeviceHint::RequestedName(path) => {
                if host.exists(path)? && !host.resolve(path)?.as_str().starts_with("/dev/nvme") {
                    return Ok(Some(path.clone()));
                }
            }
            // The disk's own name is given, so that a link which moves is noticed.
            DeviceHint::IdLink(link) | DeviceHint::SlotLink(link) => {
                if host.exists(link)? {
                    return host.resolve(link).map(Some);
                }
            }
        }
    }
    Ok(None)
}

/// What [`find_by_hints`] looks for, in words.
pub fn describe_search(hints: &[DeviceHint]) -> String {
    if hints.is_empty() {
        return "a device that the cloud has yet to name".to_owned();
    }
    let places = hints.iter().map(|hint| match hint {
        DeviceHint::NvmeSerial(serial) => format!("an NVMe disk with serial {serial}"),
        DeviceHint::RequestedName(path) | DeviceHint::IdLink(path) | DeviceHint::SlotLink(path) => {
            path.to_string()
        }
    });
    join(places, " or ")
}

/// The hints by which this node's disks identify their volumes, without the cloud's help.
pub fn local_hints(host: &Host) -> Result<BTreeSet<DeviceHint>> {
    let serials = nvme_disks(host)?.into_keys();
    let mut hints = BTreeSet::from_iter(serials.map(DeviceHint::NvmeSerial));
    let directory = HostPath::new(DeviceHint::BY_ID);
    for name in host.list(&directory)?.unwrap_or_default() {
        let link = directory.join(&name);
        if let Ok(true) = host.exists(&link) {
            hints.insert(DeviceHint::IdLink(link));
        }
    }
    Ok(hints)
}

/// NVMe disks by serial. sysfs is asked, since the links in /dev/disk can be stale.
fn nvme_disks(host: &Host) -> Result<BTreeMap<String, HostPath>> {
    let sysfs = HostPath::new("/sys/block");
    let mut disks = BTreeMap::new();
    for name in host.list(&sysfs)?.unwrap_or_default() {
        // Names such as nvme0c0n1 are hidden multipath legs.
        if !name.starts_with("nvme") || name.contains('c') {
            continue;
        }
        // A disk that is just being detached must not hide the others.
        if let Ok(Some(serial)) = host.read_text(&sysfs.join(&name).join("device/serial")) {
            let serial = serial.trim().replace('-', "");
            disks.insert(serial, HostPath::new("/dev").join(&name));
        }
    }
    Ok(disks)
}
