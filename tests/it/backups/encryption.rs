//! Backups that are encrypted to the operator's recipients.

use super::support::*;
use crate::lab::{Node, eventually};

const SECRET: &str = "the-crown-jewels";

#[test]
fn nothing_is_stored_in_the_clear_and_the_stock_tool_or_the_masters_open_it() {
    let mut masters = with_brisk_stream();
    masters.add("a", "a");
    let node = masters.node("a").clone();
    let recipients = [
        new_identity(&node, IDENTITY),
        new_identity(&node, "/share/second.txt"),
    ];
    new_identity(&node, "/share/wrong.txt");
    let mut masters = masters.with("etcdBackupRecipients", &recipients).running();
    wait_for_verified_backup(&masters);
    let etcd = masters.etcd("a");
    etcd.put("in-backup", SECRET);
    let backup = back_up(&node);
    etcd.put("in-stream", SECRET);
    wait_until_stored(&node);

    node.sh(&format!(
        "! find /share/backups -type f -exec zcat -f {{}} + | grep -a -e {SECRET} -e 'PRIVATE KEY'"
    ));
    let directory = format!("{MAIN_BACKUPS}/{backup}");
    node.sh(&format!(
        "age -d -i /share/second.txt {directory}/etcd.backup.gz.age | gunzip >/root/snapshot.db
         etcdctl snapshot restore /root/snapshot.db --data-dir /root/restored
         age -d -i {IDENTITY} {directory}/keys.json.age | grep 'PRIVATE KEY'
         age -d -i {IDENTITY} {} | zcat | grep -a {SECRET}",
        pieces(&node).pop().unwrap()
    ));
    a_wrong_identity_is_named(&node, &recipients[0]);
    a_new_key_is_backed_up_at_once(&node);
    masters
        .kubeboot("a", "backup verify main")
        .expect_code(0)
        .expect_says("a replay of");
    restore(&node, "--at now").expect_code(0);
    let expected = format!("in-backup={SECRET} in-stream={SECRET}");
    assert_eq!(contents(&etcd), expected);

    // A single master makes itself a new CA, and so has another identity.
    masters.replace_node_and_disks("a");
    masters.start("a");
    masters.wait_for_status("a", "blocked", "not founding");
    let node = masters.node("a");
    restore(node, "--at now")
        .expect_code(1)
        .expect_says("pass --identity FILE");
    let keys = format!("kubeboot backup restore-keys --identity {IDENTITY}");
    node.run(&keys)
        .expect_code(0)
        .expect_says("etcd/ca.key stays");
    assert_eq!(
        node.sh("cd /etc/kubernetes/pki; cat sa.key; stat -c ' %a' sa.key"),
        "second\n 600"
    );
    node.write("/etc/kubernetes/pki/sa.key", "another");
    node.run(&keys)
        .expect_code(1)
        .expect_says("other keys than /etc/kubernetes/pki/sa.key");
    restore(node, &format!("--at now --identity <(cat {IDENTITY})")).expect_code(0);
    assert_eq!(contents(&masters.etcd("a")), expected);
}

fn a_wrong_identity_is_named(node: &Node, recipient: &str) {
    for what in ["latest", "--at now"] {
        restore(node, &format!("{what} --identity /share/wrong.txt"))
            .expect_code(1)
            .expect_says("nothing was changed")
            .expect_says("no key that --identity names opens it")
            .expect_says(recipient);
    }
    node.run("kubeboot backup verify main --identity /share/wrong.txt")
        .expect_code(1);
    assert!(
        list(node)
            .iter()
            .all(|backup| backup["verification"]["damage"].is_null())
    );
    node.write("/root/public.txt", recipient);
    restore(node, "latest --identity /root/public.txt")
        .expect_code(2)
        .expect_says("line 1 is a public key");
}

fn a_new_key_is_backed_up_at_once(node: &Node) {
    for text in ["first\n", "second\n"] {
        node.write("/etc/kubernetes/pki/sa.key", text);
        eventually("the newest backup has the key", || {
            let newest = names(node).pop().unwrap();
            node.run(&format!(
                "age -d -i {IDENTITY} {MAIN_BACKUPS}/{newest}/keys.json.age | grep {}",
                text.trim()
            ))
        });
    }
}
