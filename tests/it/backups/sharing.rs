//! Two clusters that are given one store.

use super::support::*;
use crate::fixtures::*;
use crate::lab::Node;

const DRILL: &str = "drill.example.com";
const OLD: &str = "2021-01-01T00:00:00Z-000001";
const NAMESAKES: &str = "2021-01-01T00:00:00Z-000002";

#[test]
fn another_clusters_backups_are_neither_counted_nor_deleted_and_restore_only_by_its_name() {
    let mut masters = single(with_directory_store());
    let node = masters.node("a").clone();
    masters.etcd("a").put("owner", "demo");
    let theirs = back_up(&node);
    a_failed_verification_is_journalled_and_a_backup_with_keys_is_verified(&mut masters, &theirs);
    // Any retention that took it for its own would delete it.
    copy_backup(&node, &theirs, OLD);
    masters.stop_agents("a");

    masters.add("b", "b");
    masters.volume("b").disk.grow_to_mib(1024);
    masters.write_config("b");
    let drill = masters.node("b").clone();
    drill.write(CONFIG, drill.read(CONFIG).replace(CLUSTER, DRILL));
    drill.start_kubelet();
    let agent = drill.spawn("kubeboot run --etcd-backup-retention 1d");
    agent.wait_for_log(&["backup/main: ok", "the newest verified is"]);
    agent.wait_for_log(&["backup/main", "also holds backups of cluster", CLUSTER]);
    let own = names(&drill);
    assert!(own.len() == 1 && !names(&node).contains(&own[0]), "{own:?}");

    let restore = |what: &str| {
        drill.run(&format!(
            "kubeboot backup restore main {what} --confirm {DRILL}"
        ))
    };
    restore("latest --dry-run")
        .expect_code(0)
        .expect_says(&own[0]);
    restore(&theirs)
        .expect_code(1)
        .expect_says("nothing was changed")
        .expect_says(&format!("--from-cluster {CLUSTER}"));
    restore("latest --from-cluster typo.example.com")
        .expect_code(1)
        .expect_says(CLUSTER);
    restore(&format!("latest --from-cluster {CLUSTER}"))
        .expect_code(0)
        .expect_says(&format!("{theirs} of cluster {CLUSTER}"));
    assert_eq!(masters.etcd("b").get("owner"), "demo");
    let original = format!("{:x}", masters.cluster_id("a"));
    assert!(
        !drill
            .read("/mnt/master-main/kubeboot/etcd/main/record.yaml")
            .contains(&original),
        "it supersedes nothing"
    );
    assert!(names(&node).contains(&OLD.to_owned()));

    let laptop = masters.lab.boot(15);
    let everything =
        laptop.run("kubeboot backup list main --etcd-backup-store file:///share/backups");
    everything
        .expect_code(0)
        .expect_says(CLUSTER)
        .expect_says(DRILL);
    a_namesake_is_told_by_its_id_and_a_backup_that_names_no_cluster_restores(&mut masters, &theirs);
}

fn copy_backup(node: &Node, backup: &str, name: &str) {
    node.sh(&format!(
        "cp -r {MAIN_BACKUPS}/{backup} {MAIN_BACKUPS}/{name}; rm -f {MAIN_BACKUPS}/{name}/_kubeboot_verified.json"
    ));
}

fn a_failed_verification_is_journalled_and_a_backup_with_keys_is_verified(
    masters: &mut Masters,
    backup: &str,
) {
    let node = masters.node("a").clone();
    fill_volume(&node, 100);
    masters.start_agents("a");
    let failure = masters.wait_for_log(&["backup/main: failed: ", backup, "not enough free space"]);
    masters
        .kubeboot("a", "history")
        .expect_says(&format!("FAILED to restore {backup} into scratch space"));

    node.sh(&format!("rm {FILLER}"));
    node.sh(failure.rsplit_once("again: ").unwrap().1);
    node.run("kubeboot status --wait")
        .expect_code(0)
        .expect_says(&format!("the newest verified is {backup}"));
}

fn a_namesake_is_told_by_its_id_and_a_backup_that_names_no_cluster_restores(
    masters: &mut Masters,
    backup: &str,
) {
    let node = masters.node("a").clone();
    copy_backup(&node, backup, NAMESAKES);
    edit_record(&node, NAMESAKES, |record| {
        record["clusterId"] = "abc123".into()
    });
    edit_record(&node, backup, |record| {
        drop(record.as_object_mut().unwrap().remove("clusterName"))
    });
    masters.settings["etcdBackupRetention"] = "1d".into();
    masters.start_agents("a");
    masters.wait_for_log(&[
        "backup/main",
        "another cluster of this name (etcd cluster abc123)",
    ]);
    let kept = names(&node);
    assert!(
        !kept.contains(&OLD.to_owned()) && kept.contains(&NAMESAKES.to_owned()),
        "{kept:?}"
    );

    restore(&node, NAMESAKES)
        .expect_code(1)
        .expect_says("--from-cluster abc123");
    restore(&node, "latest --from-cluster abc123 --dry-run")
        .expect_code(0)
        .expect_says(NAMESAKES);
    restore(&node, "latest --from-cluster abc124")
        .expect_code(1)
        .expect_says("holds no backup");
    restore(&node, "latest --dry-run")
        .expect_code(0)
        .expect_says(&format!("{backup} (which names no cluster)"));

    node.sh(&format!(
        r#"echo '{{"formatVersion": 1, "at": "2021-01-01T00:00:00Z", "damage": "bad"}}' >{MAIN_BACKUPS}/{backup}/_kubeboot_damaged.json"#
    ));
    restore(&node, "latest")
        .expect_code(1)
        .expect_says("is damaged: bad; name one");
}
