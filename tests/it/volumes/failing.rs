//! Filesystems that die, and disks that fail, hang or vanish.

use std::time::Duration;

use super::{EAGER_AGENT, MAIN_TAG, XFS_EVENTS_TAG, row::wait_for_row};
use crate::fixtures::*;
use crate::lab::{Disk, Etcd, Lab, Node, eventually, throughout};

#[track_caller]
fn wait_until_writable(node: &Node, id: &str) {
    let path = mount_point(id);
    eventually(&format!("volume {id} takes writes"), || {
        // The agent may unmount it at any moment, so the file must be found on the volume.
        node.run(&format!(
            "mountpoint -q {path}; probe=$(mktemp -p {path}); echo x | dd of=$probe conv=fsync
             device=$(stat -c %d $probe); rm $probe; test $device != $(stat -c %d {path}/..)"
        ))
    });
}

/// A write to `etcd` is acknowledged, and then `fault` strikes its volume. The same member comes
/// back with that write.
#[track_caller]
fn survives(etcd: &Etcd, key: &str, fault: impl FnOnce()) {
    let identity = etcd.identity();
    etcd.put(key, "kept");
    fault();
    eventually(&format!("etcd takes writes after {key}"), || {
        etcd.etcdctl("put after 1")
    });
    assert_eq!(
        (etcd.get(key).as_str(), etcd.identity()),
        ("kept", identity)
    );
}

#[test]
fn etcd_comes_back_unattended_from_a_dead_filesystem_and_an_unplugged_disk() {
    let lab = Lab::new();
    let ext4 = lab.disk("main");
    let xfs = lab.disk("events");
    let node = metal_master(&lab, 1, &[(&ext4, MAIN_TAG), (&xfs, XFS_EVENTS_TAG)]);
    node.start_kubelet();
    let agent = node.spawn("kubeboot run --kubeconfig none");
    let main = node.etcd(Etcd::MAIN);
    let events = node.etcd(Etcd::EVENTS);
    main.wait_until_serving();
    events.wait_until_serving();

    let main_process = || node.sh("ss -Hltnp 'sport = 4001' | grep -o 'pid=[0-9]*'");
    let bystander = main_process();
    survives(&events, "shutdown", || {
        xfs.shut_down_filesystem();
        agent.wait_for_log(&["volume/events", "unmount", "filesystem is dead"]);
    });
    assert_eq!(main_process(), bystander);

    survives(&main, "shutdown", || {
        ext4.shut_down_filesystem();
        agent.wait_for_log(&["volume/main", "stop etcd by removing", MAIN_LINK]);
    });
    survives(&events, "unplugging", || {
        xfs.yank();
        wait_for_row(&node, "events", "failed", "/dev/events is gone");
        assert!(!is_mounted(&node, "events") && !node.exists(EVENTS_LINK));
        xfs.plug(&node, "/dev/events");
    });
    eventually("the node has converged", || node.run("kubeboot status"));
}

/// Such a kubelet stops no pod, and an idle etcd does not notice that its filesystem has died.
#[test]
fn a_dead_filesystem_is_freed_under_a_kubelet_that_has_never_reached_its_api_server() {
    let lab = Lab::new();
    let disk = lab.disk("main");
    let node = metal_master(&lab, 1, &[(&disk, MAIN_TAG)]);
    node.start_kubelet_for(&node.api());
    let agent = node.spawn(EAGER_AGENT);
    let main = node.etcd(Etcd::MAIN);
    main.wait_until_serving();

    let wait_until_stored = |key: &str| {
        let database = "/mnt/master-main/var/etcd/data/member/snap/db";
        eventually("etcd has nothing left to write", || {
            node.run(&format!("grep -qa {key} {database} && sleep 1"))
        });
    };
    survives(&main, "shutdown", || {
        wait_until_stored("shutdown");
        disk.shut_down_filesystem();
        agent.wait_for_log(&["volume/main", "stop etcd's containers"]);
    });
    survives(&main, "unplugging", || {
        wait_until_stored("unplugging");
        disk.yank();
        eventually("etcd has stopped", || node.run("! pgrep -x etcd"));
        disk.plug(&node, "/dev/main");
    });
}

#[test]
fn a_filesystem_that_keeps_dying_is_mounted_again_three_times_and_then_blocks() {
    let lab = Lab::new();
    let disk = lab.disk("main");
    let node = metal_master(&lab, 1, &[(&disk, MAIN_TAG)]);
    let mut agent = node.spawn(EAGER_AGENT);
    wait_for_file(&node, MAIN_LINK);
    agent.terminate();
    only_the_pods_of_the_dead_volume_are_stopped(&node, &disk);

    wrap_tool(
        &node,
        "e2fsck",
        r#"echo "$1" >>/run/checks; exec "$real" "$@""#,
    );
    let mut agent = node.spawn(EAGER_AGENT);
    wait_until_writable(&node, "main");
    assert_eq!(
        node.sh("ls /etc/kubernetes/manifests | grep -v ^etcd"),
        "kubeboot-scratch-other.manifest\ntheirs.yaml"
    );
    assert_eq!(node.sh("sort -u /run/checks"), "-pf");

    node.sh("mount -o remount,abort /mnt/master-main");
    wait_until_writable(&node, "main");

    // The disk is back before the agent has seen it go. The count outlives the agent.
    agent.terminate();
    disk.yank();
    disk.plug(&node, "/dev/main");
    let agent = node.spawn(EAGER_AGENT);
    agent.wait_for_log(&["volume/main: ok"]);
    wait_until_writable(&node, "main");

    disk.shut_down_filesystem();
    let row = wait_for_row(&node, "main", "blocked", "died each time");
    assert!(!is_mounted(&node, "main") && !node.exists(MAIN_LINK));
    row.follow("rm ");
    wait_for_file(&node, MAIN_LINK);
}

fn only_the_pods_of_the_dead_volume_are_stopped(node: &Node, disk: &Disk) {
    node.write(
        "/run/kubeboot/scratch-ours.manifest",
        r#"{"path": "/mnt/master-main/scratch"}"#,
    );
    node.write(
        "/run/kubeboot/scratch-other.manifest",
        r#"{"path": "/mnt/master-main2/scratch"}"#,
    );
    node.sh("cd /etc/kubernetes/manifests
             ln -s /mnt/master-main/pod.yaml theirs.yaml
             for key in ours other; do ln -s /run/kubeboot/scratch-$key.manifest kubeboot-scratch-$key.manifest; done");
    disk.shut_down_filesystem();
    assert_eq!(
        plan(node, "").actions_for("volume/main"),
        ["stop-pods", "unmount"]
    );
    assert!(node.exists(MAIN_LINK), "the dry run removed the link");
}

#[test]
fn a_disk_that_fails_reads_while_idle_is_shown_as_failed_until_it_is_back() {
    let lab = Lab::new();
    let disk = Disk::fallible(&lab, "main");
    let node = metal_master(&lab, 1, &[(&disk, MAIN_TAG)]);
    let agent = node.spawn(EAGER_AGENT);
    wait_for_file(&node, MAIN_LINK);
    wait_for_row(&node, "main", "ok", "ext4");
    // With nothing left to write, the filesystem does not notice.
    node.sh("sync --file-system /mnt/master-main");

    disk.fail();
    wait_for_row(&node, "main", "failed", "Input/output error");
    node.run("kubeboot status").expect_code(1);
    disk.mend();
    wait_for_row(&node, "main", "ok", "ext4");

    // A write during the failure aborts the journal. No mount is spent on it until the disk reads
    // again.
    let unmounts = || agent.logs().matches("unmount /mnt/master-main (").count();
    let before = unmounts();
    disk.fail();
    assert!(
        !node
            .run("touch /mnt/master-main/lost; sync /mnt/master-main/lost")
            .succeeded()
    );
    wait_for_row(&node, "main", "failed", "Input/output error");
    throughout(Duration::from_secs(2), "it stays mounted", || {
        unmounts() == before
    });
    disk.mend();
    wait_until_writable(&node, "main");
    wait_for_row(&node, "main", "ok", "ext4");
    assert_eq!(unmounts(), before + 1);
}

#[test]
fn a_disk_that_hangs_is_named_ties_up_one_thread_and_holds_up_no_other() {
    let site = Site::metal();
    let node = site.boot_master(1);
    let hang = "echo probed >>/run/probes; until [[ -e /run/go ]]; do sleep 0.2; done";
    wrap_tool(
        &node,
        "blkid",
        &format!(r#"if [[ $* == */dev/main* ]]; then {hang}; fi; exec "$real" "$@""#),
    );
    let _agent = node.spawn("kubeboot run");
    wait_for_row(&node, "main", "unknown", "reading it hangs");
    wait_for_file(&node, EVENTS_LINK);
    throughout(Duration::from_secs(2), "no second read has begun", || {
        node.read("/run/probes") == "probed\n"
    });

    node.sh("touch /run/go");
    wait_for_file(&node, MAIN_LINK);
}

#[test]
fn a_copy_of_a_mounted_disk_puts_back_what_it_held() {
    let lab = Lab::new();
    let node = lab.boot(1);
    let disk = lab.disk("main");
    disk.plug(&node, "/dev/main");
    node.sh("mkfs.ext4 -q /dev/main; mount /dev/main /mnt; echo old >/mnt/file");
    let copy = disk.copy("copy");
    node.sh("echo new >/mnt/file; umount /mnt");

    disk.restore_from(&copy);
    assert_eq!(node.sh("mount /dev/main /mnt; cat /mnt/file"), "old");
}
