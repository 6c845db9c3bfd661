//! What to do about one volume.

use std::time::Duration;

use super::{
    actions::{DiskAction, MountAction, MountError},
    conditions::{DiskCondition, SourceKind},
    failures::MAX_REMOUNTS,
    intent,
    observe::{DeadMount, DiskObservation, MountedDevice, UnmountedDevice},
    verdict::{DiskVerdict, Refusal, judge},
};
use crate::{
    host::MountEntry,
    model::{DnsName, Filesystem, HostPath, LocalVolume, Mount, VolumeState},
    reconcile::{Plan, Subject},
};

/// A device normally appears within seconds of its attachment.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(30);
/// Both filesystems leave a last group unused if it would be smaller than about this.
const GROWTH_SLACK: u64 = 32 << 20;

/// What is planned from, beside what was seen.
pub struct DiskInputs<'a> {
    pub volume: &'a LocalVolume,
    pub cluster: &'a DnsName,
    /// How long the device has been looked for in vain.
    pub missing_for: Duration,
    pub last_mount_error: Option<MountError>,
}

pub struct DiskPlan {
    pub plan: Plan<DiskAction, DiskCondition>,
    pub state: VolumeState,
}

pub fn plan(inputs: &DiskInputs, seen: DiskObservation) -> DiskPlan {
    let volume = inputs.volume;
    match seen {
        DiskObservation::Missing {
            what,
            failures: 1..,
        } => inputs.stuck(DiskCondition::Vanished(what)),
        DiskObservation::Missing { what, .. } if inputs.missing_for < DEVICE_TIMEOUT => {
            inputs.noting(DiskCondition::Awaited(what), VolumeState::Coming)
        }
        DiskObservation::Missing { what, .. } => inputs.stuck(DiskCondition::NeverAppeared {
            what,
            source_kind: SourceKind::of(&volume.source),
        }),
        DiskObservation::Claimed { device, .. } if volume.is_untagged() => {
            inputs.leaving(device, "it is in use")
        }
        DiskObservation::Claimed { device, number } => inputs.noting(
            DiskCondition::Claimed { device, number },
            VolumeState::Coming,
        ),
        DiskObservation::Directory {
            path,
            vouched: false,
            ..
        } => inputs.stuck(DiskCondition::Unvouched(path)),
        DiskObservation::Directory {
            path,
            device,
            vouched: true,
            has_errors,
        } => {
            let condition = if has_errors {
                DiskCondition::DirectoryHasErrors(path.clone())
            } else {
                DiskCondition::Ready(format!("the directory {path}"))
            };
            inputs.noting(
                condition,
                VolumeState::Mounted(Mount {
                    volume: volume.clone(),
                    path,
                    device,
                }),
            )
        }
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
        } => {
            // The errors may pass. An etcd whose filesystem has survived them is still looked after.
            let is_usable = !is_dead && !entry.read_only && entry.path.as_str() != "/";
            let state = if is_usable {
                inputs.mounted(&entry)
            } else {
                VolumeState::Stuck
            };
            inputs.noting(
                DiskCondition::Failing {
                    path: entry.path,
                    error,
                },
                state,
            )
        }
        DiskObservation::Dead(dead) => plan_dead(inputs, dead),
        DiskObservation::Mounted(mounted) => plan_mounted(inputs, mounted),
        DiskObservation::Unmounted(unmounted) => plan_unmounted(inputs, unmounted),
    }
}

impl DiskInputs<'_> {
    fn noting(&self, condition: DiskCondition, state: VolumeState) -> DiskPlan {
        DiskPlan {
            plan: Plan::noting(Subject::Volume(self.volume.id.clone()), condition),
            state,
        }
    }

    fn stuck(&self, condition: DiskCondition) -> DiskPlan {
        self.noting(condition, VolumeState::Stuck)
    }

    fn leaving(&self, device: HostPath, why: impl ToString) -> DiskPlan {
        self.noting(
            DiskCondition::SomeoneElses {
                device,
                why: why.to_string(),
            },
            VolumeState::Foreign,
        )
    }

    fn mounted(&self, entry: &MountEntry) -> VolumeState {
        VolumeState::Mounted(Mount {
            volume: self.volume.clone(),
            path: entry.path.clone(),
            device: entry.device,
        })
    }
}

/// The pods need not have stopped for the unmount. They hold the device until they have, and so the next mount waits.
fn plan_dead(inputs: &DiskInputs, dead: DeadMount) -> DiskPlan {
    let volume = inputs.volume;
    let name = Subject::Volume(volume.id.clone());
    let mut plan = Plan::default();
    if !dead.links.is_empty() {
        plan.act(
            name.clone(),
            DiskAction::StopPods {
                volume: volume.clone(),
                dead: dead.clone(),
            },
        );
    }
    if dead.is_ours {
        plan.act(
            name.clone(),
            DiskAction::Unmount {
                volume: volume.clone(),
                dead,
            },
        );
    } else {
        let source_kind = SourceKind::of(&volume.source);
        plan.note(
            name.clone(),
            DiskCondition::DeadElsewhere {
                path: dead.entry.path,
                why: dead.why,
                source_kind,
            },
        );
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
    let name = Subject::Volume(volume.id.clone());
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
        DiskVerdict::Refused(Refusal::Untagged) => {
            return inputs.leaving(device, "it has no filesystem");
        }
        // A damaged filesystem may have held a spec.
        DiskVerdict::Refused(refusal)
            if volume.is_untagged() && !matches!(refusal, Refusal::BackupSuperblock(_)) =>
        {
            return inputs.leaving(device, refusal);
        }
        DiskVerdict::Refused(refusal) => {
            let cluster = inputs.cluster.clone();
            return inputs.stuck(DiskCondition::Refused {
                device,
                refusal,
                id: volume.id.clone(),
                cluster,
            });
        }
        DiskVerdict::Mountable { .. } if failures > MAX_REMOUNTS => {
            return inputs.stuck(DiskCondition::KeepsDying {
                device,
                id: volume.id.clone(),
            });
        }
        DiskVerdict::Mountable { filesystem, size } => {
            mount.filesystem = filesystem;
            mount.has_failed = failures > 0;
            // Growing offline is the less safe against a power cut, so it is only the fallback.
            mount.grow_first = filesystem == Filesystem::Ext4
                && !can_grow_mounted_ext4
                && has_grown(volume, size, probe.size);
        }
        verdict @ (DiskVerdict::Blank | DiskVerdict::Interrupted { .. }) => {
            plan.act(
                name.clone(),
                DiskAction::Format {
                    volume: volume.clone(),
                    device,
                    verdict,
                },
            );
        }
    }
    plan.act(name.clone(), DiskAction::Mount(mount));
    DiskPlan {
        plan,
        state: VolumeState::Coming,
    }
}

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
    let state = inputs.mounted(&entry);
    let path = entry.path;
    if path.as_str() == "/" {
        return inputs.stuck(DiskCondition::RootDisk(device));
    }
    if entry.read_only {
        return inputs.stuck(DiskCondition::ReadOnly { device, path });
    }
    // etcd still serves, and a check may find what it cannot repair. So the operator picks the time.
    if has_errors {
        return inputs.noting(DiskCondition::HasErrors(path), state);
    }
    let name = Subject::Volume(inputs.volume.id.clone());
    let mut plan = Plan::default();
    let kind = filesystem.map_or("another filesystem".to_owned(), |(kind, _)| {
        kind.to_string()
    });
    let mut summary = format!("{device}, {kind}, at {path}");
    match filesystem.filter(|(_, size)| has_grown(inputs.volume, *size, device_size)) {
        Some((Filesystem::Ext4, _)) if !can_grow_mounted_ext4 => {
            summary.push_str(
                "; it will grow at the next mount, since growing it now takes CAP_SYS_RESOURCE",
            );
        }
        Some((filesystem, from)) => plan.act(
            name.clone(),
            DiskAction::Grow {
                device,
                path,
                filesystem,
                from,
                to: device_size,
            },
        ),
        None => {}
    }
    plan.note(name.clone(), DiskCondition::Ready(summary));
    DiskPlan { plan, state }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
