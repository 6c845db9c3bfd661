//! Getting a volume, when others want it too and the cloud's answers lag or are lost.

use std::time::{Duration, Instant};

use super::scene::{AGENT, EAGER_AGENT, Scene};
use crate::fixtures::*;
use crate::lab::{Fault, Provider, VolumeOptions, eventually, throughout};

pub fn first_boot_takes_formats_and_marks_only_its_own_volumes(scene: &Scene) {
    let (cloud, member) = (&scene.cloud, scene.member);
    let other_cluster = Labels::new(cloud, &format!("other.{}", scene.labels.cluster));
    let foreign = other_cluster.create_volume("main", member, member, Default::default());
    let volumes = ["main", "events"].map(|key| scene.volume_with(key, Default::default()));
    let labels = volumes.each_ref().map(|volume| cloud.tags(volume));
    let node = scene.master();
    assert_eq!(plan(&node, "").result, "pending");
    assert!(!cloud.writes().iter().any(|call| call.node == node.number));

    let _agent = node.spawn(AGENT);
    for (volume, mut labels) in volumes.iter().zip(labels) {
        wait_for_mount(&node, &volume.id);
        scene.wait_for_marker(volume);
        assert_eq!(volume.disk.filesystem(), "ext4");
        let mut found = cloud.tags(volume);
        found.retain(|key, _| !key.contains("founded"));
        let value = match scene.provider {
            Provider::Aws => &found[scene.marker()],
            Provider::DigitalOcean => "",
            _ => "v1",
        };
        labels.insert(scene.marker().into(), value.into());
        assert_eq!(found, labels);
    }
    wait_for_file(&node, MAIN_LINK);
    wait_for_file(&node, EVENTS_LINK);
    let name = format!("etcd-{member}.internal.{}", scene.labels.cluster);
    let entry = eventually("the member has an address", || {
        node.run(&format!("grep -w {name} /etc/hosts"))
    });
    assert_eq!(entry.stdout.split_whitespace().next(), Some(&*node.ip()));
    assert_eq!(scene.holder(&foreign), None);
}

pub fn the_loser_of_a_race_waits_until_the_winner_is_gone(scene: &Scene) {
    let volume = scene.volume();
    let (node, rival) = (scene.master(), scene.master());
    let (agent, hang) = scene.start_until(&node, "AttachVolume");
    scene.attach(&volume, &rival);
    scene.cloud.lift(hang);
    agent.wait_for_log(&["waiting", &format!("{} is on", volume.id)]);
    assert_eq!(scene.holder(&volume), Some(rival.number));
    scene.expect_unused(&volume, &node);

    scene.cloud.terminate(&rival);
    wait_for_mount(&node, &volume.id);
}

pub fn lost_replies_are_outlasted(scene: &Scene) {
    let volume = scene.volume();
    let node = scene.master();
    let faults = scene.inject_into_each_step(Fault::lost_reply(), &node);
    let _agent = node.spawn(EAGER_AGENT);
    wait_for_mount(&node, &volume.id);
    scene.wait_for_marker(&volume);
    scene.expect_spent(&faults);
    let subject = format!("volume/{}", volume.id);
    wait_for_status(&node, &subject, "ok", "");
}

/// The list goes on showing one member's volume as free, and another's is free as well.
pub fn a_stale_list_gets_a_master_no_second_volume(scene: &Scene) {
    let listed = format!("{},z", scene.member);
    let volumes = [scene.member, "z"].map(|member| {
        let labels = &scene.labels;
        labels.create_volume("main", member, &listed, Default::default())
    });
    let node = scene.master();
    scene.configure(&node, &scene.labels.settings(&listed));
    let (_agent, hang) = scene.start_until(&node, "AttachVolume");
    let stale = Fault::stale().on(&node).of("DescribeVolumes");
    scene.cloud.inject(stale);
    scene.cloud.lift(hang);
    scene.wait_for_listings(&node, 3);
    scene.cloud.lift(stale);

    let (held, free): (Vec<_>, Vec<_>) = volumes.iter().partition(|it| scene.holder(it).is_some());
    assert_eq!((held.len(), free.len()), (1, 1));
    wait_for_mount(&node, &held[0].id);
    assert_eq!(scene.holder(free[0]), None);
}

pub fn a_replacement_finds_the_data_of_the_instance_before(scene: &Scene) {
    let volume = scene.volume();
    let old = scene.master();
    let _old_agent = old.spawn(AGENT);
    wait_for_mount(&old, &volume.id);
    let file = mount_point(&volume.id) + "/kept";
    old.sh(&format!("echo yes >{file}; sync {file}"));

    let new = scene.master();
    let agent = new.spawn(AGENT);
    agent.wait_for_log(&["waiting", &format!("{} is on", volume.id)]);
    scene.cloud.terminate(&old);
    wait_for_mount(&new, &volume.id);
    assert_eq!(new.read(&file), "yes\n");
}

pub fn a_shareable_disk_is_no_lock(scene: &Scene) {
    let options = VolumeOptions {
        multi_attach: true,
        ..Default::default()
    };
    let shareable = scene.volume_with("main", options);
    let events = scene.volume_with("events", Default::default());
    let node = scene.master();
    let agent = node.spawn(AGENT);
    agent.wait_for_log(&[&shareable.id, "skipped"]);
    wait_for_mount(&node, &events.id);
    assert_eq!(scene.holder(&shareable), None);
}

/// Hetzner allows a project one request a second, which its masters share with other programs.
/// docs/clouds.md promises 60 at first and then one in ten seconds, however eager the agent is.
pub fn waiting_stays_within_the_allowance(scene: &Scene) {
    let volume = scene.volume();
    let (node, rival) = (scene.master(), scene.master());
    scene.attach(&volume, &rival);
    let started = Instant::now();
    let _agent = node.spawn("kubeboot run --sync-interval 100ms");
    let count = || {
        let calls = scene.cloud.calls();
        calls.iter().filter(|call| call.node == node.number).count()
    };
    eventually("the first requests are spent", || count() >= 55);
    throughout(Duration::from_secs(8), "the agent keeps its pace", || {
        // A pass that has begun may end.
        count() <= 63 + started.elapsed().as_secs() as usize / 10
    });
}
