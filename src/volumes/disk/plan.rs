//! What to do about one volume.

use std::time::Duration;

use super::{
    intent,
    observe::{MARKER, MountedDevice, Seen},
    verdict::{Refusal, Verdict, judge},
};
use crate::{
    model::{DnsName, Filesystem, HostPath, LocalVolume, Mount, Source, VolumeId, VolumeState},
    reconcile::{Action, Assessment, Change, Condition, Patience, Plan},
    volumes::subject,
};

/// A device normally appears within seconds of its attachment.
const DEVICE_PATIENCE: Duration = Duration::from_secs(30);
/// Both filesystems leave a last group unused if it would be smaller than about this.
const GROWTH_SLACK: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub enum DiskAction {
    /// `verdict` is the precondition: the executor must reach it again under the device's lock.
    Format {
        volume: LocalVolume,
        device: HostPath,
        verdict: Verdict,
    },
    Mount {
        volume: LocalVolume,
        device: HostPath,
        target: HostPath,
        filesystem: Filesystem,
        grow_first: bool,
    },
    Grow {
        device: HostPath,
        path: HostPath,
        filesystem: Filesystem,
        from: u64,
        to: u64,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum DiskCondition {
    #[error("{0}")]
    Ready(String),
    #[error("for {0}")]
    Awaited(String),
    #[error("timed out looking for {0}; still looking")]
    NeverAppeared(String),
    #[error("{0} is not a mount point, so its storage may be missing")]
    Unvouched(HostPath),
    #[error("for {0} to be released: a mkfs, a mount in another namespace, LVM or RAID holds it")]
    Claimed(HostPath),
    #[error("{device} has no k8s.io/etcd/<key> tag, and is left alone: {why}")]
    SomeoneElses { device: HostPath, why: String },
    #[error("{0} holds the root filesystem")]
    RootDisk(HostPath),
    #[error("{device} is mounted at {path}, but that path leads elsewhere")]
    Hidden { device: HostPath, path: HostPath },
    #[error("{device} is mounted read-only at {path}")]
    ReadOnly { device: HostPath, path: HostPath },
    #[error("something else is mounted at {0}")]
    TargetTaken(HostPath),
    #[error("not formatting or mounting {device}: {refusal}")]
    Refused { device: HostPath, refusal: Refusal, id: VolumeId, cluster: DnsName },
}

pub struct Outcome {
    pub plan: Plan<DiskAction, DiskCondition>,
    pub state: VolumeState,
}

/// `missing_for` is how long the device has been looked for in vain.
pub fn plan(volume: &LocalVolume, cluster: &DnsName, seen: Seen, missing_for: Duration) -> Outcome {
    let name = subject(&volume.id);
    let noting = |condition, state| Outcome { plan: Plan::noting(&name, condition), state };
    let leaving = |device, why| noting(DiskCondition::SomeoneElses { device, why }, VolumeState::Stuck);
    match seen {
        Seen::Claimed(device) if volume.is_untagged() => leaving(device, "it is in use".to_owned()),
        Seen::Missing(what) if missing_for < DEVICE_PATIENCE => {
            noting(DiskCondition::Awaited(what), VolumeState::Coming)
        }
        Seen::Missing(what) => noting(DiskCondition::NeverAppeared(what), VolumeState::Stuck),
        Seen::Claimed(device) => noting(DiskCondition::Claimed(device), VolumeState::Coming),
        Seen::Directory { path, vouched: false, .. } => noting(DiskCondition::Unvouched(path), VolumeState::Stuck),
        Seen::Directory { path, device, vouched: true } => noting(
            DiskCondition::Ready(format!("the directory {path}")),
            VolumeState::Mounted(Mount { volume: volume.clone(), path, device }),
        ),
        Seen::Mounted(mounted) => plan_mounted(volume, mounted),
        Seen::Unmounted { target, target_taken: true, .. } => {
            noting(DiskCondition::TargetTaken(target), VolumeState::Stuck)
        }
        Seen::Unmounted { device, probe, target, can_grow_mounted_ext4, .. } => {
            let mut plan = Plan::default();
            let (filesystem, grow_first) = match judge(volume, &probe) {
                Verdict::Refused(Refusal::Untagged) => return leaving(device, "it has no filesystem".to_owned()),
                // A damaged filesystem may have held a spec.
                Verdict::Refused(refusal)
                    if volume.is_untagged() && !matches!(refusal, Refusal::BackupSuperblock(_)) =>
                {
                    return leaving(device, refusal.to_string());
                }
                Verdict::Refused(refusal) => {
                    let (id, cluster) = (volume.id.clone(), cluster.clone());
                    return noting(DiskCondition::Refused { device, refusal, id, cluster }, VolumeState::Stuck);
                }
                // Growing offline is the less safe against a power cut, so it is only the fallback.
                Verdict::Mountable { filesystem, size } => (
                    filesystem,
                    filesystem == Filesystem::Ext4 && !can_grow_mounted_ext4 && has_grown(volume, size, probe.size),
                ),
                verdict @ (Verdict::Blank | Verdict::Interrupted { .. }) => {
                    plan.act(&name, DiskAction::Format { volume: volume.clone(), device: device.clone(), verdict });
                    (volume.filesystem, false)
                }
            };
            plan.act(&name, DiskAction::Mount { volume: volume.clone(), device, target, filesystem, grow_first });
            Outcome { plan, state: VolumeState::Coming }
        }
    }
}

fn has_grown(volume: &LocalVolume, filesystem_size: u64, device_size: u64) -> bool {
    !volume.is_untagged() && intent::offset(device_size) > filesystem_size.saturating_add(GROWTH_SLACK)
}

fn plan_mounted(volume: &LocalVolume, mounted: MountedDevice) -> Outcome {
    let MountedDevice { device, device_size, entry, visible, filesystem, can_grow_mounted_ext4 } = mounted;
    let (name, path) = (subject(&volume.id), entry.path);
    let stuck = |condition| Outcome { plan: Plan::noting(&name, condition), state: VolumeState::Stuck };
    if path.as_str() == "/" {
        return stuck(DiskCondition::RootDisk(device));
    } else if !visible {
        return stuck(DiskCondition::Hidden { device, path });
    } else if entry.read_only {
        return stuck(DiskCondition::ReadOnly { device, path });
    }
    let mut plan = Plan::default();
    let kind = filesystem.map_or("another filesystem".to_owned(), |(kind, _)| kind.to_string());
    let mut summary = format!("{device}, {kind}, at {path}");
    match filesystem.filter(|(_, size)| has_grown(volume, *size, device_size)) {
        Some((Filesystem::Ext4, _)) if !can_grow_mounted_ext4 => {
            summary.push_str("; it will grow at the next mount, since growing it now takes CAP_SYS_RESOURCE");
        }
        Some((filesystem, from)) => {
            plan.act(&name, DiskAction::Grow { device, path: path.clone(), filesystem, from, to: device_size });
        }
        None => {}
    }
    plan.note(&name, DiskCondition::Ready(summary));
    Outcome { plan, state: VolumeState::Mounted(Mount { volume: volume.clone(), path, device: entry.device }) }
}

impl Action for DiskAction {
    fn describe(&self) -> Change {
        match self {
            Self::Format { volume, device, verdict } => {
                let reason = match (verdict, &volume.source) {
                    (Verdict::Interrupted { .. }, _) => "an earlier format by kubeboot was interrupted",
                    (_, Source::Ebs { .. }) => "it is new: no signature, snapshot, tag or trace shows an earlier use",
                    _ => "it is new: it has no signature, and reads as zeros wherever an earlier use would show",
                };
                Change::new("format", format!("format {device} as {}", volume.filesystem), reason)
            }
            Self::Mount { device, target, filesystem, grow_first, .. } => {
                let steps = if *grow_first { "check, grow and mount" } else { "check and mount" };
                Change::new(
                    "mount",
                    format!("{steps} {device} at {target}"),
                    format!("its {filesystem} filesystem is not mounted"),
                )
                .then("read its etcd specs, and start a member for each")
            }
            Self::Grow { path, from, to, .. } => Change::new(
                "grow",
                format!("grow the filesystem at {path}"),
                format!("it fills {} MiB of a volume of {} MiB", from >> 20, to >> 20),
            ),
        }
    }

    fn remedy(&self) -> String {
        "see the kernel's log for disk errors, and run `kubeboot doctor` for missing tools".to_owned()
    }

    fn patience(&self) -> Patience {
        match self {
            Self::Format { .. } | Self::Mount { grow_first: true, .. } => Patience::ToTheEnd,
            Self::Mount { .. } | Self::Grow { .. } => Patience::Unlimited,
        }
    }
}

impl Condition for DiskCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Ready(_) => Assessment::Ok,
            Self::SomeoneElses { .. } => Assessment::Skipped(None),
            Self::Awaited(_) | Self::Claimed(_) => Assessment::Waiting(None),
            Self::Refused { refusal: Refusal::TooSmall(_), .. } => {
                Assessment::blocked("use a volume of at least 512 MiB")
            }
            Self::Refused { id, cluster, .. } => Assessment::Blocked(format!(
                "repair or replace it; or, to erase all that it holds: kubeboot volume format {id} --confirm {cluster}"
            )),
            Self::NeverAppeared(_) => {
                Assessment::blocked("check that the volume is attached, and see the kernel's log")
            }
            Self::Unvouched(path) => Assessment::Blocked(format!(
                "mount it; or, if it is meant to be a plain directory: touch {path}/{MARKER}"
            )),
            Self::RootDisk(_) => Assessment::blocked("give etcd a device of its own, or a `directory`"),
            Self::Hidden { .. } => Assessment::blocked(
                "remove the mount that covers it; a container needs the rootfs with rshared propagation",
            ),
            Self::ReadOnly { .. } => {
                Assessment::blocked("see the kernel's log for disk errors, then unmount it so that it is checked")
            }
            Self::TargetTaken(path) => Assessment::Blocked(format!("umount {path}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::probe::Probe, *};
    use crate::reconcile::State;

    #[test]
    fn an_untagged_ebs_volume_that_cannot_be_mounted_is_not_waited_for() {
        let source = Source::Ebs { device_name: None, snapshot: None, marked_formatted: false };
        let volume = LocalVolume { id: "v".parse().unwrap(), source, filesystem: Filesystem::Ext4, claims: [].into() };
        let unmounted = |probe| Seen::Unmounted {
            device: HostPath::new("/dev/x"),
            probe,
            target: HostPath::new("/mnt/x"),
            target_taken: false,
            can_grow_mounted_ext4: false,
        };
        let blank = Probe { size: 1 << 30, samples: Some(Default::default()), ..Probe::default() };
        let swap = Probe { signature: Some("swap".into()), ..Probe::default() };
        for seen in [Seen::Claimed(HostPath::new("/dev/x")), unmounted(blank), unmounted(swap)] {
            let Outcome { plan, state } = plan(&volume, &"demo".parse().unwrap(), seen, Duration::ZERO);
            assert!(plan.actions.is_empty());
            assert_eq!((plan.conditions[0].1.state(), state), (State::Skipped, VolumeState::Stuck));
        }
    }
}
