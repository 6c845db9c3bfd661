//! Whether a container was given what it takes to act as the host.

use std::path::Path;

use anyhow::Result;
use procfs_core::process::MountOptFields;

use super::{Host, mounts::parse_table, namespace::CAP_SYS_ADMIN};
use crate::model::HostPath;

/// A mistake in how the agent's container was started.
pub struct ContainerFault {
    pub problem: String,
    /// What to change in the pod or in `docker run`.
    pub fix: &'static str,
    /// The agent cannot work at all.
    pub is_fatal: bool,
}

impl ContainerFault {
    fn fatal(problem: impl Into<String>, fix: &'static str) -> Self {
        Self {
            problem: problem.into(),
            fix,
            is_fatal: true,
        }
    }

    fn minor(problem: impl Into<String>, fix: &'static str) -> Self {
        Self {
            problem: problem.into(),
            fix,
            is_fatal: false,
        }
    }
}

impl Host {
    /// Empty unless the agent is containerized.
    pub fn container_faults(&self) -> Result<Vec<ContainerFault>> {
        let mut faults = Vec::new();
        if !self.containerized {
            return Ok(faults);
        }
        let rootfs = self.prefix.display();
        if !self.has_capability(CAP_SYS_ADMIN)? {
            faults.push(ContainerFault::fatal(
                "the container is not privileged",
                "set securityContext.privileged: true, or pass --privileged",
            ));
        }
        if !self.exists(&HostPath::new("/proc/1"))? {
            faults.push(ContainerFault::fatal(
                format!("{rootfs} does not hold the host's /proc"),
                "mount the host's / there, with all its submounts",
            ));
        } else {
            if self.has_own_namespace("net") {
                faults.push(ContainerFault::fatal(
                    "the container does not share the host's network, where etcd and the peers are",
                    "set hostNetwork: true, or pass --network=host",
                ));
            }
            if self.has_own_namespace("pid") {
                faults.push(ContainerFault::minor(
                    "the container does not share the host's PIDs, so it cannot have systemd \
                     start kubelet",
                    "set hostPID: true, or pass --pid=host",
                ));
            }
        }
        if self.is_rootfs_private()? {
            faults.push(ContainerFault::fatal(
                format!("mounts made on the host would not appear under {rootfs}"),
                "set mountPropagation: HostToContainer (or Bidirectional) on that mount, or \
                 mount it with rslave",
            ));
        }
        Ok(faults)
    }

    /// Whether our namespace of this kind is known to differ from that of the host's init.
    fn has_own_namespace(&self, kind: &str) -> bool {
        let ours = std::fs::read_link(Path::new("/proc/self/ns").join(kind));
        let hosts = std::fs::read_link(self.prefix.join("proc/1/ns").join(kind));
        matches!((ours, hosts), (Ok(ours), Ok(hosts)) if ours != hosts)
    }

    /// Whether the rootfs is a mount that receives none of the host's later mounts.
    fn is_rootfs_private(&self) -> Result<bool> {
        let table = std::fs::read("/proc/self/mountinfo")?;
        let topmost = parse_table(&table)
            .filter(|mount| mount.mount_point == *self.prefix)
            .last();
        let Some(rootfs) = topmost else {
            return Ok(false);
        };
        let receives_mounts = rootfs
            .opt_fields
            .iter()
            .any(|field| matches!(field, MountOptFields::Shared(_) | MountOptFields::Master(_)));
        Ok(!receives_mounts)
    }
}
