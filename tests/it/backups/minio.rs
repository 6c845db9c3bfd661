//! Backups on a real S3 server, with and without Object Lock.

use super::support::*;
use crate::fixtures::*;
use crate::lab::{Node, eventually};

/// Runs master a, with its store in the bucket that `create` makes.
fn on_minio(create: fn(&Node)) -> Masters {
    let mut masters = with_brisk_stream().with("etcdBackupStore", "s3://backups/a b+c");
    masters.lab.start_minio();
    masters.add("a", "a");
    create(masters.node("a"));
    let masters = masters.running();
    wait_for_verified_backup(&masters);
    masters
}

/// A backup in two parts, a verification with a replay, and a restore to a point.
fn everything_works(masters: &Masters) {
    let node = masters.node("a");
    let etcd = masters.etcd("a");
    let (_, wanted) = back_up_in_two_parts_and_change(node);
    masters
        .kubeboot("a", "backup verify main")
        .expect_code(0)
        .expect_says("a replay of 20 changes");
    restore(node, &format!("--revision {wanted}")).expect_code(0);
    assert_eq!(contents(&etcd), "kept=1");
    wait_for_status(node, "changes/main", "ok", "");
}

fn expire_all_but_the_newest(masters: &mut Masters) {
    masters.settings["etcdBackupRetention"] = "1s".into();
    masters.settings["etcdBackupChangeRetention"] = "1s".into();
    masters
        .node("a")
        .sh("sleep 2; kubeboot backup create main; kubeboot backup verify main");
    masters.start_agents("a");
}

#[test]
fn signatures_hold_and_retention_deletes() {
    let mut masters = on_minio(|node| drop(node.s3api("create-bucket --bucket backups")));
    everything_works(&masters);
    let node = masters.node("a").clone();
    node.run("S3_SECRET_ACCESS_KEY=wrong kubeboot backup list main")
        .expect_code(1)
        .expect_says("SignatureDoesNotMatch");
    expire_all_but_the_newest(&mut masters);
    eventually("the pieces are gone", || spans(&node).is_empty());
    back_up(&node);
    masters.start_agents("a");
    eventually("the old backups are gone", || names(&node).len() <= 2);
    assert!(
        !node
            .s3api("list-objects-v2 --bucket backups")
            .contains("changes/")
    );
}

#[test]
fn under_object_lock_retention_waits_and_hides_nothing() {
    let mut masters = on_minio(|node| node.create_locked_bucket("backups"));
    everything_works(&masters);
    expire_all_but_the_newest(&mut masters);
    let node = masters.node("a");
    wait_for_status(node, "backup/main", "ok", "retention waits for Object Lock");
    assert_eq!(
        node.s3api("list-object-versions --bucket backups --query DeleteMarkers"),
        "None"
    );
    assert_eq!(spans(node).len(), 1);
}
