//! Backups that must not be restored, disks that are full, and the formats of other tools.

use super::support::*;
use crate::lab::{Node, usual_etcd_image};

const FOREIGN: &str = "2020-01-02T03:04:05Z-000001";

#[test]
fn bad_backups_and_full_disks_stop_nothing_and_etcd_managers_backup_restores() {
    let masters = single(with_directory_store());
    let node = masters.node("a");
    let etcd = masters.etcd("a");
    put_noise(node, "noise", 2).expect_code(0);
    let lease = etcd
        .etcdctl("lease grant 3600")
        .text()
        .split(' ')
        .nth(1)
        .unwrap()
        .to_owned();
    etcd.etcdctl(&format!("put leased yes --lease {lease}"))
        .expect_code(0);
    let backup = back_up(node);
    let identity = etcd.identity();

    files_are_private_and_in_etcd_managers_layout(node, &backup);
    etcdutl_restores_our_backup(node, &backup);
    a_damaged_file_is_refused(node, &backup);
    a_sound_file_that_holds_no_database_is_refused(node);
    a_snapshot_file_that_is_not_whole_is_refused(node);
    a_backup_that_disagrees_with_its_record_is_marked(node, &backup);
    an_etcd_that_cannot_move_the_revision_is_refused(node, &backup);
    a_full_store_lists_no_backup(node);
    a_full_volume_is_warned_of_and_refuses_a_restore(node, &backup);
    wait_until_scratch_is_gone(&masters, "a");
    assert_eq!(etcd.identity(), identity);
    assert!(old_data(&masters, "a").is_empty());

    write_etcd_managers_backup(node);
    etcd.put("later", "lost");
    let last_seen = revision(&etcd);
    restore(node, FOREIGN).expect_code(0);
    assert_eq!(["leased", "later"].map(|key| etcd.get(key)), ["yes", ""]);
    etcd.etcdctl(&format!("lease timetolive {lease} --keys"))
        .expect_says("TTL(3600s)")
        .expect_says("[leased]");
    assert!(revision(&etcd) > last_seen);
    etcd.etcdctl(&format!("watch later --rev {last_seen}"))
        .expect_says("required revision has been compacted");

    // A copy of a database has no hash at its end.
    etcd.put("later", "lost");
    node.sh(&format!(
        "rm -r {}.old-*; head -c -32 /root/ours.db | gzip >/root/database.gz",
        masters.data_dir("a")
    ));
    restore(node, "--from-file /root/database.gz").expect_code(0);
    assert_eq!(["leased", "later"].map(|key| etcd.get(key)), ["yes", ""]);
}

fn a_snapshot_file_that_is_not_whole_is_refused(node: &Node) {
    for (script, words) in [
        ("true", "No such file"),
        ("echo text >given", "neither an etcd snapshot"),
        ("head -c 1048576 ours.db >given", "cut short"),
        ("head -c -1 ours.db >given", "the hash at its end"),
        (
            "cp /var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db given",
            "another program's database",
        ),
        ("gzip <ours.db | head -c -1000 >given", "cannot unpack"),
    ] {
        node.sh(&format!("cd /root; {script}"));
        restore(node, "--from-file /root/given")
            .expect_code(1)
            .expect_says(words);
    }
}

fn files_are_private_and_in_etcd_managers_layout(node: &Node, backup: &str) {
    assert_eq!(
        node.sh("find /share/backups -type f -printf '%m\n' | sort -u"),
        "600"
    );
    assert!(node.exists(&format!("{MAIN_BACKUPS}/control/etcd-cluster-created")));
    let meta = node
        .run(&format!("cat {MAIN_BACKUPS}/{backup}/_etcd_backup.meta"))
        .json();
    let version = usual_etcd_image().rsplit(':').next().unwrap().to_owned();
    let second = backup[..20]
        .parse::<jiff::Timestamp>()
        .unwrap()
        .as_second()
        .to_string();
    let spec = serde_json::json!({"memberCount": 1, "etcdVersion": version});
    assert_eq!(
        meta,
        serde_json::json!({"etcdVersion": version, "timestamp": second, "clusterSpec": spec})
    );
}

fn etcdutl_restores_our_backup(node: &Node, backup: &str) {
    node.sh(&format!(
        "gunzip <{MAIN_BACKUPS}/{backup}/etcd.backup.gz >/root/ours.db; etcdutl snapshot restore /root/ours.db --data-dir /root/ours"
    ));
    let _etcd = node.spawn(
        "etcd --data-dir /root/ours --listen-peer-urls http://127.0.0.1:12380 --log-level error",
    );
    let value = crate::lab::eventually("it serves", || {
        node.run("etcdctl get leased --print-value-only")
    });
    assert_eq!(value.text(), "yes");
}

/// A copy of a backup under another name, changed by a script that runs in its directory.
fn altered(node: &Node, backup: &str, number: u8, script: &str) -> String {
    let name = format!("2021-01-01T00:00:00Z-{number:06}");
    node.sh(&format!(
        "cp -r {MAIN_BACKUPS}/{backup} {MAIN_BACKUPS}/{name}; cd {MAIN_BACKUPS}/{name}; {script}"
    ));
    name
}

fn a_damaged_file_is_refused(node: &Node, backup: &str) {
    let overwrite = "printf damage | dd bs=1 seek=500000 conv=notrunc status=none";
    let cases = [
        (
            "truncate -s -1000 etcd.backup.gz".to_owned(),
            "does not decompress",
        ),
        (": >etcd.backup.gz".to_owned(), "damaged"),
        (
            format!("{overwrite} of=etcd.backup.gz"),
            "does not decompress",
        ),
        (
            format!("gunzip etcd.backup.gz; {overwrite} of=etcd.backup; gzip etcd.backup"),
            "the hash at its end",
        ),
        (
            "gunzip etcd.backup.gz; gzip -1 etcd.backup".to_owned(),
            "recorded checksum",
        ),
    ];
    for (number, (script, words)) in (1..).zip(cases) {
        let refusal = restore(node, &altered(node, backup, number, &script)).expect_code(1);
        refusal
            .expect_says("nothing was stopped")
            .expect_says(words);
    }
    let unfinished = altered(node, backup, 6, "rm _etcd_backup.meta");
    restore(node, &unfinished)
        .expect_code(1)
        .expect_says("no whole backup");

    let unreadable = altered(node, backup, 7, "echo '{' >_kubeboot.json");
    restore(node, &unreadable)
        .expect_code(1)
        .expect_says("_kubeboot.json");
    assert!(
        names(node).contains(&backup.to_owned()),
        "one bad record hides no other backup"
    );
}

fn a_sound_file_that_holds_no_database_is_refused(node: &Node) {
    // The second starts as a database does, so it is left to etcdutl to refuse it.
    for (number, start, words) in [
        (8, 0, "holds no etcd database"),
        (9, 20, "the scratch pod failed"),
    ] {
        let name = format!("2021-01-01T00:00:00Z-{number:06}");
        node.sh(&format!(
            "mkdir {MAIN_BACKUPS}/{name}; cd {MAIN_BACKUPS}/{name}; echo '{{}}' >_etcd_backup.meta
             cat <(head -c {start} /root/ours.db) <(head -c $((65536 - {start})) /dev/urandom) >/root/noise
             cat /root/noise <(openssl dgst -sha256 -binary /root/noise) | gzip >etcd.backup.gz"
        ));
        restore(node, &name)
            .expect_code(1)
            .expect_says("nothing was stopped")
            .expect_says(words);
    }
}

fn a_backup_that_disagrees_with_its_record_is_marked(node: &Node, backup: &str) {
    let name = altered(
        node,
        backup,
        11,
        r#"sed -i 's/"keys": 3/"keys": 4/' _kubeboot.json"#,
    );
    node.run(&format!("kubeboot backup verify main {name}"))
        .expect_code(1)
        .expect_says("3 keys, and 4 were recorded");
    node.run("kubeboot backup list main")
        .expect_says("DAMAGED: it restores with 3 keys");
}

fn an_etcd_that_cannot_move_the_revision_is_refused(node: &Node, backup: &str) {
    let refusal = restore(
        node,
        &format!("{backup} --etcd-image lab.invalid/etcd:3.5.9"),
    )
    .expect_code(1);
    refusal
        .expect_says("nothing was changed")
        .expect_says("cannot move the revision");
}

fn a_full_store_lists_no_backup(node: &Node) {
    node.sh("mkdir /root/small; mount -t tmpfs -o size=1m small /root/small");
    let store = "--etcd-backup-store file:///root/small/backups";
    node.run(&format!("kubeboot backup create main {store}"))
        .expect_code(1)
        .expect_says("No space left");
    assert_eq!(node.sh("find /root/small -type f"), "");
}

fn a_full_volume_is_warned_of_and_refuses_a_restore(node: &Node, backup: &str) {
    fill_volume(node, 20);
    restore(node, backup)
        .expect_code(1)
        .expect_says("nothing was changed")
        .expect_says("not enough free space");
    node.run("kubeboot backup verify main")
        .expect_code(1)
        .expect_says("not enough free space");
    assert!(
        list(node).last().unwrap()["verification"].is_null(),
        "a full disk says nothing about the backup"
    );
    node.run("kubeboot plan").expect_says("% full");
    node.sh(&format!("rm {FILLER}"));
}

fn write_etcd_managers_backup(node: &Node) {
    let meta = r#"{"etcdVersion":"3.5.9","timestamp":1577934245,"clusterSpec":{"memberCount":3,"etcdVersion":"3.5.9"}}"#;
    node.write(&format!("{MAIN_BACKUPS}/{FOREIGN}/_etcd_backup.meta"), meta);
    node.sh(&format!(
        r#"eval "$(kubeboot etcd env main)"; etcdctl snapshot save /root/theirs.db
           gzip </root/theirs.db >{MAIN_BACKUPS}/{FOREIGN}/etcd.backup.gz"#
    ));
}
