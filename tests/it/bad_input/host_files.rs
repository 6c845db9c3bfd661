//! The limits on other programs' files, and on those that the settings name.

use super::limits::*;
use crate::fixtures::*;
use crate::formats::{MEMBER, VOLUME, stored_master};
use crate::lab::Node;
use crate::ssh_keys::{KEYS, add_admin, key};

#[test]
fn what_others_keep_on_the_host_is_read_within_limits() {
    let node = stored_master();
    write_bad_yaml(&node);
    a_list_of_keys_and_a_users_files(&node);
    a_kubeadm_config(&node);
    a_static_pod_of_very_many_values(&node);
    a_database_whose_pages_claim_to_be_huge(&node);
    etcd_managers_state(&node);
}

fn a_list_of_keys_and_a_users_files(node: &Node) {
    let list = "/root/admins.pub";
    let command = format!("plan --authorized-keys-user admin --authorized-keys-from {list}");
    add_admin(node, "");
    node.write(list, key(1));
    node.write("/root/long", key(1) + &"x".repeat(1_000_000));
    try_in_place_of(node, list, &command, &[("cp /root/long", "limit of 8 KiB")]);

    node.sh("cp /etc/passwd /root/passwd; truncate -s 100G /etc/passwd");
    expect_refusal(node, &command, &["/etc/passwd", "limit of 4096 KiB"]);
    node.sh(&format!(
        "cp /root/passwd /etc; mkdir /home/admin/.ssh; truncate -s 100G {KEYS}; chown -R 1000 /home/admin"
    ));
    expect_refusal(node, &command, &[KEYS, "limit of 4096 KiB"]);
    for line in ["", &format!("{} # kubeboot:managed", key(2))] {
        node.sh(&format!("yes '{line}' | head -c 4000000 >{KEYS}"));
        node.run(&format!("{CAPPED} {command}"))
            .expect_code(1)
            .expect_says("write 1 key to");
    }
}

fn a_kubeadm_config(node: &Node) {
    let path = "/root/kubeadm.yaml";
    let config = node.read(CONFIG).replace("etcdPlainHttp: true\n", "");
    node.write(
        "/root/config.yaml",
        format!("{config}controlPlane: {{kubeadmConfig: {path}}}"),
    );
    try_in_place_of(node, path, "plan --config /root/config.yaml", &NO_YAML);
}

/// One of 9 MiB is only searched, and one of 100 GiB is skipped.
fn a_static_pod_of_very_many_values(node: &Node) {
    let path = "/etc/kubernetes/manifests/other.json";
    let usual = node.run("kubeboot plan").stdout;
    let values = r#"{"a":0},"#.repeat(1_150_000);
    node.write(path, format!(r#"[{values}{{"name":"etcd"}}]"#));
    let output = node.run(&format!("{CAPPED} plan")).expect_code(1);
    // On a busy machine, the search may outlast the time that discovery has.
    assert!(
        output.says(path) || output.says("manifests hangs"),
        "{output}"
    );
    node.sh(&format!("truncate -s 100G {path}"));
    assert_eq!(
        node.run(&format!("{CAPPED} plan")).expect_code(1).stdout,
        usual
    );
    node.sh(&format!("rm {path}"));
}

/// It must be taken for one that cannot be read.
fn a_database_whose_pages_claim_to_be_huge(node: &Node) {
    let path = format!("{VOLUME}/var/etcd/data/member/snap/db");
    node.sh(&format!("cp {path} /root/db; echo noise >{path}"));
    let unreadable = node.run("kubeboot plan").stdout;
    node.sh(&format!(
        r"cp /root/db {path}; truncate -s 100G {path}
          for page in 2 3 4; do printf '\0\0\x10\0' | dd of={path} bs=1 seek=$((page * 4096 + 12)) conv=notrunc; done"
    ));
    assert_eq!(
        node.run(&format!("{CAPPED} plan")).expect_code(1).stdout,
        unreadable
    );
}

fn etcd_managers_state(node: &Node) {
    node.sh(&format!("rm -r {MEMBER} {VOLUME}/var {VOLUME}/k8s.io"));
    try_in_place_of(node, &format!("{VOLUME}/state"), "plan", &[]);
}
