//! The host's programs and its kernel.

use std::{collections::BTreeSet, os::unix::fs::PermissionsExt};

use anyhow::Result;

use super::{fault, fine, subject};
use crate::{
    config::{Cloud, Settings},
    host::{Host, SYSTEM_PATH},
    model::{Filesystem, HostPath, Source, join},
    reconcile::{Assessment, Finding},
};

/// Those that this node would format with. A node with no device to format needs none of the tools.
fn filesystems(settings: Option<&Settings>) -> BTreeSet<Filesystem> {
    match settings.map(|settings| (settings.master, &settings.cloud)) {
        None => [Filesystem::default()].into(),
        Some((false, _)) => BTreeSet::new(),
        Some((true, Cloud::Aws { filesystem, .. })) => [*filesystem].into(),
        Some((true, Cloud::Metal { volumes, .. })) => volumes
            .iter()
            .filter(|volume| matches!(volume.source, Source::Device(_)))
            .map(|volume| volume.filesystem)
            .collect(),
    }
}

fn is_installed(host: &Host, program: &str) -> bool {
    let is_program = |directory| {
        host.metadata(&HostPath::new(directory).join(program))
            .ok()
            .flatten()
            .is_some_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    SYSTEM_PATH.split(':').any(is_program)
}

pub fn check(host: &Host, settings: Option<&Settings>) -> Result<Vec<Finding>> {
    let mut needed = Vec::new();
    for filesystem in filesystems(settings) {
        if needed.is_empty() {
            needed.push(("util-linux", &["blkid", "wipefs"][..]));
        }
        needed.push(match filesystem {
            Filesystem::Ext4 => ("e2fsprogs", &["mkfs.ext4", "e2fsck", "resize2fs"]),
            Filesystem::Xfs => ("xfsprogs", &["mkfs.xfs", "xfs_growfs"]),
        });
    }
    let check = |(package, programs): (&str, &[&str])| {
        let missing: Vec<_> = programs
            .iter()
            .filter(|program| !is_installed(host, program))
            .collect();
        if missing.is_empty() {
            fine("tools", join(programs, ", "))
        } else {
            fault(
                "tools",
                format!("the host lacks {}", join(missing, ", ")),
                format!("install {package}"),
            )
        }
    };
    let mut findings: Vec<_> = needed.into_iter().map(check).collect();
    if !is_installed(host, "kubelet") {
        findings.push(Finding::new(
            &subject("tools"),
            Assessment::Skipped(None),
            format!("kubelet is not in {SYSTEM_PATH}; etcd runs only under one"),
        ));
    }
    Ok(findings)
}

/// Opening the rootfs has already shown that the kernel has `openat2`.
pub fn kernel(host: &Host, settings: &Settings) -> Result<Vec<Finding>> {
    let read = |path: &str| anyhow::Ok(host.read_text(&HostPath::new(path))?.unwrap_or_default());
    let (release, built_in) = (
        read("/proc/sys/kernel/osrelease")?,
        read("/proc/filesystems")?,
    );
    let modules = host.read_up_to(
        &HostPath::new("/lib/modules")
            .join(release.trim())
            .join("modules.dep"),
        16 << 20,
    )?;
    let modules = String::from_utf8_lossy(&modules.unwrap_or_default()).into_owned();
    let lacks = |name: &String| {
        !built_in.split_whitespace().any(|known| known == name)
            && !modules.contains(&format!("/{name}.ko"))
    };
    let missing: Vec<_> = filesystems(Some(settings))
        .iter()
        .map(ToString::to_string)
        .filter(lacks)
        .collect();
    Ok(vec![match &missing[..] {
        _ if built_in.is_empty() => Finding::new(
            &subject("kernel"),
            Assessment::Unknown,
            "the rootfs has no /proc",
        ),
        [] => fine("kernel", format!("Linux {}", release.trim())),
        _ => fault(
            "kernel",
            format!("it has no driver for {}", join(missing, " or ")),
            format!(
                "install the kernel's modules for {}, or set another --filesystem",
                release.trim()
            ),
        ),
    }])
}
