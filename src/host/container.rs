//! Whether a container was given what it takes to act as the host.

use std::path::Path;

use anyhow::Result;

use super::{Host, namespace::CAP_SYS_ADMIN};
use crate::model::HostPath;

pub struct ContainerFault {
    pub problem: String,
    pub fix: &'static str,
    /// The agent cannot work at all.
    pub is_fatal: bool,
}

impl Host {
    pub fn container_faults(&self) -> Result<Vec<ContainerFault>> {
        let fatal = |problem: String, fix| ContainerFault {
            problem,
            fix,
            is_fatal: true,
        };
        let mut faults = Vec::new();
        if !self.containerized {
            return Ok(faults);
        }
        let is_privileged = self.has_capability(CAP_SYS_ADMIN)?;
        if !is_privileged {
            faults.push(fatal(
                "the container is not privileged".to_owned(),
                "set securityContext.privileged: true, or pass --privileged",
            ));
        }
        let has_own = |kind: &str| {
            let of = |process: &Path| std::fs::read_link(process.join("ns").join(kind)).ok();
            of(Path::new("/proc/self"))
                .zip(of(&self.prefix.join("proc/1")))
                .is_some_and(|(ours, hosts)| ours != hosts)
        };
        if !self.exists(&HostPath::new("/proc/1"))? {
            faults.push(fatal(
                format!("{} does not hold the host's /proc", self.prefix.display()),
                "mount the host's / there, with all its submounts",
            ));
        } else {
            if has_own("net") {
                let problem =
                    "the container does not share the host's network, where etcd and the peers are"
                        .to_owned();
                faults.push(fatal(
                    problem,
                    "set hostNetwork: true, or pass --network=host",
                ));
            }
            if has_own("pid") {
                let problem =
                    "the container does not share the host's PIDs, so it cannot have systemd start kubelet".to_owned();
                faults.push(ContainerFault {
                    problem,
                    fix: "set hostPID: true, or pass --pid=host",
                    is_fatal: false,
                });
            }
        }
        let table = std::fs::read_to_string("/proc/self/mountinfo")?;
        let rootfs = table
            .lines()
            .rfind(|line| line.split(' ').nth(4) == self.prefix.to_str());
        if rootfs.is_some_and(|line| {
            !line
                .split(' ')
                .any(|field| field.starts_with("shared:") || field.starts_with("master:"))
        }) {
            let fault = format!(
                "mounts made on the host would not appear under {}",
                self.prefix.display()
            );
            faults.push(fatal(
                fault,
                "set mountPropagation: HostToContainer (or Bidirectional) on that mount, or mount it with rslave",
            ));
        }
        Ok(faults)
    }
}
