use super::*;
use crate::{
    model::Source,
    reconcile::{Action, Condition, State},
    volumes::disk::probe::Probe,
};

fn planned(source: Source, seen: DiskObservation) -> DiskPlan {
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
            missing_for: Duration::ZERO,
            last_mount_error: None,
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
fn an_untagged_ebs_volume_that_cannot_be_mounted_is_not_waited_for() {
    let source = Source::Ebs {
        device_name: None,
        snapshot: None,
        marked_formatted: false,
    };
    let swap = Probe {
        signature: Some("swap".into()),
        ..Probe::default()
    };
    let claimed = DiskObservation::Claimed {
        device: HostPath::new("/dev/x"),
        number: 1,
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
