//! EC2's device names, and how an EBS volume shows on its instance.

use crate::model::{DeviceHint, HostPath, VolumeId};

/// kops' names first. The rest are valid on every HVM instance, and rarely used by others.
const SLOTS: [&str; 12] = [
    "u", "v", "w", "x", "y", "z", "cu", "cv", "cw", "cx", "cy", "cz",
];

/// The letters that identify a device name: `/dev/sdf` and `/dev/xvdf` are one slot.
fn slot(device_name: &str) -> &str {
    let name = device_name.trim_start_matches("/dev/");
    name.strip_prefix("xvd")
        .or(name.strip_prefix("sd"))
        .unwrap_or(name)
}

/// Whether an instance boots from the volume that is attached under this name.
pub fn is_root(device_name: &str) -> bool {
    matches!(slot(device_name), "a" | "a1")
}

/// The names to attach under, on an instance that uses those in `taken`.
pub fn free_names(taken: &[&str]) -> Vec<String> {
    let mut names = Vec::new();
    for letters in SLOTS {
        if !taken.iter().any(|name| slot(name) == letters) {
            names.push(format!("/dev/xvd{letters}"));
        }
    }
    names
}

/// A Nitro instance shows a volume's ID, without its hyphen, as the NVMe serial.
pub fn nvme_hint(id: &VolumeId) -> DeviceHint {
    DeviceHint::NvmeSerial(id.as_str().replace('-', ""))
}

/// A Xen instance shows a volume under the name that was asked for, in either spelling.
pub fn xen_hints(device_name: &str) -> Vec<DeviceHint> {
    let letters = slot(device_name);
    if letters.is_empty() || !letters.chars().all(|c| c.is_ascii_lowercase()) {
        return Vec::new();
    }
    let hint = |stem| DeviceHint::RequestedName(HostPath::new(&format!("/dev/{stem}{letters}")));
    vec![hint("xvd"), hint("sd")]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_of_a_name_are_one_slot() {
        let free = free_names(&["/dev/sdu", "xvdw", "/dev/sda1"]);
        assert_eq!(free[..2], ["/dev/xvdv", "/dev/xvdx"]);
        assert_eq!(xen_hints("/dev/sdu"), xen_hints("/dev/xvdu"));
        assert!(is_root("/dev/sda1") && is_root("/dev/xvda") && !is_root("/dev/xvdaa"));
    }

    #[test]
    fn only_a_plain_name_leads_to_a_path() {
        for name in ["", "/dev/sda1", "/dev/sd../mem"] {
            assert_eq!(xen_hints(name), [], "{name}");
        }
    }
}
