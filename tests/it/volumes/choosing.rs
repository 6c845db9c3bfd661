//! Which EBS volumes a master takes.

use crate::fixtures::*;
use crate::lab::{
    Cloud, Fault, InstanceOptions, Lab, Node, Tags, Volume, VolumeOptions, eventually,
};

fn holder(cloud: &Cloud, volume: &Volume) -> Option<u8> {
    cloud.attached_to(volume).map(|(node, _)| node)
}

/// The `main` and `events` volumes of each of two members in one zone.
fn two_members(cloud: &Cloud) -> [[Volume; 2]; 2] {
    ["a-0", "a-1"].map(|member| {
        ["main", "events"].map(|key| cloud.volume(&volume_tags(key, &format!("{member}/a-0,a-1"))))
    })
}

fn wait_for_one_member(cloud: &Cloud, node: &Node, members: &[[Volume; 2]; 2]) {
    let ours = |volume: &Volume| holder(cloud, volume) == Some(node.number);
    let pair = eventually("the node has a main volume", || {
        members.iter().find(|[main, _]| ours(main))
    });
    pair.iter()
        .for_each(|volume| wait_for_mount(node, &volume.id));
    assert_eq!(
        members
            .iter()
            .flatten()
            .filter(|volume| ours(volume))
            .count(),
        2
    );
}

#[test]
fn volumes_that_are_not_ours_to_use_are_skipped_with_a_reason() {
    let lab = Lab::new();
    let cloud = lab.cloud();
    cloud.set_page_size(2);
    let node = aws_master(
        &cloud,
        1,
        InstanceOptions {
            nvme: false,
            ..Default::default()
        },
    );
    let old_tags = [
        ("KubernetesCluster", CLUSTER),
        ("k8s.io/role/master", "1"),
        ("k8s.io/etcd/main", "a/a"),
    ];
    let main = cloud.volume(&Tags::from(
        old_tags.map(|(key, value)| (key.into(), value.into())),
    ));
    let events = cloud.volume(&volume_tags("events", " a / a "));

    let with = |key, options| cloud.volume_with(&volume_tags(key, "a/a"), options);
    let root = with(
        "main",
        VolumeOptions {
            root_of: Some(1),
            ..Default::default()
        },
    );
    let shared = with(
        "cilium",
        VolumeOptions {
            multi_attach: true,
            ..Default::default()
        },
    );
    let far = with(
        "leases",
        VolumeOptions {
            zone: 'b',
            ..Default::default()
        },
    );
    let malformed = cloud.volume(&volume_tags("leases", "../../etc/a"));
    let foreign = cloud.volume(&volume_tags("cilium", "a/a"));
    cloud.untag(&foreign, &format!("kubernetes.io/cluster/{CLUSTER}"));
    cloud.tag(&foreign, "kubernetes.io/cluster/other.example.com", "owned");

    let agent = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    wait_for_file(&node, EVENTS_LINK);
    for volume in [&main, &events] {
        let (_, xen_name) = cloud.attached_to(volume).unwrap();
        assert_eq!(
            node.sh(&format!("findmnt -no SOURCE {}", mount_point(&volume.id))),
            xen_name
        );
    }
    agent.wait_for_log(&[&root.id, "skipped", "root disk"]);
    agent.wait_for_log(&[&shared.id, "skipped", "Multi-Attach"]);
    agent.wait_for_log(&[&malformed.id, "k8s.io/etcd/leases", "not a member name"]);
    for volume in [&root, &shared, &far, &malformed, &foreign] {
        assert!(
            !cloud
                .writes()
                .iter()
                .any(|call| call.params.values().any(|value| *value == volume.id))
        );
        assert_eq!(volume.disk.filesystem(), "");
    }
}

#[test]
fn two_volumes_that_claim_one_member_are_both_left_until_one_is_pinned() {
    let site = Site::aws();
    let copy = site.cloud().volume(&volume_tags("main", "a/a"));
    let node = site.boot_master(1);
    let mut agent = node.spawn("kubeboot run");
    agent.wait_for_log(&[&site.main.id, &copy.id, "--pinned-volumes"]);
    agent.terminate();
    assert_eq!(
        [
            holder(site.cloud(), &site.main),
            holder(site.cloud(), &copy)
        ],
        [None, None]
    );

    let _agent = node.spawn(&format!("kubeboot run --pinned-volumes {}", copy.id));
    wait_for_mount(&node, &copy.id);
    wait_for_file(&node, MAIN_LINK);
    assert_eq!(holder(site.cloud(), &site.main), None);
}

#[test]
fn masters_racing_in_one_zone_each_end_with_a_matching_pair() {
    let lab = Lab::new();
    let cloud = lab.cloud();
    let members = two_members(&cloud);
    let nodes = [1, 2].map(|number| aws_master(&cloud, number, Default::default()));
    // Both see every volume free before either may attach one.
    cloud.inject(Fault::throttle().of("AttachVolume"));
    cloud.inject(Fault::stale());
    let agents = nodes.each_ref().map(|node| node.spawn("kubeboot run"));
    for agent in &agents {
        agent.wait_for_log(&["RequestLimitExceeded"]);
    }
    cloud.clear_faults();
    cloud.inject(Fault::lost_reply().of("AttachVolume").times(1));
    for node in &nodes {
        cloud.inject(Fault::stale().of("DescribeVolumes").on(node).times(2));
    }

    for node in &nodes {
        wait_for_one_member(&cloud, node, &members);
    }
    assert!(
        cloud
            .calls()
            .iter()
            .any(|call| call.action == "AttachVolume" && call.status == 400),
        "nobody lost"
    );
}

#[test]
fn a_lost_attach_reply_and_a_restart_leave_one_volume_per_cluster() {
    let lab = Lab::new();
    let cloud = lab.cloud();
    let members = two_members(&cloud);
    let node = aws_master(&cloud, 1, Default::default());
    cloud.inject(Fault::lost_reply().of("AttachVolume"));
    cloud.inject(Fault::stuck_attaching());
    cloud.inject(Fault::stale());
    let mut agent = node.spawn("kubeboot run");
    eventually("the agent has asked twice", || {
        cloud.count("AttachVolume") >= 2
    });
    agent.kill();

    let asked = cloud.count("DescribeVolumes");
    let _agent = node.spawn("kubeboot run");
    eventually("the new agent has seen stale answers", || {
        cloud.count("DescribeVolumes") >= asked + 2
    });
    cloud.clear_faults();
    wait_for_one_member(&cloud, &node, &members);
}

#[test]
fn a_replacement_waits_until_the_old_master_lets_go() {
    let site = Site::aws();
    let old = site.boot_master(1);
    let new = site.boot_master(2);
    site.cloud().attach(&site.main, &old, "/dev/xvdu");
    let agent = new.spawn("kubeboot run");
    agent.wait_for_log(&["waiting", &format!("{} is on i-", site.main.id)]);
    assert_eq!(site.cloud().writes(), []);

    site.lose(&old);
    wait_for_mount(&new, &site.main.id);
    wait_for_mount(&new, &site.events.id);
}
