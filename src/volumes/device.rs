//! Finding the block device behind an EBS volume.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{
    host::Host,
    model::{HostPath, VolumeId, join},
};

/// EBS shows a volume's ID, without its hyphen, as the NVMe serial.
pub fn serial(id: &VolumeId) -> String {
    id.as_str().replace('-', "")
}

/// NVMe disks by serial. sysfs is asked, since the links in /dev/disk can be stale.
pub fn nvme_disks(host: &Host) -> Result<BTreeMap<String, HostPath>> {
    let sysfs = HostPath::new("/sys/block");
    let mut disks = BTreeMap::new();
    // Names such as nvme0c0n1 are hidden multipath legs.
    for name in host
        .list(&sysfs)?
        .unwrap_or_default()
        .iter()
        .filter(|name| name.starts_with("nvme") && !name.contains('c'))
    {
        // A disk that is just being detached must not hide the others.
        if let Ok(Some(serial)) = host.read_text(&sysfs.join(name).join("device/serial")) {
            disks.insert(
                serial.trim().replace('-', ""),
                HostPath::new("/dev").join(name),
            );
        }
    }
    Ok(disks)
}

/// The letters that identify a device name: `/dev/sdf` and `/dev/xvdf` are one slot.
pub fn slot(device_name: &str) -> &str {
    let name = device_name.trim_start_matches("/dev/");
    name.strip_prefix("xvd")
        .or(name.strip_prefix("sd"))
        .unwrap_or(name)
}

fn xen_paths(device_name: Option<&str>) -> Vec<HostPath> {
    let letters = device_name
        .map(slot)
        .filter(|letters| !letters.is_empty() && letters.chars().all(|c| c.is_ascii_lowercase()));
    letters
        .iter()
        .flat_map(|letters| {
            ["xvd", "sd"].map(|stem| HostPath::new(&format!("/dev/{stem}{letters}")))
        })
        .collect()
}

pub fn find_ebs_device(
    host: &Host,
    id: &VolumeId,
    device_name: Option<&str>,
) -> Result<Option<HostPath>> {
    if let Some(path) = nvme_disks(host)?.remove(&serial(id)) {
        return Ok(host.exists(&path)?.then_some(path));
    }
    for path in xen_paths(device_name) {
        // An alias of an NVMe disk whose serial did not match is some other volume.
        if host.exists(&path)? && !host.resolve(&path)?.as_str().starts_with("/dev/nvme") {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// What `find_ebs_device` looks for, in words.
pub fn describe_search(id: &VolumeId, device_name: Option<&str>) -> String {
    let names = xen_paths(device_name)
        .into_iter()
        .map(|path| path.to_string());
    join(
        std::iter::once(format!("an NVMe disk with serial {}", serial(id))).chain(names),
        " or ",
    )
}
