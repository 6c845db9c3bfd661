//! `kubeboot doctor`, on images, machines and containers.

use crate::fixtures::*;
use crate::lab::Lab;

#[test]
fn an_image_fails_for_a_missing_tool_a_key_an_identity_or_data() {
    let node = Lab::new().boot(1);
    let doctor = || node.run("kubeboot doctor --offline --rootfs /tmp/image");
    node.sh("mkdir -p /tmp/image/usr/sbin; cp /usr/sbin/{blkid,wipefs,e2fsck,resize2fs} /tmp/image/usr/sbin");
    doctor()
        .expect_code(1)
        .expect_says("lacks mkfs.ext4")
        .expect_says("install e2fsprogs");
    node.sh("cp /usr/sbin/mkfs.ext4 /tmp/image/usr/sbin");
    // It must not ask the metadata service, which this lab lacks.
    node.write(&format!("/tmp/image{CONFIG}"), "cloud: aws\nmaster: true\n");
    doctor().expect_code(0);

    for (plant, path, finding) in [
        (
            "kubeboot pki init /tmp/image/etc/kubernetes/pki/etcd",
            "etc/kubernetes",
            "a key: /etc/kubernetes/pki/etcd/ca.key",
        ),
        (
            "mkdir /tmp/image/etc/default; echo AWS_SECRET_ACCESS_KEY=x >/tmp/image/etc/default/kubeboot",
            "etc/default",
            "a key",
        ),
        (
            "printf 'user:\\n  token: x\\n' >/tmp/image/etc/kubeboot/kubeconfig",
            "etc/kubeboot/kubeconfig",
            "a key",
        ),
        (
            "printf 'key k {\\n\\tsecret \"eA==\";\\n};' >/tmp/image/etc/kubeboot/tsig",
            "etc/kubeboot/tsig",
            "a key",
        ),
        (
            "mkdir -p /tmp/image/mnt/master-main/var/etcd/data/member/wal",
            "mnt",
            "etcd data",
        ),
        (
            "mkdir -p /tmp/image/mnt/master-main/kubeboot/etcd/main",
            "mnt",
            "a member's identity",
        ),
        (
            "echo 'nodeName: n1' >>/tmp/image/etc/kubeboot/config.yaml",
            "etc/kubeboot",
            "a member's identity",
        ),
    ] {
        node.sh(plant);
        assert!(
            !doctor()
                .expect_code(1)
                .expect_says(finding)
                .says("remove nothing")
        );
        node.sh(&format!("rm -r /tmp/image/{path}"));
        doctor().expect_code(0);
    }
}

#[test]
fn a_master_that_is_taken_for_an_image_is_not_told_to_remove_its_keys() {
    let node = Site::metal().boot_master(1);
    let expect_warning = || {
        let output = node
            .run("kubeboot doctor --offline")
            .expect_code(1)
            .expect_says("it holds a key");
        assert!(
            !output
                .expect_says("has run as a node")
                .expect_says("remove nothing")
                .says("remove it")
        );
    };
    let _agent = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    expect_warning();
    node.power_off();
    node.boot();
    expect_warning();
}

#[test]
fn a_container_is_told_each_thing_that_it_lacks() {
    let node = Site::metal().boot_master(1);
    node.sh("mkdir /tmp/rootfs");
    let run = |propagation: &str, wrapper: &str| {
        node.run(&format!(
            "unshare --mount --propagation {propagation} sh -ec 'mount --rbind / /tmp/rootfs
               {wrapper} kubeboot run --once --timeout 1s --containerized --rootfs /tmp/rootfs'"
        ))
    };
    run("private", "")
        .expect_code(2)
        .expect_says("mountPropagation: HostToContainer");
    run("slave", "setpriv --bounding-set -sys_admin")
        .expect_code(2)
        .expect_says("privileged: true");
    run("slave", "unshare --net")
        .expect_code(2)
        .expect_says("hostNetwork: true");
    assert!(!is_mounted(&node, "main"));
    run(
        "slave",
        "unshare --pid --fork --mount-proc --propagation slave",
    )
    .expect_says("hostPID: true");
}

#[test]
fn a_missing_device_is_a_fault_and_a_missing_backup_store_a_warning() {
    let node = Site::metal().boot_master(1);
    node.run("kubeboot doctor")
        .expect_code(0)
        .expect_says("no backups are taken");
    node.run("rm /dev/events; kubeboot doctor")
        .expect_code(1)
        .expect_says("/dev/events does not exist");
}

#[test]
fn what_blocks_a_dry_run_is_a_fault_such_as_an_expired_ca() {
    let node = Site::metal().boot_master(1);
    make_rsa_ca(&node, CA);
    node.sh("for id in main events; do mkfs.ext4 -q /dev/$id; mount --mkdir /dev/$id /mnt/master-$id; done");
    node.run("kubeboot doctor").expect_code(0);
    node.sh(&format!(
        "openssl x509 -in {CA}.crt -key {CA}.key -days -1 -out /tmp/ca.crt; mv /tmp/ca.crt {CA}.crt"
    ));
    let report = node
        .run("kubeboot doctor -o json")
        .expect_code(1)
        .expect_says("expired")
        .json();
    assert_eq!(report["fine"], false);
}
