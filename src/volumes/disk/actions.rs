//! What the disk loop does.

use super::{observe::DeadMount, verdict::DiskVerdict};
use crate::{
    cri::PodContainer,
    model::{DnsName, Filesystem, HostPath, LocalVolume, Origin, join},
    reconcile::{Action, Change, Timeout},
    volumes::remedies::{format_command, quoted},
};

/// A change to one volume's device or mount.
#[derive(Clone, Debug)]
pub enum DiskAction {
    /// `verdict` is the precondition: the executor must reach it again under the device's lock.
    Format {
        volume: LocalVolume,
        device: HostPath,
        verdict: DiskVerdict,
    },
    Mount(MountAction),
    /// Grows a mounted filesystem. The sizes are in bytes.
    Grow {
        device: HostPath,
        path: HostPath,
        filesystem: Filesystem,
        from: u64,
        to: u64,
    },
    /// The executor must find the same mount dead again.
    StopPods {
        volume: LocalVolume,
        dead: DeadMount,
    },
    /// Ends the containers of the pods that are unlinked from a dead filesystem.
    StopContainers {
        path: HostPath,
        containers: Vec<PodContainer>,
    },
    /// The executor must find the same mount dead again.
    Unmount {
        volume: LocalVolume,
        dead: DeadMount,
    },
}

/// Checks a filesystem, and mounts it at `target`.
#[derive(Clone, Debug)]
pub struct MountAction {
    pub cluster: DnsName,
    pub volume: LocalVolume,
    pub device: HostPath,
    pub target: HostPath,
    pub filesystem: Filesystem,
    /// Grow it while it is unmounted.
    pub grow_first: bool,
    /// It died while it was mounted, so a clean superblock proves nothing.
    pub has_failed: bool,
    /// Why the attempt before this one failed. It picks the remedy.
    pub last_error: Option<MountError>,
}

/// The causes of a failed mount that each have a remedy of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MountError {
    #[error("the filesystem is damaged")]
    Damaged,
    #[error("the filesystem needs a check, and has features that this host's e2fsck does not know")]
    CheckerTooOld,
    #[error("the kernel refuses the filesystem, most likely for features that it does not know")]
    KernelTooOld,
}

const SEE_DMESG_AND_DOCTOR: &str =
    "see `dmesg` for disk errors, and `kubeboot doctor` for missing tools";

impl Action for DiskAction {
    fn describe(&self) -> Change {
        match self {
            Self::Format {
                volume,
                device,
                verdict,
            } => {
                let summary = format!("format {device} as {}", volume.filesystem);
                Change::new("format", summary, format_reason(volume, verdict))
            }
            Self::Mount(MountAction {
                device,
                target,
                filesystem,
                grow_first,
                ..
            }) => {
                let steps = if *grow_first {
                    "check, grow and mount"
                } else {
                    "check and mount"
                };
                let reason = format!("its {filesystem} filesystem is not mounted");
                Change::new("mount", format!("{steps} {device} at {target}"), reason)
                    .then("read its etcd specs, and start a member for each")
            }
            Self::Grow { path, from, to, .. } => Change::new(
                "grow",
                format!("grow the filesystem at {path}"),
                format!(
                    "it fills {} MiB of a volume of {} MiB",
                    from >> 20,
                    to >> 20
                ),
            ),
            Self::StopPods { dead, .. } => Change::new(
                "stop-pods",
                format!("stop etcd by removing {}", join(&dead.links, " and ")),
                format!(
                    "the filesystem at {} is dead: {}",
                    dead.entry.path, dead.why
                ),
            ),
            Self::StopContainers { path, .. } => Change::new(
                "stop-containers",
                format!("stop etcd's containers on the dead filesystem of {path}"),
                "their pods are unlinked, and kubelet may leave them running",
            ),
            Self::Unmount { dead, .. } => {
                let reason = format!("its filesystem is dead: {}", dead.why);
                Change::new("unmount", format!("unmount {}", dead.entry.path), reason).then(
                    "once etcd has stopped and the disk is there, check it and mount it again",
                )
            }
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::Format { .. } | Self::Grow { .. } => SEE_DMESG_AND_DOCTOR.to_owned(),
            Self::Mount(mount) => mount.remedy(),
            Self::StopPods { .. } => "check that /etc/kubernetes/manifests is writable".to_owned(),
            Self::StopContainers { .. } => "see the container runtime's log".to_owned(),
            Self::Unmount { dead, .. } => {
                // fuser and lsof find a filesystem by stat, which a dead XFS refuses.
                let path = &dead.entry.path;
                let root = quoted(path.as_str());
                let below = quoted(&format!("{path}/*"));
                format!(
                    "unmount anything below it, and end the processes that this lists: \
                     find /proc/[0-9]*/cwd /proc/[0-9]*/fd -lname {root} -o -lname {below}"
                )
            }
        }
    }

    fn timeout(&self) -> Timeout {
        match self {
            Self::Format { .. }
            | Self::Mount(MountAction {
                grow_first: true, ..
            }) => Timeout::ToTheEnd,
            // A second attempt beside one that hangs would only tie up another thread.
            Self::Mount(_)
            | Self::Grow { .. }
            | Self::StopPods { .. }
            | Self::StopContainers { .. }
            | Self::Unmount { .. } => Timeout::Unlimited,
        }
    }
}

fn format_reason(volume: &LocalVolume, verdict: &DiskVerdict) -> &'static str {
    if matches!(verdict, DiskVerdict::Interrupted { .. }) {
        "an earlier format by kubeboot was interrupted"
    } else if volume.history().origin == Origin::Empty {
        "it is new: no signature, snapshot, tag or trace shows an earlier use"
    } else {
        "it is new: it has no signature, and reads as zeros wherever an earlier use would show"
    }
}

impl MountAction {
    fn remedy(&self) -> String {
        let device = quoted(self.device.as_str());
        match self.last_error {
            None => SEE_DMESG_AND_DOCTOR.to_owned(),
            Some(MountError::CheckerTooOld) => "install a newer e2fsprogs on this node".to_owned(),
            Some(MountError::KernelTooOld) => "`dmesg` names the cause; \
                 for unknown features, boot a kernel as new as the one that made it"
                .to_owned(),
            Some(MountError::Damaged) => {
                let tool = match self.filesystem {
                    Filesystem::Ext4 => "e2fsck -f",
                    Filesystem::Xfs => "xfs_repair",
                };
                let erase = format_command(&self.volume.id, &self.cluster);
                // The lock keeps the agent's own attempts off the device meanwhile.
                format!(
                    "if the other masters have a quorum, erase it: {erase}; \
                     or take a snapshot or copy, then repair it: flock {device} {tool} {device}"
                )
            }
        }
    }
}
