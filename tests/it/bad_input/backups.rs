//! The limits on the stream's pieces, on encrypted files and on snapshot files.

use serde_json::{Value, json};

use super::limits::*;
use crate::fixtures::*;
use crate::formats::{BACKUP, MAIN_BACKUPS, VOLUME, stored_master};
use crate::lab::Node;

#[test]
fn what_a_restore_reads_is_read_within_limits() {
    let node = stored_master();
    files_of_identities(&node);
    // A restore asks it. With no kubelet, etcd stays down.
    let _agent = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    pieces(&node);
    snapshot_files(&node);
    encrypted_keys(&node);
}

fn files_of_identities(node: &Node) {
    node.sh(
        "age-keygen -o /root/identity; yes $(tail -n 1 /root/identity) | head -n 101 >/root/many",
    );
    for (file, words) in [
        ("/dev/zero", "larger than the limit of 1024 KiB"),
        ("/root/many", "limit of 100 identities"),
    ] {
        expect_refusal(
            node,
            &format!("backup verify main --identity {file}"),
            &[words],
        );
    }
}

/// The path and the content of the backup's record.
fn read_record(node: &Node) -> (String, Value) {
    let path = format!("{MAIN_BACKUPS}/{BACKUP}/_kubeboot.json");
    let record = serde_json::from_str(&node.read(&path)).unwrap();
    (path, record)
}

/// Makes the fixtures' backup the start of a stream, whose one piece is what each script prints.
fn pieces(node: &Node) {
    let (path, mut record) = read_record(node);
    record["occasion"] = "stream".into();
    record["endsBy"] = json!({"revision": 2, "time": "2020-01-02T03:04:06Z"});
    node.write(&path, record.to_string());
    let chain = format!(
        "{MAIN_BACKUPS}/changes/{BACKUP}_{}",
        record["clusterId"].as_str().unwrap()
    );
    // The version, and then one transaction of sixteen million empty changes.
    let crowded = r#"python3 -c 'import sys; sys.stdout.buffer.write(b"\x08\x01\x22\x80\x90\xa1\x0f" + b"\x1a\x00" * 16_000_000)' | gzip -1"#;
    for (script, extension, words) in [
        ("head -c 33M /dev/zero", "", "larger than"),
        (
            "head -c 40M /dev/zero | gzip -1",
            "",
            "decompresses to more than the limit of 32 MiB",
        ),
        (crowded, "", "limit of 1000000 transactions and changes"),
        (
            "echo age-encryption.org/v1; yes -- $'-> a\\n' | head -c 30M",
            ".age",
            "does not decrypt",
        ),
    ] {
        node.sh(&format!(
            "rm -rf {chain}; mkdir -p {chain}; ({script}) >/root/piece; sum=$(sha256sum /root/piece | head -c 32)
             mv /root/piece {chain}/{:019}-3-1577934300000-{:032}-$sum.pb.gz{extension}",
            3, 0
        ));
        let command = "backup restore main --revision 3 --dry-run --identity /root/identity";
        expect_refusal(node, command, &[words]);
    }
    node.sh(&format!("rm -r {MAIN_BACKUPS}/changes"));
}

fn snapshot_files(node: &Node) {
    let restore = |file| format!("backup restore main --from-file {file} --confirm {CLUSTER}");
    expect_refusal(node, &restore("/dev/zero"), &["not a regular file"]);
    node.sh(&format!(
        "head -c 16M /dev/zero | gzip >/root/part; fallocate -l 160M {VOLUME}/filler
         cat {MAIN_BACKUPS}/{BACKUP}/etcd.backup.gz $(yes /root/part | head -n 1000) >/root/bomb"
    ));
    expect_refusal(node, &restore("/root/bomb"), &["not enough free space"]);
}

fn encrypted_keys(node: &Node) {
    let (path, mut record) = read_record(node);
    record["encryption"] = json!({
        "recipients": [node.sh("age-keygen -y /root/identity")],
        "keyFiles": ["/etc/kubernetes/pki/sa.key"],
        "fingerprint": "0".repeat(32),
    });
    node.write(&path, record.to_string());
    node.sh(&format!(
        "cd {MAIN_BACKUPS}/{BACKUP}; cp etcd.backup.gz etcd.backup.gz.age; truncate -s 100G keys.json.age"
    ));
    let command = format!("backup restore-keys {BACKUP} --identity /root/identity --dry-run");
    expect_refusal(node, &command, &["keys.json.age", "larger than"]);
}
