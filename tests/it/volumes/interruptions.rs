//! Signals and power cuts in the middle of a mkfs.

use std::time::Duration;

use crate::fixtures::*;
use crate::lab::{Disk, Lab, Node, throughout};

fn master_with_one_disk(lab: &Lab, filesystem: &str) -> (Node, Disk) {
    let disk = lab.disk("main");
    let keys = format!("filesystem: {filesystem}, tags: {{k8s.io/etcd/main: a/a}}");
    (metal_master(lab, 1, &[(&disk, &keys)]), disk)
}

/// Holds mkfs back until `/run/go` exists, and counts its starts in `/run/mkfs`.
fn gate_mkfs(node: &Node) {
    wrap_tool(
        node,
        "mkfs.ext4",
        r#"echo started >>/run/mkfs; until [[ -e /run/go ]]; do sleep 0.05; done; exec "$real" "$@""#,
    );
}

/// `unfinish` takes back the last write of a mkfs, which leaves what a cut just before it would.
fn recovers_from_a_power_cut(filesystem: &str, unfinish: &str) {
    let lab = Lab::new();
    let (node, disk) = master_with_one_disk(&lab, filesystem);
    let tool = format!("mkfs.{filesystem}");
    let cut_short =
        format!(r#""$real" "$@"; [[ $1 != -V ]] || exit 0; {unfinish}; touch /run/cut; sleep 600"#);
    wrap_tool(&node, &tool, &cut_short);
    let _agent = node.spawn("kubeboot run");
    wait_for_file(&node, "/run/cut");
    node.power_off();

    node.boot();
    node.sh(&format!("rm /root/bin/{tool}"));
    let agent = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    agent.wait_for_log(&["format /dev/main", "interrupted"]);
    node.power_off();
    assert_eq!(disk.filesystem(), filesystem);

    // The same damage to a finished filesystem is no licence to format.
    disk.overwrite(0, &[0; 4096]);
    node.boot();
    plan(&node, "").expect_idle("volume/main", "blocked", "superblock");
}

#[test]
fn a_power_cut_during_mkfs_ext4_recovers_unattended() {
    recovers_from_a_power_cut(
        "ext4",
        "dd if=/dev/zero of=/dev/main bs=1k seek=1 count=1 conv=fsync",
    );
}

#[test]
fn a_power_cut_during_mkfs_xfs_recovers_unattended() {
    recovers_from_a_power_cut(
        "xfs",
        r"printf '\1' | dd of=/dev/main bs=1 seek=126 conv=fsync",
    );
}

#[test]
fn a_mkfs_that_outlives_a_killed_agent_is_waited_for() {
    let lab = Lab::new();
    let (node, _) = master_with_one_disk(&lab, "ext4");
    gate_mkfs(&node);
    let mut first = node.spawn("kubeboot run");
    wait_for_file(&node, "/run/mkfs");
    first.kill();

    let second = node.spawn("kubeboot run");
    second.wait_for_log(&["volume/main", "lock"]);
    node.sh("touch /run/go");
    wait_for_file(&node, MAIN_LINK);
    assert_eq!(node.read("/run/mkfs"), "started\n");
}

#[test]
fn sigterm_lets_a_mkfs_finish() {
    let lab = Lab::new();
    let (node, disk) = master_with_one_disk(&lab, "ext4");
    gate_mkfs(&node);
    let mut agent = node.spawn("kubeboot run");
    wait_for_file(&node, "/run/mkfs");
    agent.signal("TERM");
    throughout(Duration::from_secs(2), "the agent waits for mkfs", || {
        agent.is_running()
    });

    node.sh("touch /run/go");
    assert_eq!(agent.wait(), Some(0));
    disk.prepare(r#"e2fsck -fn "$DISK""#);
    assert_eq!(plan(&node, "").actions_for("volume/main"), ["mount"]);
}

#[test]
fn a_hung_mkfs_holds_up_no_other_volume() {
    let site = Site::metal();
    let node = site.boot_master(1);
    wrap_tool(
        &node,
        "mkfs.ext4",
        r#"[[ $* != */dev/main* ]] || sleep 600; exec "$real" "$@""#,
    );
    let _agent = node.spawn("kubeboot run");
    wait_for_mount(&node, "events");
    assert!(!is_mounted(&node, "main"));
}

#[test]
fn a_failed_mkfs_is_reported_and_tried_again() {
    let lab = Lab::new();
    let (node, _) = master_with_one_disk(&lab, "ext4");
    wrap_tool(&node, "mkfs.ext4", "echo out of inodes >&2; exit 1");
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["volume/main", "failed", "out of inodes"]);
    node.sh("rm /root/bin/mkfs.ext4");
    wait_for_file(&node, MAIN_LINK);
}
