//! `authorizedKeys`, from a file on a master and from a store on a worker.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fixtures::*;
use crate::lab::{Lab, Node};

const SUBJECT: &str = "ssh-keys";
const LIST: &str = "/etc/kubeboot/admins.pub";
pub const KEYS: &str = "/home/admin/.ssh/authorized_keys";

/// A line of a .pub file, which is different for each number.
pub fn key(number: u8) -> String {
    let blob = [&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &[number; 32]].concat();
    format!("ssh-ed25519 {} user{number}", BASE64_STANDARD.encode(blob))
}

fn block(numbers: &[u8]) -> String {
    let entry = |number: &u8| key(*number) + " # kubeboot:managed\n";
    let entries: String = numbers.iter().map(entry).collect();
    format!(
        "# Begin keys managed by kubeboot - do not edit\n{entries}# End keys managed by kubeboot\n"
    )
}

/// Adds the user `admin` to the system whose root is at `root`.
pub fn add_admin(node: &Node, root: &str) {
    node.sh(&format!(
        "mkdir -p {root}/etc {root}/home; install -d -o 1000 -g 50 {root}/home/admin
         echo admin:x:1000:50::/home/admin:/bin/sh >>{root}/etc/passwd"
    ));
}

fn owners_and_modes(node: &Node, path: &str) -> String {
    node.sh(&format!(
        "echo $(stat -c %u:%g:%a $(dirname {path}) {path})"
    ))
}

#[test]
fn a_masters_keys_follow_a_file_and_nothing_else_is_touched() {
    let node = metal_master(&Lab::new(), 1, &[]);
    let settings = format!("authorizedKeys: {{user: admin, from: {LIST}}}\nsyncInterval: 200ms\n");
    node.write(CONFIG, node.read(CONFIG) + &settings);
    node.write(LIST, format!("{}\n{}", key(1), key(2)));
    plan(&node, "").expect_idle(SUBJECT, "waiting", "the user admin");
    add_admin(&node, "");
    assert_eq!(plan(&node, "").actions_for(SUBJECT), ["write"]);
    assert!(!node.exists("/home/admin/.ssh"));

    // With the capabilities that the systemd unit leaves it.
    let unit = include_str!("../../packaging/systemd/kubeboot.service");
    let line = unit
        .lines()
        .find_map(|it| it.strip_prefix("CapabilityBoundingSet="));
    let kept = line
        .unwrap()
        .replace("CAP_", "+")
        .replace(' ', ",")
        .to_lowercase();
    let agent = node.spawn(&format!("setpriv --bounding-set -all,{kept} kubeboot run"));
    wait_for_status(&node, SUBJECT, "ok", "2 keys from");
    assert_eq!(node.read(KEYS), block(&[1, 2]));
    assert_eq!(owners_and_modes(&node, KEYS), "1000:50:700 1000:50:600");

    a_wrong_list_changes_nothing(&node);
    assert!(!agent.logs().contains("hunter2"));
    a_damaged_block_is_mended_around_the_users_lines(&node);
    agent.wait_for_log(&["drops SHA256:", "user1"]);
    drop(agent);
    what_is_not_the_users_own_is_neither_read_nor_written(&node);
}

/// As a whole, so that the agent never reads a half of it.
fn replace_list(node: &Node, text: &str) {
    node.write("/root/list", text);
    node.sh(&format!("mv /root/list {LIST}"));
}

fn a_wrong_list_changes_nothing(node: &Node) {
    for (text, detail) in [
        (
            format!("{}\ncommand=\"hunter2\" {}", key(3), key(4)),
            "line 2 has options",
        ),
        (String::new(), "holds no key"),
    ] {
        replace_list(node, &text);
        wait_for_status(node, SUBJECT, "blocked", detail);
    }
    node.sh("chmod g+w /etc/kubeboot");
    wait_for_status(node, SUBJECT, "blocked", "may write to /etc/kubeboot");
    node.sh(&format!("chmod 666 {LIST}; chmod g-w /etc/kubeboot"));
    wait_for_status(node, SUBJECT, "blocked", "others than root may write");
    node.sh(&format!("rm {LIST}"));
    wait_for_status(node, SUBJECT, "blocked", "does not exist");
    assert_eq!(node.read(KEYS), block(&[1, 2]));
}

fn a_damaged_block_is_mended_around_the_users_lines(node: &Node) {
    let before = format!("# mine\r\nno-pty {}\n", key(8));
    let after = key(9);
    let damaged = block(&[1, 2]).replace("# End keys managed by kubeboot\n", &after);
    node.write(KEYS, before.clone() + &damaged);
    replace_list(node, &key(2));
    wait_for_status(node, SUBJECT, "ok", "1 key from");
    assert_eq!(node.read(KEYS), before + &block(&[2]) + &after);
}

fn what_is_not_the_users_own_is_neither_read_nor_written(node: &Node) {
    let secret = "/root/.ssh/authorized_keys";
    node.write(secret, "secret\n");
    node.sh(&format!("chmod 600 {secret}; mv /home/admin /home/kept"));
    for (script, detail) in [
        (format!("ln -sf {secret} {KEYS}"), "is a symbolic link"),
        (format!("ln -f {secret} {KEYS}"), "is a hard link"),
        // What a hard link becomes once the file is replaced under its first name.
        (
            format!("cp -p {secret} {KEYS}"),
            "authorized_keys belongs to user 0",
        ),
        (
            "cd /home/admin; rm -r .ssh; ln -s /root/.ssh".to_owned(),
            ".ssh is a symbolic link",
        ),
        (
            "cp -a /root/.ssh /home/admin".to_owned(),
            ".ssh belongs to user 0",
        ),
        (
            "rm -r /home/admin; ln -s /root /home/admin".to_owned(),
            "admin belongs to user 0",
        ),
    ] {
        node.sh(&format!(
            "rm -rf /home/admin; cp -a /home/kept /home/admin; {script}"
        ));
        plan(node, "").expect_idle(SUBJECT, "blocked", detail);
    }
    assert_eq!(node.read(secret), "secret\n");
}

#[cfg(feature = "aws")]
#[test]
fn a_workers_keys_follow_an_object_under_the_rootfs() {
    let lab = Lab::new();
    lab.start_minio();
    let node = lab.boot(1);
    add_admin(&node, "/root/host");
    node.write("/root/list", format!("\u{feff}{}\r\n", key(1)));
    node.s3api("create-bucket --bucket keys");
    node.s3api("put-object --bucket keys --key team/admins.pub --body /root/list");
    let flags =
        "--cloud metal --rootfs /root/host --authorized-keys-from s3://keys/team/admins.pub";
    let user = "KUBEBOOT_AUTHORIZED_KEYS_USER=admin";
    let keys = format!("/root/host{KEYS}");

    let agent = node.spawn(&format!("env {user} kubeboot run {flags}"));
    wait_for_status(&node, SUBJECT, "ok", "1 key from s3://keys/team/admins.pub");
    assert_eq!(owners_and_modes(&node, &keys), "1000:50:700 1000:50:600");
    drop(agent);

    let _agent = node.spawn(&format!(
        "env {user} S3_SECRET_ACCESS_KEY=wrong kubeboot run {flags}"
    ));
    wait_for_status(&node, SUBJECT, "failed", "SignatureDoesNotMatch");
    node.sh("curl -fsS http://127.0.0.1:3985/readyz");
    assert_eq!(node.read(&keys), block(&[1]));
}
