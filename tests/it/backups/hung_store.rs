//! A store that hangs, or is not mounted.

use serde_json::json;

use super::support::*;
use crate::fixtures::*;
use crate::lab::{Cloud, Disk, eventually};

const STORE: &str = "/mnt/store";

/// Freezes the store as soon as a new snapshot has begun to arrive.
fn hang_during_a_backup(store: &Disk) {
    store.hang_after(&format!(
        "touch /root/mark
         until [[ $(find {STORE}/backups -name etcd.backup.gz -newer /root/mark -size -5M) ]]; do
           ((SECONDS < 90)) || exit 1
           sleep 0.01
         done"
    ));
}

#[test]
fn a_frozen_store_fails_the_backup_and_etcd_goes_on_taking_writes() {
    let mut masters = Masters::on(Platform::Metal)
        .with("etcdBackupStore", format!("file://{STORE}/backups"))
        .with("etcdClusters", json!({"main": {"quotaBytes": 64 << 20}}))
        .with("syncInterval", "1s");
    masters.add("a", "a");
    masters.volume("a").disk.grow_to_mib(1024);
    let node = masters.node("a").clone();
    let store = masters.lab.disk("store");
    store.plug(&node, "/dev/store");
    node.sh(&format!("mkfs.ext4 -q /dev/store; mkdir {STORE}"));
    masters.start("a");
    a_bare_mount_point_is_no_empty_store(&masters);
    wait_for_verified_backup(&masters);
    an_unmounted_store_takes_no_backup(&mut masters);

    put_noise(&node, "noise", 30).expect_code(0);
    masters.settings["etcdBackupInterval"] = "15s".into();
    masters.start_agents("a");
    hang_during_a_backup(&store);
    let listed = names(&node);
    eventually("the database is full", || {
        put_noise(&node, "churn", 4).says("database space exceeded")
    });

    masters.wait_for_log(&[
        "backup/main: failed",
        "gave up the snapshot",
        "the store hangs",
    ]);
    eventually("writes resume", || {
        masters.etcd("a").etcdctl("put again yes")
    });
    assert_eq!(masters.etcd("a").etcdctl("alarm list").text(), "");
    masters
        .kubeboot("a", "status")
        .expect_code(1)
        .expect_says("the store hangs");
    masters
        .kubeboot("a", "history")
        .expect_says("FAILED to take a backup");
    let stuck_threads =
        "cat /proc/$(</run/kubeboot/agent.lock)/task/*/status | grep -c '^State:.D'";
    eventually(
        "one thread waits for the store for backups, and one for the stream",
        || ["1", "2"].contains(&node.run(stuck_threads).stdout.trim()),
    );
    assert_eq!(names(&node), listed);

    store.resume();
    eventually("backups resume", || names(&node).last() > listed.last());
}

fn a_bare_mount_point_is_no_empty_store(masters: &Masters) {
    let node = masters.node("a");
    masters.wait_for_log(&[
        "etcd/main",
        "/mnt/store is an empty directory",
        "mkdir -p /mnt/store/backups/main",
    ]);
    assert!(!node.exists(MAIN_LINK));
    node.sh(&format!("mount /dev/store {STORE}"));
}

fn an_unmounted_store_takes_no_backup(masters: &mut Masters) {
    let node = masters.node("a").clone();
    masters.stop_agents("a");
    node.write(
        "/etc/fstab",
        format!("/dev/store {STORE} ext4 nofail 0 0\n"),
    );
    node.sh(&format!("umount {STORE}; touch {STORE}/not-mounted"));
    masters.start_agents("a");
    masters.wait_for_log(&["backup/main: blocked", "/etc/fstab lists /mnt/store"]);
    for command in ["backup create main", "backup list main"] {
        masters
            .kubeboot("a", command)
            .expect_code(1)
            .expect_says("is the store mounted?");
    }
    assert!(!node.exists(&format!("{STORE}/backups")));

    node.sh(&format!("mount {STORE}"));
    wait_for_verified_backup(masters);
    let elsewhere = "--etcd-backup-store file:///srv/backups";
    node.sh("mkdir /srv");
    assert_eq!(
        plan(&node, elsewhere).actions_for("backup/main"),
        ["backup"],
        "a new store need not exist"
    );
}

#[test]
fn an_upload_to_s3_that_hangs_is_given_up() {
    let masters = Masters::on(Platform::Aws).with("etcdBackupStore", "s3://backups/demo");
    masters.cloud().create_bucket("backups");
    let masters = single(masters);
    let node = masters.node("a");
    put_noise(node, "noise", 24).expect_code(0);
    let listed = names(node);

    // Every connection goes silent after a megabyte, so only the parts hang.
    let rule = format!(
        "ip daddr {} ct original bytes > 1000000 drop",
        Cloud::ADDRESS
    );
    let table = format!(
        "table ip hang {{\n chain out {{\n type filter hook output priority 0\n {rule}\n }}\n}}\n"
    );
    node.run_with_input("nft -f -", table).expect_code(0);
    masters
        .kubeboot("a", "backup create main")
        .expect_code(1)
        .expect_says("gave up the snapshot");
    assert_eq!(masters.cloud().count("AbortMultipartUpload"), 1);
    assert_eq!(names(node), listed);
    masters
        .kubeboot("a", "history")
        .expect_says("FAILED to take a backup");
}
