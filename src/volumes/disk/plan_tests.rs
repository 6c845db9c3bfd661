//! Observations of one volume, and the plans that they lead to.

use super::*;
use crate::{
    model::{CloudDisk, Source},
    reconcile::{Action, Assessment, Condition, State},
    volumes::disk::probe::Probe,
};

fn planned(source: Source, seen: DiskObservation) -> DiskPlan {
    planned_after(Duration::ZERO, source, seen)
}

fn planned_after(missing_for: Duration, source: Source, seen: DiskObservation) -> DiskPlan {
    let volume = LocalVolume {
        id: "v".parse().unwrap(),
        source,
        filesystem: Filesystem::Ext4,
        claims: [].into(),
    };
    let cluster = "demo".parse().unwrap();
    plan(
        &DiskInputs {
            volume: &volume,
            cluster: &cluster,
            missing_for,
            last_mount_error: None,
            leftovers: Vec::new(),
        },
        seen,
    )
}

fn metal() -> Source {
    Source::Device(HostPath::new("/dev/x"))
}

fn unmounted(probe: Probe, failures: u32) -> DiskObservation {
    DiskObservation::Unmounted(UnmountedDevice {
        device: HostPath::new("/dev/x"),
        probe,
        target: HostPath::new("/mnt/x"),
        target_taken: false,
        can_grow_mounted_ext4: false,
        failures,
    })
}

fn blank() -> Probe {
    Probe {
        size: 1 << 30,
        samples: Some(Default::default()),
        ..Probe::default()
    }
}

fn entry() -> MountEntry {
    MountEntry {
        device: 1,
        path: HostPath::new("/mnt/x"),
        whole: true,
        read_only: false,
        filesystem: None,
    }
}

fn actions(planned: &DiskPlan) -> Vec<&'static str> {
    planned
        .plan
        .actions
        .iter()
        .map(|(_, action)| action.describe().action)
        .collect()
}

#[test]
fn an_untagged_cloud_volume_that_cannot_be_mounted_is_not_waited_for() {
    let source = Source::Cloud(CloudDisk::sample());
    let swap = Probe {
        signature: Some("swap".into()),
        ..Probe::default()
    };
    let claimed = DiskObservation::Claimed {
        device: HostPath::new("/dev/x"),
        number: 1,
        died_at: None,
    };
    for seen in [claimed, unmounted(blank(), 0), unmounted(swap, 0)] {
        let DiskPlan { plan, state } = planned(source.clone(), seen);
        assert!(plan.actions.is_empty());
        assert_eq!(
            (plan.conditions[0].1.state(), state),
            (State::Skipped, VolumeState::Foreign)
        );
    }
}

#[test]
fn pods_stop_on_any_dead_filesystem_but_only_our_own_mount_is_unmounted() {
    let dead = |is_ours| {
        let links = vec![HostPath::new("/link")];
        planned(
            metal(),
            DiskObservation::Dead(DeadMount {
                entry: entry(),
                why: String::new(),
                is_ours,
                links,
            }),
        )
    };
    assert_eq!(actions(&dead(true)), ["stop-pods", "unmount"]);
    assert_eq!(actions(&dead(false)), ["stop-pods"]);
    assert_eq!(
        [dead(true).state, dead(false).state],
        [VolumeState::Stuck, VolumeState::Stuck]
    );
}

#[test]
fn a_failing_disk_is_left_alone_and_stays_in_use_while_its_filesystem_lives() {
    for is_dead in [false, true] {
        let planned = planned(
            metal(),
            DiskObservation::Failing {
                entry: entry(),
                error: String::new(),
                is_dead,
            },
        );
        assert!(actions(&planned).is_empty());
        assert_eq!(planned.plan.conditions[0].1.state(), State::Failed);
        assert_eq!(planned.state.mount().is_none(), is_dead);
    }
}

#[test]
fn the_failures_of_the_old_disk_do_not_block_a_blank_one() {
    assert_eq!(
        actions(&planned(metal(), unmounted(blank(), MAX_REMOUNTS + 1))),
        ["format", "mount"]
    );
}

fn mounted(filesystem: Filesystem, size: u64, can_grow_mounted_ext4: bool) -> DiskObservation {
    DiskObservation::Mounted(MountedDevice {
        device: HostPath::new("/dev/x"),
        device_size: 1 << 30,
        entry: entry(),
        has_errors: false,
        filesystem: Some((filesystem, size)),
        can_grow_mounted_ext4,
    })
}

#[test]
fn a_mounted_filesystem_grows_only_if_it_is_ours_and_can() {
    let untagged = Source::Cloud(CloudDisk::sample());
    let half = 1 << 29;
    for (source, observation, grows) in [
        (metal(), mounted(Filesystem::Xfs, half, false), true),
        (metal(), mounted(Filesystem::Ext4, half, true), true),
        (metal(), mounted(Filesystem::Ext4, half, false), false),
        (metal(), mounted(Filesystem::Xfs, 2 * half, true), false),
        (untagged, mounted(Filesystem::Xfs, half, true), false),
    ] {
        let planned = planned(source, observation);
        assert_eq!(actions(&planned) == ["grow"], grows);
        assert!(planned.state.mount().is_some());
    }
}

#[test]
fn a_volume_that_cannot_be_used_is_left_untouched() {
    let missing = |failures| DiskObservation::Missing {
        what: String::new(),
        failures,
    };
    let plain_directory = DiskObservation::Directory(FoundDirectory {
        path: HostPath::new("/srv/x"),
        device: 1,
        is_confirmed: false,
        has_errors: false,
    });
    let swap = Probe {
        signature: Some("swap".into()),
        ..Probe::default()
    };
    for (observation, condition, state) in [
        (missing(0), State::Waiting, VolumeState::Coming),
        (missing(1), State::Failed, VolumeState::Stuck),
        (plain_directory, State::Blocked, VolumeState::Stuck),
        (unmounted(swap, 0), State::Blocked, VolumeState::Stuck),
    ] {
        let planned = planned(metal(), observation);
        assert!(actions(&planned).is_empty());
        assert_eq!(planned.plan.conditions[0].1.state(), condition);
        assert_eq!(planned.state, state);
    }
}

#[test]
fn a_mapping_that_never_appears_is_to_be_opened_and_a_disk_plugged_in() {
    for (device, words) in [
        ("/dev/mapper/events", "cryptsetup open"),
        ("/dev/sdb", "plug the disk in"),
    ] {
        let missing = DiskObservation::Missing {
            what: device.to_owned(),
            failures: 0,
        };
        let source = Source::Device(HostPath::new(device));
        let planned = planned_after(DEVICE_TIMEOUT, source, missing);
        let Assessment::Blocked(remedy) = planned.plan.conditions[0].1.assess() else {
            panic!("{device} is not blocked")
        };
        assert!(remedy.contains(words), "{remedy}");
    }
}
