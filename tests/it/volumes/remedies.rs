//! Each remedy for a volume, followed to the letter.

use super::{EAGER_AGENT, MAIN_TAG, row::wait_for_row};
use crate::fixtures::*;
use crate::lab::{Disk, Fault, Lab, Node, VolumeOptions};

#[test]
fn the_remedies_for_a_disk_that_is_not_mounted_work() {
    let lab = Lab::new();
    let names = [
        "foreign", "luks", "ext4", "xfs", "erased", "taken", "held", "small",
    ];
    let disks = names.map(|name| lab.disk(name));
    let [foreign, luks, ext4, xfs, erased, _, held, small] = &disks;
    foreign.prepare(r#"mkswap "$DISK""#);
    luks.fill_with_noise();
    for damaged in [ext4, erased] {
        damaged.prepare(
            r#"mkfs.ext4 -q "$DISK"; printf 'clri <2>\nssv state 2\n' | debugfs -wf- "$DISK""#,
        );
    }
    xfs.prepare(r#"mkfs.xfs -q "$DISK"; xfs_db -x -c 'sb 0' -c 'addr rootino' -c 'write -d core.magic 0' "$DISK""#);
    held.prepare(r#"mkfs.ext4 -q "$DISK""#);
    small.prepare(r#"truncate -s 8M "$DISK""#);
    small.grow_to_mib(8);
    let node = metal_master(&lab, 1, &disks.each_ref().map(|disk| (disk, "")));
    node.write(
        CONFIG,
        node.read(CONFIG) + "  - {id: plain, directory: /srv/bob's etcd}\n",
    );
    node.sh(r#"mkdir -p "/srv/bob's etcd" /mnt/master-taken /srv/held; mount -t tmpfs none /mnt/master-taken"#);
    let _holder = node.spawn(
        "unshare --mount sh -c 'mount /dev/held /srv/held; touch /run/held; exec sleep 600'",
    );
    wait_for_file(&node, "/run/held");
    let _agent = node.spawn("kubeboot run");

    wait_for_row(&node, "foreign", "blocked", "swap").follow("kubeboot volume format");
    wait_for_row(&node, "luks", "blocked", "normal for a new LUKS")
        .follow("kubeboot volume format");
    wait_for_row(&node, "erased", "failed", "erase it").follow("kubeboot volume format");
    wait_for_row(&node, "xfs", "failed", "xfs_repair").follow("flock");
    repair_at_a_terminal(
        &node,
        wait_for_row(&node, "ext4", "failed", "e2fsck -f").command("flock"),
    );
    wait_for_row(&node, "taken", "blocked", "something else").follow("umount");
    wait_for_row(&node, "held", "waiting", "to be released").end_listed_processes("grep");
    wait_for_row(&node, "plain", "blocked", "not a mount point").follow("touch");
    wait_for_row(&node, "small", "blocked", "at least 512 MiB");
    small.grow_to_mib(512);

    for id in names.into_iter().chain(["plain"]) {
        wait_for_row(&node, id, "ok", "");
    }
}

/// e2fsck asks before each repair, and `a` answers yes to all. Its status is 1 when it has repaired
/// something. `script` keeps all the input that it is given in memory, so `yes` must not feed it.
fn repair_at_a_terminal(node: &Node, command: &str) {
    node.run(&format!("echo a | script -qec '{command}' /dev/null"))
        .expect_code(1)
        .expect_says("WAS MODIFIED");
}

#[test]
fn the_remedies_for_a_mounted_volume_work() {
    let lab = Lab::new();
    let [main, theirs, storage] = ["main", "theirs", "storage"].map(|name| lab.disk(name));
    let node = metal_master(
        &lab,
        1,
        &[
            (&main, &format!("filesystem: xfs, {MAIN_TAG}")),
            (&theirs, ""),
        ],
    );
    storage.plug(&node, "/dev/storage");
    node.write(
        CONFIG,
        node.read(CONFIG) + "  - {id: storage, directory: /srv/storage}\n",
    );
    node.sh("mkdir -p '/srv/their disk' /srv/storage
             mkfs.ext4 -q /dev/theirs; mount /dev/theirs '/srv/their disk'
             mkfs.xfs -q /dev/storage; mount /dev/storage /srv/storage");
    let _agent = node.spawn(EAGER_AGENT);
    wait_for_file(&node, MAIN_LINK);

    node.sh("mount -o remount,ro '/srv/their disk'");
    wait_for_row(&node, "theirs", "blocked", "read-only").follow("mount -o");
    wait_for_row(&node, "theirs", "ok", "their disk");

    node.sh("mount -t tmpfs none '/srv/their disk'");
    wait_for_row(&node, "theirs", "blocked", "leads elsewhere").follow("umount");
    wait_for_row(&node, "theirs", "ok", "their disk");

    theirs.shut_down_filesystem();
    wait_for_row(&node, "theirs", "blocked", "did not mount").follow("umount");
    wait_for_row(&node, "theirs", "ok", "/mnt/master-theirs");

    storage.shut_down_filesystem();
    wait_for_row(&node, "storage", "blocked", "did not mount").follow("umount");
    node.sh("fsck /dev/storage; mount /dev/storage /srv/storage");
    wait_for_row(&node, "storage", "ok", "/srv/storage");

    errors_in_a_filesystem_that_goes_on_are_checked_at_the_operators_word(&node);
    a_process_that_keeps_a_dead_filesystem_busy_is_found(&node, &main);
}

fn errors_in_a_filesystem_that_goes_on_are_checked_at_the_operators_word(node: &Node) {
    // The kernel notices the damaged inode when it is looked up.
    node.sh("flock /dev/theirs sh -ec '
               touch /mnt/master-theirs/file
               until umount /mnt/master-theirs; do sleep 0.1; done
               debugfs -w -R \"sif file links_count 0\" /dev/theirs
               mount -o errors=continue /dev/theirs /mnt/master-theirs'");
    assert!(!node.run("stat /mnt/master-theirs/file").succeeded());
    wait_for_row(node, "theirs", "blocked", "has found errors").follow("umount");
    wait_for_row(node, "theirs", "ok", "/mnt/master-theirs");
}

fn a_process_that_keeps_a_dead_filesystem_busy_is_found(node: &Node, disk: &Disk) {
    let _shell = node.spawn("sh -c 'cd /mnt/master-main/k8s.io; touch /run/busy; exec sleep 600'");
    wait_for_file(node, "/run/busy");
    disk.shut_down_filesystem();
    wait_for_row(node, "main", "failed", "cannot unmount").end_listed_processes("find");
    wait_for_row(node, "main", "ok", "xfs");
}

#[test]
fn the_remedies_for_ebs_volumes_work_as_printed() {
    let site = Site::aws();
    let cloud = site.cloud();
    let node = site.boot_master(1);
    let copy = cloud.volume(&volume_tags("main", "a/a"));
    cloud.tag(&site.events, "k8s.io/etcd/events", "a");
    cloud.inject(Fault::stuck_attaching().times(1));
    let _agent = node.spawn(EAGER_AGENT);

    wait_for_row(
        &node,
        &copy.id,
        "blocked",
        "remove the k8s.io/etcd/<key> tags from the copies",
    );
    cloud.untag(&copy, "k8s.io/etcd/main");
    let stuck = wait_for_row(&node, &site.main.id, "blocked", "attaching for more than");
    let [status, _wait] = commands("A stuck attachment");
    node.run(&status)
        .expect_code(1)
        .expect_says(stuck.command("aws ec2"));
    stuck.follow("aws ec2");
    wait_for_row(&node, &site.main.id, "ok", "ext4");

    wait_for_row(
        &node,
        &site.events.id,
        "blocked",
        "this volume's member, then all members",
    );
    cloud.tag(&site.events, "k8s.io/etcd/events", "a/a");
    wait_for_row(&node, &site.events.id, "ok", "ext4");

    let stray = cloud.volume(&volume_tags("main", "b/a,b"));
    cloud.attach(&stray, &node, "/dev/xvdf");
    wait_for_row(&node, &stray.id, "blocked", "belongs to member b").follow("aws ec2");
    assert_eq!(cloud.attached_to(&stray), None);

    let options = VolumeOptions {
        from_snapshot: true,
        ..Default::default()
    };
    cloud.inject(Fault::deny().of("AttachVolume"));
    let restored = cloud.volume_with(&volume_tags("cilium", "a/a"), options);
    wait_for_row(
        &node,
        &restored.id,
        "failed",
        "allow the instance's role ec2:AttachVolume",
    );
    cloud.clear_faults();
    wait_for_row(&node, &restored.id, "blocked", "snapshot").follow("kubeboot volume format");
    wait_for_row(&node, &restored.id, "ok", "ext4");
}
