//! The store on S3: uploads, outages and retention.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::support::*;
use crate::fixtures::*;
use crate::lab::{Cloud, Etcd, Fault, eventually, throughout};

const STORE: &str = "s3://backups/some/prefix";
const MAIN_PREFIX: &str = "backups/some/prefix/main";

#[test]
fn s3_holds_only_whole_backups_and_thins_them_out() {
    let mut masters = Masters::on(Platform::Aws)
        .with("etcdBackupStore", STORE)
        .with("etcdBackupChangeInterval", "none")
        .with("etcdBackupEncryption", "aes256");
    masters.cloud().create_bucket("backups");
    masters.add("a", "a");
    an_unreadable_store_holds_up_the_bootstrap(&mut masters);
    wait_for_verified_backup(&masters);
    let processes = masters.etcd_processes("a");

    a_store_that_is_down_shows_in_the_status(&mut masters);
    retention_keeps_the_right_set_and_backs_off_when_denied(&mut masters);
    put_noise(masters.node("a"), "noise", 10).expect_code(0);
    // Freed pages keep copies of the noise, as many as timing has it, and could add a third part.
    masters
        .node("a")
        .etcd(Etcd::MAIN)
        .etcdctl("--command-timeout 60s defrag")
        .expect_code(0);
    an_upload_that_is_cut_short_is_not_listed(&masters);
    let backup = a_large_backup_goes_up_in_parts_encrypted_and_verifies(&masters);
    list_needs_only_the_url(&masters, &backup);
    a_snapshot_may_pass_the_limit_on_other_answers(&masters);
    assert_eq!(masters.etcd_processes("a"), processes);
}

fn an_unreadable_store_holds_up_the_bootstrap(masters: &mut Masters) {
    masters.cloud().inject(Fault::deny().of("ListObjectsV2"));
    masters.start("a");
    masters.wait_for_log(&["etcd/main", "s3:ListBucket"]);
    assert!(!masters.node("a").exists(MAIN_LINK));
    masters.cloud().clear_faults();
    masters.start_agents("a");
}

fn a_store_that_is_down_shows_in_the_status(masters: &mut Masters) {
    masters
        .cloud()
        .inject(Fault::unavailable().of("ListObjectsV2"));
    masters.start_agents("a");
    masters.wait_for_log(&["backup/main", "unknown", "ServiceUnavailable"]);
    masters
        .kubeboot("a", "plan")
        .expect_code(2)
        .expect_says("backup/main");
    masters.stop_agents("a");
    masters.cloud().clear_faults();
}

/// Puts a backup of etcd-manager's into the store, `minutes` after `start`.
fn plant(cloud: &Cloud, start: Timestamp, minutes: i64) -> String {
    let name = format!("{}-000001", start + SignedDuration::from_mins(minutes));
    cloud.put_object(&format!("{MAIN_PREFIX}/{name}/etcd.backup.gz"), "snapshot");
    cloud.put_object(&format!("{MAIN_PREFIX}/{name}/_etcd_backup.meta"), "{}");
    name
}

fn retention_keeps_the_right_set_and_backs_off_when_denied(masters: &mut Masters) {
    let cloud = masters.cloud().clone();
    let day = 24 * 60;
    let midnight = Timestamp::from_second(Timestamp::now().as_second() / 86_400 * 86_400).unwrap();
    let plant = |minutes| plant(&cloud, midnight, minutes);
    let mut kept =
        Vec::from([-8 * day, -6 * day, -4 * day, -2 * day, -2 * day + 60, -day].map(plant));
    let expired = [-10 * day, -8 * day + 60, -2 * day + 15].map(plant);
    let later = plant(-11 * day);
    cloud.put_object(
        &format!("{MAIN_PREFIX}/{later}/_kubeboot.json"),
        r#"{"formatVersion": 9}"#,
    );
    cloud.put_object(
        &format!("{MAIN_PREFIX}/{}/_kubeboot.json", expired[0]),
        "damaged",
    );
    kept.insert(0, later.clone());
    kept.extend(names(masters.node("a")).pop());
    // From a clock that was ahead. It must neither age the others nor be deleted.
    kept.push(plant(400 * day));
    let bystanders = [
        "some/prefix/main/notes.txt".to_owned(),
        format!("some/prefix/main-2/{}/etcd.backup.gz", expired[0]),
    ];
    for key in &bystanders {
        cloud.put_object(&format!("backups/{key}"), "not ours");
    }

    cloud.inject(Fault::deny().of("DeleteObject"));
    masters.settings["etcdBackupRetention"] = "9d".into();
    masters.settings["syncInterval"] = "1s".into();
    masters.start_agents("a");
    masters.wait_for_log(&["backup/main", "failed", "s3:DeleteObject"]);
    throughout(
        Duration::from_secs(3),
        "the deletion is not repeated",
        || cloud.count("DeleteObject") == 1,
    );

    cloud.clear_faults();
    masters.start_agents("a");
    masters.wait_for_log(&[
        "backup/main",
        "kept 1 of them",
        &later,
        "has format version 9",
    ]);
    eventually("the expired are gone", || names(masters.node("a")) == kept);
    let is_gone = |name: &String| {
        !cloud
            .list_objects("backups")
            .iter()
            .any(|key| key.contains(&format!("main/{name}")))
    };
    eventually("none of their files is left", || {
        expired.iter().all(is_gone)
    });
    assert!(
        bystanders
            .iter()
            .all(|key| cloud.list_objects("backups").contains(key))
    );
    restore(masters.node("a"), "latest")
        .expect_code(1)
        .expect_says("dated after this node's clock");
    cloud.delete_object(&format!(
        "{MAIN_PREFIX}/{}/_etcd_backup.meta",
        kept.last().unwrap()
    ));
    cloud.delete_object(&format!("{MAIN_PREFIX}/{later}/_kubeboot.json"));
}

fn an_upload_that_is_cut_short_is_not_listed(masters: &Masters) {
    let cloud = masters.cloud();
    let node = masters.node("a");
    let listed = names(node);
    let objects = cloud.list_objects("backups");
    for action in ["UploadPart", "CompleteMultipartUpload", "PutObject"] {
        let aborts = cloud.count("AbortMultipartUpload");
        cloud.inject(Fault::deny().of(action));
        masters
            .kubeboot("a", "backup create main")
            .expect_code(1)
            .expect_says("s3:PutObject");
        cloud.clear_faults();
        assert_eq!(
            cloud.list_objects("backups"),
            objects,
            "after a failure of {action}"
        );
        assert!(action == "PutObject" || cloud.count("AbortMultipartUpload") > aborts);
    }

    let parts = cloud.count("UploadPart");
    cloud.inject(Fault::throttle().of("CompleteMultipartUpload"));
    let create = node.spawn("kubeboot backup create main");
    eventually("a part is up", || cloud.count("UploadPart") > parts);
    drop(create);
    cloud.clear_faults();
    assert_eq!(names(node), listed);
}

fn a_large_backup_goes_up_in_parts_encrypted_and_verifies(masters: &Masters) -> String {
    let cloud = masters.cloud();
    let node = masters.node("a");
    cloud.inject(Fault::lost_reply().of("UploadPart").times(1));
    let backup = back_up(node);
    let parts = cloud
        .calls()
        .into_iter()
        .filter(|call| call.action == "UploadPart" && call.path.contains(&backup));
    assert_eq!(
        Vec::from_iter(parts.map(|call| call.params["partNumber"].clone())),
        ["1", "1", "2"]
    );
    for file in ["etcd.backup.gz", "_etcd_backup.meta", "_kubeboot.json"] {
        let head = format!(
            "curl -fsSI --aws-sigv4 aws:amz:us-east-1:s3 -u lab:lab \
             $AWS_ENDPOINT_URL/{MAIN_PREFIX}/{backup}/{file}"
        );
        node.run(&head)
            .expect_says("x-amz-server-side-encryption: AES256");
    }
    masters
        .kubeboot("a", "backup verify main")
        .expect_code(0)
        .expect_says("10 keys at revision 11");
    backup
}

fn list_needs_only_the_url(masters: &Masters, backup: &str) {
    let credentials =
        "AWS_EC2_METADATA_DISABLED=true AWS_ACCESS_KEY_ID=lab AWS_SECRET_ACCESS_KEY=lab";
    let laptop = masters.lab.boot(15);
    let table = laptop.sh(&format!(
        "{credentials} kubeboot backup list main --etcd-backup-store {STORE}"
    ));
    let row: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(
        [row[0], row[3], row[4], row[5], row[8]],
        [backup, "MiB", "11", "10", "ago"],
        "{table}"
    );
}

fn a_snapshot_may_pass_the_limit_on_other_answers(masters: &Masters) {
    let node = masters.node("a");
    put_noise(node, "more", 25).expect_code(0);
    back_up(node);
    assert!(list(node).last().unwrap()["sizeBytes"].as_u64().unwrap() > 32 << 20);
    masters.kubeboot("a", "backup verify main").expect_code(0);
}
