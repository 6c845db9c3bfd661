//! The member list, where labels hold none.

use super::scene::{AGENT, Scene};
use crate::fixtures::*;
use crate::lab::VolumeOptions;

pub fn nothing_is_founded_until_the_spec_and_the_volumes_agree(scene: &Scene) {
    let create = |member: &str, zone| {
        let options = VolumeOptions {
            zone,
            ..Default::default()
        };
        scene.labels.create_volume("main", member, "", options)
    };
    let volume = scene.volume();
    let node = scene.master();
    node.sh("kubeboot pki init /etc/kubernetes/pki/etcd");
    let mut settings = scene.labels.settings("");
    settings.as_object_mut().unwrap().remove("etcdMembers");
    settings["syncInterval"] = "2s".into();
    scene.configure(&node, &settings);
    let expect_to_wait = || {
        let subject = format!("volume/{}", volume.id);
        wait_for_status(&node, &subject, "waiting", "for the member list");
        scene.wait_for_listings(&node, 2);
        scene.expect_unused(&volume, &node);
        assert!(!node.exists(MAIN_LINK));
    };
    let mut agent = node.spawn(AGENT);
    expect_to_wait();
    agent.terminate();

    // kops has made only two of the three volumes so far.
    create("y", 'b');
    let spec = cluster_spec(3, "3.5.16");
    put_in_shared_store(&scene.cloud.lab, "main/control/etcd-cluster-spec", &spec);
    settings["etcdBackupStore"] = "file:///share/backups".into();
    scene.configure(&node, &settings);
    let mut agent = node.spawn(AGENT);
    expect_to_wait();

    create("z", 'c');
    wait_for_mount(&node, &volume.id);
    // One of three cannot found a cluster.
    let row = wait_for_status(&node, "etcd/main", "waiting", "z does not answer");
    assert!(!etcd_may_start(&node), "{row:?}");

    // From now on the volume has the list.
    agent.terminate();
    settings.as_object_mut().unwrap().remove("etcdBackupStore");
    scene.configure(&node, &settings);
    let _agent = node.spawn(AGENT);
    wait_for_status(&node, "etcd/main", "waiting", "z does not answer");
}
