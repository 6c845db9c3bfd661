//! Losing nodes and disks, with a client that writes throughout.

use std::time::Duration;

use crate::fixtures::*;
use crate::lab::{Writer, eventually, throughout};

#[test]
fn on_metal_a_cluster_outlives_its_nodes_and_disks() {
    outlives_its_nodes_and_disks(Platform::Metal);
}

#[test]
fn on_aws_a_cluster_outlives_its_nodes_and_disks() {
    outlives_its_nodes_and_disks(Platform::Aws);
}

fn outlives_its_nodes_and_disks(platform: Platform) {
    let mut masters = Masters::on(platform)
        .with("syncInterval", "5s")
        .three()
        .running();
    let writer = Writer::start(masters.node("a"));
    let cluster = masters.cluster_id("a");

    a_silent_member_stays_and_its_disk_brings_it_back_at_a_new_address(&mut masters, platform);
    // On metal each member takes its turn, so that a wrong one cannot be removed unnoticed.
    for member in if platform == Platform::Metal {
        &["b", "a", "c"][..]
    } else {
        &["b"]
    } {
        a_blank_disk_replaces_only_its_own_member(&mut masters, member);
    }
    for member in ["a", "b", "c"] {
        assert_eq!(masters.cluster_id(member), cluster);
        writer.expect_all_in(&masters.etcd(member));
    }
    two_blank_disks_of_three_change_nothing(&mut masters);
}

fn a_silent_member_stays_and_its_disk_brings_it_back_at_a_new_address(
    masters: &mut Masters,
    platform: Platform,
) {
    let ids = masters.wait_for_voters("a,b,c");
    let survivors = masters.etcd_processes("a,b");
    masters.replace_node("c");
    masters.agent("a").wait_for_log(&[
        "etcd/main",
        "waiting",
        "every voter to serve",
        "c does not answer",
    ]);
    masters.expect_membership_to_stay("a");

    masters.start("c");
    assert_eq!(masters.wait_for_voters("a,b,c"), ids);
    let address = masters.node("c").ip();
    assert!(
        served_certificate(masters.node("c"), 2380, &format!("{CA}.crt"))
            .contains(&format!("Address:{address}"))
    );
    for (member, pid) in ["a", "b"].iter().zip(&survivors) {
        let lookup = format!("grep -w {} /proc/{pid}/root/etc/hosts", host_name("c"));
        eventually("the running etcd sees the new address", || {
            masters.node(member).sh(&lookup).starts_with(&address)
        });
    }
    if platform == Platform::Metal {
        masters
            .agent("a")
            .wait_for_log(&[&format!("c has moved to {address}"), "peers"]);
        masters.start_agents("a,b");
    }
    assert_eq!(masters.etcd_processes("a,b"), survivors);
}

fn a_blank_disk_replaces_only_its_own_member(masters: &mut Masters, member: &str) {
    let mut before = masters.wait_for_voters("a,b,c");
    masters.replace_node_and_disks(member);
    masters.start(member);
    let mut after = masters.wait_for_voters("a,b,c");

    let old = before.remove(member).unwrap();
    let new = after.remove(member).unwrap();
    assert_eq!(after, before);
    masters.wait_for_log(&[&format!("remove member {member} ({old:x})")]);
    masters.wait_for_log(&[&format!("promote learner {member} ({new:x})")]);
}

fn two_blank_disks_of_three_change_nothing(masters: &mut Masters) {
    let survivor = masters.etcd_processes("c");
    masters.replace_node_and_disks("a");
    masters.replace_node_and_disks("b");
    masters.start_agents("a,b");
    for member in ["a", "b", "c"] {
        masters
            .agent(member)
            .wait_for_log(&["etcd/main", "blocked", "lost its quorum", "restore"]);
    }
    masters
        .kubeboot("a", &format!("etcd found main --confirm {CLUSTER}"))
        .expect_code(1)
        .expect_says("c holds cluster");
    throughout(Duration::from_secs(2), "no etcd starts", || {
        ["a", "b"]
            .iter()
            .all(|member| !etcd_may_start(masters.node(member)))
    });
    assert_eq!(masters.etcd_processes("c"), survivor);
}

#[test]
fn a_member_that_lost_its_log_rejoins_though_every_reply_from_etcd_is_lost() {
    let mut masters = Masters::on(Platform::Metal).three().running();
    let writer = Writer::start(masters.node("a"));
    let before = masters.wait_for_voters("a,b,c");
    masters.make_leader("a", "a,b,c");
    let script = masters.lab.share_copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lose_replies.py"),
        "relay",
    );
    let relay = masters.node("a").spawn(&format!("python3 {script}"));
    relay.wait_for_log(&["relaying"]);
    masters.start_agents("a");

    masters.power_off("c");
    let node = masters.node("c").clone();
    let data = masters.data_dir("c");
    node.boot();
    let database = node.sh(&format!(
        "mount /dev/main /mnt/master-main; rm -r {data}/member/wal; cksum <{data}/member/snap/db; umount /dev/main"
    ));
    masters.start("c");

    let after = masters.wait_for_voters("a,b,c");
    assert_eq!([after["a"], after["b"]], [before["a"], before["b"]]);
    assert_ne!(after["c"], before["c"]);
    relay.wait_for_log(&["promote"]);
    assert_eq!(
        relay.logs(),
        "relaying\nlost the reply to remove\nlost the reply to add\nlost the reply to promote\n"
    );
    masters.wait_until_converged("a,b,c");
    writer.expect_all_in(&masters.etcd("c"));

    let aside = node.sh(&format!("ls -d {data}?*"));
    assert_eq!(node.sh(&format!("cksum <{aside}/member/snap/db")), database);
    masters.agent("c").wait_for_log(&[&aside]);
}

#[test]
fn a_volume_that_is_mounted_without_its_log_starts_no_etcd_under_the_old_id() {
    let mut masters = Masters::on(Platform::Metal).three().running();
    let before = masters.wait_for_voters("a,b,c");
    masters.power_off("c");
    masters.boot_without_log("c");
    masters.start_kubelets("c");
    let node = masters.node("c").clone();
    let log = masters.data_dir("c") + "/member/wal";
    eventually("etcd has given up, or begun a new log", || {
        node.exists(&log)
            || node
                .run("grep -r 'cannot fetch cluster info' /var/log/pods")
                .succeeded()
    });
    assert!(!node.exists(&log), "etcd has run under its old ID");

    masters.start_agents("c");
    assert_ne!(masters.wait_for_voters("a,b,c")["c"], before["c"]);
}

#[test]
fn a_replacement_goes_ahead_when_the_agent_beside_the_leader_is_silent() {
    let mut masters = Masters::on(Platform::Metal).three().running();
    masters.make_leader("b", "a,b,c");
    masters.stop_agents("b");
    masters.replace_node_and_disks("c");
    masters.start("c");
    masters
        .agent("a")
        .wait_for_log(&["waiting", "the agent beside the leader, b"]);
    masters
        .agent("a")
        .wait_for_log(&["move the leadership from b to a"]);
    masters.wait_for_voters("a,b,c");
}
