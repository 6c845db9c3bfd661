//! kops' other names for S3's protocol, on a real MinIO.

use super::scenario::{apply, everything_works, expect_unknown};
use crate::backups::restore;
use crate::fixtures::*;
use crate::lab::Node;

const SCHEMES: [&str; 4] = ["do", "hos", "scw", "linode"];

#[test]
fn everything_works_on_each() {
    let masters = Masters::on(Platform::Metal);
    masters.lab.start_minio();
    masters.lab.boot(20).s3api("create-bucket --bucket kops");
    let put = |node: &Node, name: &str, text: &str| {
        node.write("/root/object", text);
        node.s3api(&format!(
            "put-object --bucket kops --key p/{name} --body /root/object"
        ));
    };
    let masters = everything_works(masters, "do://kops/p", &put);

    let node = masters.node("a");
    for scheme in &SCHEMES[1..] {
        let store = format!("--etcd-backup-store {scheme}://kops/{scheme}");
        node.sh(&format!(
            "kubeboot backup create main {store}; kubeboot backup verify main {store}"
        ));
        apply(node, &format!("{scheme}://kops/p/addons/channel.yaml")).expect_code(0);
    }
}

/// Each gets a master of its own, since a lab's volume has room for only one restore.
#[test]
fn a_backup_is_restored_from_each_of_the_others() {
    for scheme in &SCHEMES[1..] {
        let store = format!("{scheme}://kops/p");
        let mut masters = Masters::on(Platform::Metal).with("etcdBackupStore", store);
        masters.lab.start_minio();
        masters.add("a", "a");
        masters.node("a").s3api("create-bucket --bucket kops");
        let masters = masters.running();
        masters.wait_for_log(&["backup/main: ok", "the newest verified is"]);

        let (node, etcd) = (masters.node("a"), masters.etcd("a"));
        etcd.put("scheme", scheme);
        let name = node.sh("kubeboot backup create main");
        etcd.put("scheme", "lost");
        restore(node, &name).expect_code(0);
        assert_eq!(etcd.get("scheme"), *scheme);
    }
}

#[test]
fn each_names_the_variable_that_it_lacks_and_the_probe_works_under_object_lock() {
    let mut masters = Masters::on(Platform::Metal);
    masters.add("a", "a");
    let node = masters.node("a").clone();
    for scheme in SCHEMES {
        let why = format!("{scheme}:// needs S3_ENDPOINT");
        expect_unknown(&mut masters, &format!("{scheme}://kops"), &why);
    }
    masters.lab.start_minio();
    node.run(
        "env -u S3_SECRET_ACCESS_KEY kubeboot backup list main --etcd-backup-store scw://kops",
    )
    .expect_says("S3_SECRET_ACCESS_KEY is not set");
    expect_unknown(&mut masters, "hos://kops", "NoSuchBucket");
    masters
        .kubeboot("a", "doctor --etcd-backup-store hos://kops")
        .expect_code(2)
        .expect_says("cannot list hos://kops/");

    node.create_locked_bucket("kops");
    wait_for_file(&node, &format!("{CA}.crt"));
    assert_eq!(
        node.s3api("list-object-versions --bucket kops --query Versions[].Key"),
        "kubeboot/v1/etcd-ca.pem\tkubeboot/v1/probe"
    );
}
