//! Backups of a cluster in which one member's data is wrong.

use serde_json::Value;

use super::support::*;
use crate::fixtures::*;
use crate::lab::{Node, eventually};

#[test]
fn a_backup_is_taken_from_the_majority_and_verified_only_by_it() {
    let mut masters = with_directory_store().three().running();
    wait_for_verified_backup(&masters);
    // They would replace the member.
    masters.stop_agents("a,b,c");
    masters.etcd("a").put("key", "the right value");
    change_the_value_on_c(&masters);
    let node = masters.node("c").clone();

    let backup = back_up(&node);
    assert_eq!(
        node.sh(&format!(
            "zcat {MAIN_BACKUPS}/{backup}/etcd.backup.gz | grep -ao 'the ..... value' | sort -u"
        )),
        "the right value"
    );
    node.run("kubeboot backup verify main")
        .expect_code(0)
        .expect_says("verified: ");

    a_copy_that_the_majority_contradicts_is_damaged(&masters, &backup);
    masters.power_off("b");
    two_members_that_differ_verify_nothing(&masters);
}

fn change_the_value_on_c(masters: &Masters) {
    let database = masters.data_dir("c") + "/member/snap/db";
    eventually("c reads another value", || {
        masters.node("c").sh(&format!(
            "for at in $(grep -abo 'right value' {database} | cut -d: -f1); do
               printf wrong | dd of={database} bs=1 seek=$at conv=notrunc status=none
             done"
        ));
        // etcd serves its last write from memory.
        masters.etcd("a").put("other", "write");
        masters.etcd("c").get("key") == "the wrong value"
    });
}

/// A copy of `backup` under `name`, with the snapshot of this node's member, and a record without
/// these fields.
fn with_own_snapshot(node: &Node, backup: &str, name: &str, without: &[&str]) {
    let sums = node.sh(&format!(
        r#"cp -r {MAIN_BACKUPS}/{backup} {MAIN_BACKUPS}/{name}; cd {MAIN_BACKUPS}/{name}; rm _kubeboot_verified.json
           eval "$(kubeboot etcd env main)"; etcdctl snapshot save /root/own.db >/dev/null
           gzip </root/own.db >etcd.backup.gz; echo $(stat -c %s /root/own.db) $(sha256sum <etcd.backup.gz)"#
    ));
    let sums: Vec<_> = sums.split(' ').collect();
    edit_record(node, name, |record| {
        record["snapshotBytes"] = sums[0].parse::<u64>().unwrap().into();
        record["sha256"] = sums[1].into();
        without
            .iter()
            .for_each(|field| drop(record.as_object_mut().unwrap().remove(*field)));
    });
}

fn a_copy_that_the_majority_contradicts_is_damaged(masters: &Masters, backup: &str) {
    let node = masters.node("c");
    let as_the_first_release_wrote_it = &["clusterName", "agreedHash"][..];
    for (number, without) in [&[][..], as_the_first_release_wrote_it]
        .into_iter()
        .enumerate()
    {
        let name = format!(
            "{}-{number:06}",
            jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ")
        );
        with_own_snapshot(node, backup, &name, without);
        node.run("kubeboot backup verify main")
            .expect_code(1)
            .expect_says("differs from that of the majority");
        assert!(list(node).last().unwrap()["verification"]["damage"].is_string());
    }
}

fn two_members_that_differ_verify_nothing(masters: &Masters) {
    let node = masters.node("a");
    masters.etcd("a").wait_until_serving();
    eventually("a backup is taken all the same", || {
        node.run("kubeboot backup create main")
    });
    node.run("kubeboot backup verify main")
        .expect_code(1)
        .expect_says("does not count as verified");
    assert_eq!(list(node).last().unwrap()["verification"], Value::Null);
}
