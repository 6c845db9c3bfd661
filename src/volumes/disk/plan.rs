//! What to do about one volume. Nothing here does I/O or reads a clock.

use std::time::Duration;

use super::{
    actions::{DiskAction, MountAction, MountError},
    conditions::{DiskCondition, SourceKind},
    failures::MAX_REMOUNTS,
    intent,
    observe::{DeadMount, DiskObservation, FoundDirectory, MountedDevice, UnmountedDevice},
    verdict::{DiskVerdict, Refusal, judge},
};
use crate::{
    cri::PodContainer,
    host::MountEntry,
    model::{DnsName, Filesystem, HostPath, LocalVolume, Mount, VolumeState},
    reconcile::{Plan, Subject},
};

/// A device normally appears within seconds of its attachment.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(30);
/// Both filesystems leave a last group unused if it would be smaller than about this.
const GROWTH_SLACK: u64 = 32 << 20;

/// What is planned from, beside the observation.
pub struct DiskInputs<'a> {
    pub volume: &'a LocalVolume,
    pub cluster: &'a DnsName,
    /// How long the device has been looked for in vain.
    pub missing_for: Duration,
    pub last_mount_error: Option<MountError>,
    /// Our containers that still run from its dead filesystem.
    pub leftovers: Vec<PodContainer>,
}

/// What to do, and what the other loops are told meanwhile.
pub struct DiskPlan {
    pub plan: Plan<DiskAction, DiskCondition>,
    pub state: VolumeState,
}

pub fn plan(inputs: &DiskInputs, observation: DiskObservation) -> DiskPlan {
    let dead_path = observation.dead_path().cloned();
    let mut planned = plan_device(inputs, observation);
    // A kubelet that has not heard from its API server since it started stops no pod, and that
    // server may be waiting for this very etcd.
    if let Some(path) = dead_path
        && !inputs.leftovers.is_empty()
    {
        let containers = inputs.leftovers.clone();
        let stop = DiskAction::StopContainers { path, containers };
        planned.plan.act(inputs.subject(), stop);
    }
    planned
}

fn plan_device(inputs: &DiskInputs, observation: DiskObservation) -> DiskPlan {
    match observation {
        DiskObservation::Missing { what, failures } => plan_missing(inputs, what, failures),
        DiskObservation::Claimed { device, number, .. } => plan_claimed(inputs, device, number),
        DiskObservation::Directory(directory) => plan_directory(inputs, directory),
        DiskObservation::Hidden {
            device,
            path,
            covered_at,
        } => inputs.stuck(DiskCondition::Hidden {
            device,
            path,
            covered_at,
        }),
        DiskObservation::Failing {
            entry,
            error,
            is_dead,
        } => plan_failing(inputs, entry, error, is_dead),
        DiskObservation::Dead(dead) => plan_dead(inputs, dead),
        DiskObservation::Mounted(mounted) => plan_mounted(inputs, mounted),
        DiskObservation::Unmounted(unmounted) => plan_unmounted(inputs, unmounted),
    }
}

impl DiskInputs<'_> {
    fn subject(&self) -> Subject {
        Subject::Volume(self.volume.id.clone())
    }

    fn noting(&self, condition: DiskCondition, state: VolumeState) -> DiskPlan {
        DiskPlan {
            plan: Plan::noting(self.subject(), condition),
            state,
        }
    }

    fn stuck(&self, condition: DiskCondition) -> DiskPlan {
        self.noting(condition, VolumeState::Stuck)
    }

    /// For a volume that lacks the tag `label` and is of no use to etcd.
    fn foreign(&self, device: HostPath, label: &'static str, why: impl ToString) -> DiskPlan {
        let why = why.to_string();
        let condition = DiskCondition::SomeoneElses { device, label, why };
        self.noting(condition, VolumeState::Foreign)
    }

    fn mounted_at(&self, path: &HostPath, device: u64) -> VolumeState {
        VolumeState::Mounted(Mount {
            volume: self.volume.clone(),
            path: path.clone(),
            device,
        })
    }
}

fn plan_missing(inputs: &DiskInputs, what: String, failures: u32) -> DiskPlan {
    if failures > 0 {
        return inputs.stuck(DiskCondition::Vanished(what));
    }
    if inputs.missing_for < DEVICE_TIMEOUT {
        return inputs.noting(DiskCondition::Awaited(what), VolumeState::Coming);
    }
    let source_kind = SourceKind::of(&inputs.volume.source);
    inputs.stuck(DiskCondition::NeverAppeared { what, source_kind })
}

fn plan_claimed(inputs: &DiskInputs, device: HostPath, number: u64) -> DiskPlan {
    if let Some(label) = inputs.volume.missing_tag() {
        return inputs.foreign(device, label, "it is in use");
    }
    let condition = DiskCondition::Claimed { device, number };
    inputs.noting(condition, VolumeState::Coming)
}

fn plan_directory(inputs: &DiskInputs, directory: FoundDirectory) -> DiskPlan {
    let path = directory.path;
    if !directory.is_confirmed {
        return inputs.stuck(DiskCondition::NotAMountPoint(path));
    }
    let state = inputs.mounted_at(&path, directory.device);
    if directory.has_errors {
        return inputs.noting(DiskCondition::DirectoryHasErrors(path), state);
    }
    inputs.noting(DiskCondition::Ready(format!("the directory {path}")), state)
}

/// The errors may pass. An etcd whose filesystem has survived them is still looked after.
fn plan_failing(inputs: &DiskInputs, entry: MountEntry, error: String, is_dead: bool) -> DiskPlan {
    let path = entry.path;
    let is_usable = !is_dead && !entry.read_only && path.as_str() != "/";
    let state = if is_usable {
        inputs.mounted_at(&path, entry.device)
    } else {
        VolumeState::Stuck
    };
    inputs.noting(DiskCondition::Failing { path, error }, state)
}

/// The unmount does not wait for the pods to stop. They hold the device until they have, so the
/// next mount waits instead.
fn plan_dead(inputs: &DiskInputs, dead: DeadMount) -> DiskPlan {
    let volume = inputs.volume.clone();
    let mut plan = Plan::default();
    if !dead.links.is_empty() {
        let stop = DiskAction::StopPods {
            volume: volume.clone(),
            dead: dead.clone(),
        };
        plan.act(inputs.subject(), stop);
    }
    if dead.is_ours {
        plan.act(inputs.subject(), DiskAction::Unmount { volume, dead });
    } else {
        let condition = DiskCondition::DeadElsewhere {
            path: dead.entry.path,
            why: dead.why,
            source_kind: SourceKind::of(&volume.source),
        };
        plan.note(inputs.subject(), condition);
    }
    DiskPlan {
        plan,
        state: VolumeState::Stuck,
    }
}

fn plan_unmounted(inputs: &DiskInputs, unmounted: UnmountedDevice) -> DiskPlan {
    let UnmountedDevice {
        device,
        probe,
        target,
        target_taken,
        can_grow_mounted_ext4,
        failures,
    } = unmounted;
    let volume = inputs.volume;
    if target_taken {
        return inputs.stuck(DiskCondition::TargetTaken(target));
    }
    let mut plan = Plan::default();
    let mut mount = MountAction {
        cluster: inputs.cluster.clone(),
        volume: volume.clone(),
        device: device.clone(),
        target,
        filesystem: volume.filesystem,
        grow_first: false,
        has_failed: false,
        last_error: inputs.last_mount_error,
    };
    match judge(volume, &probe) {
        DiskVerdict::Refused(refusal) => return plan_refused(inputs, device, refusal),
        DiskVerdict::Mountable { .. } if failures > MAX_REMOUNTS => {
            let id = volume.id.clone();
            return inputs.stuck(DiskCondition::KeepsDying { device, id });
        }
        DiskVerdict::Mountable { filesystem, size } => {
            mount.filesystem = filesystem;
            mount.has_failed = failures > 0;
            // Growing offline is less safe against a power cut, so it is only the fallback.
            mount.grow_first = filesystem == Filesystem::Ext4
                && !can_grow_mounted_ext4
                && has_grown(volume, size, probe.size);
        }
        verdict @ (DiskVerdict::Blank | DiskVerdict::Interrupted { .. }) => {
            let format = DiskAction::Format {
                volume: volume.clone(),
                device,
                verdict,
            };
            plan.act(inputs.subject(), format);
        }
    }
    plan.act(inputs.subject(), DiskAction::Mount(mount));
    DiskPlan {
        plan,
        state: VolumeState::Coming,
    }
}

fn plan_refused(inputs: &DiskInputs, device: HostPath, refusal: Refusal) -> DiskPlan {
    if let Refusal::NoMemberList(key) = refusal {
        let what = format!("the member list of etcd cluster {key}, before it is formatted");
        return inputs.noting(DiskCondition::Awaited(what), VolumeState::Coming);
    }
    if let Some(label) = inputs.volume.missing_tag() {
        match refusal {
            // A damaged filesystem may have held a spec, so it is not passed over.
            Refusal::BackupSuperblock(_) => {}
            Refusal::Untagged { .. } => {
                return inputs.foreign(device, label, "it has no filesystem");
            }
            _ => return inputs.foreign(device, label, refusal),
        }
    }
    inputs.stuck(DiskCondition::Refused {
        device,
        refusal,
        id: inputs.volume.id.clone(),
        cluster: inputs.cluster.clone(),
    })
}

/// Whether the device has outgrown its filesystem. A volume that may be someone else's never has.
fn has_grown(volume: &LocalVolume, filesystem_size: u64, device_size: u64) -> bool {
    !volume.is_untagged()
        && intent::offset(device_size) > filesystem_size.saturating_add(GROWTH_SLACK)
}

fn plan_mounted(inputs: &DiskInputs, mounted: MountedDevice) -> DiskPlan {
    let MountedDevice {
        device,
        device_size,
        entry,
        has_errors,
        filesystem,
        can_grow_mounted_ext4,
    } = mounted;
    let path = entry.path;
    if path.as_str() == "/" {
        return inputs.stuck(DiskCondition::RootDisk(device));
    }
    if entry.read_only {
        return inputs.stuck(DiskCondition::ReadOnly { device, path });
    }
    let state = inputs.mounted_at(&path, entry.device);
    // etcd still serves, and a check may find what it cannot repair. So the operator picks the
    // time.
    if has_errors {
        return inputs.noting(DiskCondition::HasErrors(path), state);
    }
    let Some((filesystem, size)) = filesystem else {
        let summary = format!("{device}, another filesystem, at {path}");
        return inputs.noting(DiskCondition::Ready(summary), state);
    };

    let mut plan = Plan::default();
    let mut summary = format!("{device}, {filesystem}, at {path}");
    if has_grown(inputs.volume, size, device_size) {
        if filesystem == Filesystem::Ext4 && !can_grow_mounted_ext4 {
            summary.push_str(
                "; it will grow at the next mount, since growing it now takes CAP_SYS_RESOURCE",
            );
        } else {
            let grow = DiskAction::Grow {
                device,
                path,
                filesystem,
                from: size,
                to: device_size,
            };
            plan.act(inputs.subject(), grow);
        }
    }
    plan.note(inputs.subject(), DiskCondition::Ready(summary));
    DiskPlan { plan, state }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
