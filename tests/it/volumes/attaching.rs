//! What goes wrong between asking for an EBS volume and finding its device.

use super::row::wait_for_row;
use crate::fixtures::*;
use crate::lab::{Fault, InstanceOptions, eventually};

#[test]
fn a_taken_device_name_is_passed_over_and_running_out_of_names_is_reported() {
    let site = Site::aws();
    let cloud = site.cloud();
    let node = site.boot_master(1);
    let names = |stem| ('a'..='z').map(move |letter| format!("/dev/xvd{stem}{letter}"));
    cloud.take_devices(
        &node,
        &["", "b", "c"]
            .into_iter()
            .flat_map(names)
            .collect::<Vec<_>>(),
    );
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&[&site.main.id, "failed", "device name"]);

    cloud.take_devices(&node, &["/dev/sdu"]);
    for volume in [&site.main, &site.events] {
        wait_for_mount(&node, &volume.id);
        assert_ne!(cloud.attached_to(volume).unwrap().1, "/dev/xvdu");
    }
}

#[test]
fn a_volume_stuck_attaching_is_reported_with_its_age_and_never_detached() {
    let site = Site::aws();
    let cloud = site.cloud();
    let node = site.boot_master(1);
    cloud.inject(Fault::stuck_attaching().times(1));
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&[
        "attaching for more than 10 min",
        &format!("detach-volume --volume-id {}", site.main.id),
    ]);

    cloud.clear_faults();
    wait_for_mount(&node, &site.main.id);
    assert_eq!(cloud.count("DetachVolume"), 0);
}

#[test]
fn a_device_that_never_appears_times_out_by_name_holds_up_no_other_and_has_a_remedy() {
    let site = Site::aws();
    let node = site.boot_master(1);
    site.cloud().inject(Fault::no_device().times(1));
    let agent = node.spawn("kubeboot run");
    wait_for_mount(&node, &site.events.id);
    let serial = format!("serial {}", site.main.id.replace('-', ""));
    agent.wait_for_log(&["timed out", &serial, "/dev/xvdu"]);
    wait_for_file(&node, EVENTS_LINK);

    wait_for_row(&node, &site.main.id, "blocked", "has no device for it").follow("aws ec2");
    wait_for_file(&node, MAIN_LINK);
}

#[test]
fn throttling_and_missing_permissions_are_named_and_outlasted() {
    let site = Site::aws();
    let cloud = site.cloud();
    let node = site.boot_master(1);
    cloud.inject(Fault::throttle().of("DescribeInstances").times(2));
    cloud.inject(Fault::unavailable().of("DescribeVolumes").times(2));
    cloud.inject(Fault::read_only());
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["lacks the permission ec2:AttachVolume"]);

    cloud.inject(Fault::not_running().of("AttachVolume"));
    cloud.lift(Fault::read_only());
    agent.wait_for_log(&[&site.main.id, "failed", "IncorrectState"]);

    cloud.inject(Fault::deny().of("CreateTags"));
    cloud.lift(Fault::not_running().of("AttachVolume"));
    agent.wait_for_log(&["lacks the permission ec2:CreateTags"]);
    wait_for_file(&node, MAIN_LINK);
    cloud.clear_faults();
    eventually("the volume is tagged", || {
        cloud.tags(&site.main).contains_key("kubeboot/formatted")
    });
}

#[test]
fn with_tags_turned_off_none_is_written() {
    let site = Site::aws();
    let node = site.boot_master(1);
    node.start_kubelet();
    node.run("kubeboot run --once --volume-tags=false --kubeconfig none")
        .expect_code(0);
    assert_eq!(site.cloud().count("CreateTags"), 0);
    node.run("kubeboot plan").expect_says("kubeboot/formatted");
}

#[test]
fn an_ipv6_only_instance_is_known_by_its_ipv6_address() {
    let site = Site::aws();
    let node = aws_master(
        site.cloud(),
        1,
        InstanceOptions {
            ipv6_only: true,
            ..Default::default()
        },
    );
    let _agent = node.spawn("kubeboot run");
    let name = format!("etcd-a.internal.{CLUSTER}");
    let entry = eventually("the member has an address", || {
        node.run(&format!("grep {name} /etc/hosts"))
    });
    assert!(entry.stdout.starts_with(&node.ipv6()), "{entry}");
}
