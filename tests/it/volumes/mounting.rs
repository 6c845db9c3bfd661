//! Checking, mounting and growing filesystems that exist.

use super::{MAIN_TAG, XFS_EVENTS_TAG};
use crate::fixtures::*;
use crate::lab::{Lab, Node, eventually};

fn size_in_mib(node: &Node, id: &str) -> u64 {
    node.sh(&format!(
        "df --output=size -m {} | tail -n1",
        mount_point(id)
    ))
    .parse()
    .unwrap()
}

#[test]
fn filesystems_grow_with_their_volumes() {
    let lab = Lab::new();
    let xfs = lab.disk("xfs");
    let ext4 = lab.disk("ext4");
    let node = metal_master(
        &lab,
        1,
        &[
            (&xfs, "filesystem: xfs, tags: {k8s.io/etcd/events: a/a}"),
            (&ext4, MAIN_TAG),
        ],
    );
    let _agent = node.spawn("kubeboot run --sync-interval 500ms");
    wait_for_file(&node, MAIN_LINK);
    wait_for_file(&node, EVENTS_LINK);
    assert_eq!(node.sh("findmnt -no FSTYPE /mnt/master-xfs"), "xfs");
    node.write("/mnt/master-ext4/kept", "before");

    xfs.grow_to_mib(1024);
    ext4.grow_to_mib(1024);
    eventually("XFS has grown while mounted", || {
        size_in_mib(&node, "xfs") > 900
    });

    // Where root lacks CAP_SYS_RESOURCE, ext4 grows only at its next mount.
    node.power_off();
    node.boot();
    let _agent = node.spawn("kubeboot run");
    wait_for_mount(&node, "ext4");
    wait_for_mount(&node, "xfs");
    eventually("ext4 has grown", || size_in_mib(&node, "ext4") > 900);
    assert_eq!(node.read("/mnt/master-ext4/kept"), "before");
    let report = plan(&node, "");
    report.expect_idle("volume/ext4", "ok", "ext4");
    report.expect_idle("volume/xfs", "ok", "xfs");
}

#[test]
fn fsck_repairs_what_is_safe_to_repair_and_the_rest_is_not_mounted() {
    let lab = Lab::new();
    let scratched = lab.disk("scratched");
    let broken = lab.disk("broken");
    let damage = |command| {
        format!(r#"mkfs.ext4 -q "$DISK"; printf '{command}\nssv state 2\n' | debugfs -wf- "$DISK""#)
    };
    scratched.prepare(&damage("sif <2> links_count 9"));
    broken.prepare(&damage("clri <2>"));
    let uuid = broken.uuid();
    let node = metal_master(
        &lab,
        1,
        &[
            (&scratched, MAIN_TAG),
            (&broken, "tags: {k8s.io/etcd/events: a/a}"),
        ],
    );

    let agent = node.spawn("kubeboot run");
    wait_for_mount(&node, "scratched");
    agent.wait_for_log(&["volume/broken", "e2fsck -f /dev/broken"]);
    assert!(!is_mounted(&node, "broken"));
    node.power_off();
    scratched.prepare(r#"e2fsck -fn "$DISK""#);
    assert_eq!(broken.uuid(), uuid);
}

/// etcd installs a leader's snapshot by such a rename.
#[test]
fn a_rename_that_nobody_syncs_outlives_a_power_cut() {
    let lab = Lab::new();
    let (ext4, xfs) = (lab.disk("main"), lab.disk("events"));
    let node = metal_master(&lab, 1, &[(&ext4, MAIN_TAG), (&xfs, XFS_EVENTS_TAG)]);
    let mut agent = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    wait_for_file(&node, EVENTS_LINK);
    agent.terminate();
    let volumes = ["main", "events"].map(mount_point);
    for path in &volumes {
        node.sh(&format!(
            "cd {path}; echo old >db; echo new >snapshot; sync -f .; mv snapshot db"
        ));
    }
    lab.cut_power(&[&node]);

    node.boot();
    let _agent = node.spawn("kubeboot run");
    for path in &volumes {
        let database = format!("{path}/db");
        wait_for_file(&node, &database);
        assert_eq!(node.read(&database).trim(), "new", "on {path}");
    }
}

#[test]
fn an_existing_mount_is_recognised_under_another_device_name() {
    let lab = Lab::new();
    let disk = lab.disk("main");
    let node = metal_master(&lab, 1, &[(&disk, MAIN_TAG)]);
    node.sh("mkfs.ext4 -q /dev/main; cp -a /dev/main /dev/alias; mkdir -p '/srv/etcd disk'; mount /dev/alias '/srv/etcd disk'");

    let _agent = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    assert_eq!(
        node.sh(&format!("readlink {MAIN_LINK}")),
        "/srv/etcd disk/k8s.io/manifests/etcd.manifest"
    );
    assert!(!is_mounted(&node, "main"));
}

#[test]
fn a_directory_is_used_only_once_its_storage_is_mounted() {
    let lab = Lab::new();
    let node = metal_master(&lab, 1, &[]);
    node.write(
        CONFIG,
        node.read(CONFIG) + &format!("  - {{id: main, directory: /srv/etcd, {MAIN_TAG}}}\n"),
    );
    node.sh("mkdir -p /srv/etcd");
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["volume/main", "/srv/etcd is not a mount point"]);
    assert_eq!(node.sh("ls -A /srv/etcd"), "");

    lab.disk("storage").plug(&node, "/dev/xvdu");
    node.sh("mkfs.ext4 -q /dev/xvdu; mount /dev/xvdu /srv/etcd");
    wait_for_file(&node, MAIN_LINK);
    assert!(node.exists("/srv/etcd/k8s.io/etcd/main.yaml"));
}

#[test]
fn a_disk_that_comes_late_is_waited_for_by_name() {
    let site = Site::metal();
    let node = site.boot_master(1);
    site.main.disk.unplug();
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["volume/main", "waiting", "/dev/main"]);
    wait_for_mount(&node, "events");

    site.main.disk.plug(&node, "/dev/main");
    wait_for_file(&node, MAIN_LINK);
    wait_for_file(&node, EVENTS_LINK);
}

#[test]
fn a_volume_is_mounted_under_mnt_disks_where_mnt_is_read_only() {
    let lab = Lab::new();
    let node = metal_master(&lab, 1, &[(&lab.disk("main"), MAIN_TAG)]);
    node.sh(
        "mount -t tmpfs mnt /mnt; mkdir /mnt/disks; mount -o remount,ro /mnt
         mount -t tmpfs disks /mnt/disks",
    );
    let _agent = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    assert_eq!(
        node.sh("findmnt -no TARGET /dev/main"),
        "/mnt/disks/master-main"
    );
    let manifest = node.read(MAIN_LINK);
    assert!(manifest.contains("/mnt/disks/master-main/"), "{manifest}");
}
