//! The host's programs and its kernel.

use std::{collections::BTreeSet, os::unix::fs::PermissionsExt};

use anyhow::Result;

use super::{fault, fine, skipped, unknown};
use crate::{
    config::{Cloud, Settings},
    host::{Host, SYSTEM_PATH},
    model::{Filesystem, HostPath, Source},
    reconcile::Finding,
};

/// The filesystems that this node would format with. A node with no device to format has none.
fn filesystems(settings: Option<&Settings>) -> BTreeSet<Filesystem> {
    let Some(settings) = settings else {
        return [Filesystem::default()].into();
    };
    if !settings.master {
        return BTreeSet::new();
    }
    match &settings.cloud {
        Cloud::Hosted(own) => [own.filesystem].into(),
        Cloud::Metal { volumes, .. } => volumes
            .iter()
            .filter(|volume| matches!(volume.source, Source::Device(_)))
            .map(|volume| volume.filesystem)
            .collect(),
    }
}

fn is_installed(host: &Host, program: &str) -> bool {
    SYSTEM_PATH.split(':').any(|directory| {
        match host.metadata(&HostPath::new(directory).join(program)) {
            Ok(Some(file)) => file.is_file() && file.permissions().mode() & 0o111 != 0,
            _ => false,
        }
    })
}

/// Checks that the host has the tools that this node needs, and kubelet.
pub fn check(host: &Host, settings: Option<&Settings>) -> Vec<Finding> {
    let filesystems = filesystems(settings);
    let mut findings = Vec::new();
    if !filesystems.is_empty() {
        findings.push(check_package(host, "util-linux", &["blkid", "wipefs"]));
    }
    for filesystem in filesystems {
        findings.push(match filesystem {
            Filesystem::Ext4 => {
                check_package(host, "e2fsprogs", &["mkfs.ext4", "e2fsck", "resize2fs"])
            }
            Filesystem::Xfs => check_package(host, "xfsprogs", &["mkfs.xfs", "xfs_growfs"]),
        });
    }
    if settings.is_some_and(|settings| settings.master && settings.control_plane.is_some()) {
        findings.push(check_package(host, "kubeadm", &["kubeadm"]));
    }
    if !is_installed(host, "kubelet") {
        let detail = format!("kubelet is not in {SYSTEM_PATH}; etcd runs only under one");
        findings.push(skipped("tools", detail));
    }
    findings
}

fn check_package(host: &Host, package: &str, programs: &[&str]) -> Finding {
    let mut missing = programs.to_vec();
    missing.retain(|program| !is_installed(host, program));
    if missing.is_empty() {
        return fine("tools", programs.join(", "));
    }
    let detail = format!("the host lacks {} in {SYSTEM_PATH}", missing.join(", "));
    fault("tools", detail, format!("install {package}"))
}

/// Checks that the kernel has a driver for each filesystem. Opening the rootfs has already shown
/// that it has `openat2`.
pub fn kernel(host: &Host, settings: &Settings) -> Result<Vec<Finding>> {
    let release = host.read_text(&HostPath::new("/proc/sys/kernel/osrelease"))?;
    let release = release.as_deref().unwrap_or_default().trim();
    let built_in = host.read_text(&HostPath::new("/proc/filesystems"))?;
    let built_in = built_in.unwrap_or_default();
    let index = HostPath::new(&format!("/lib/modules/{release}/modules.dep"));
    let modules = host.read_up_to(&index, 16 << 20)?.unwrap_or_default();
    let modules = String::from_utf8_lossy(&modules);
    if built_in.is_empty() {
        return Ok(vec![unknown("kernel", "the rootfs has no /proc")]);
    }
    let mut missing = Vec::new();
    for filesystem in filesystems(Some(settings)) {
        let name = filesystem.to_string();
        let is_built_in = built_in.split_whitespace().any(|known| known == name);
        if !is_built_in && !modules.contains(&format!("/{name}.ko")) {
            missing.push(name);
        }
    }
    if missing.is_empty() {
        return Ok(vec![fine("kernel", format!("Linux {release}"))]);
    }
    let detail = format!("it has no driver for {}", missing.join(" or "));
    let remedy = format!("install the kernel's modules for {release}, or set another --filesystem");
    Ok(vec![fault("kernel", detail, remedy)])
}
