//! Wrong settings are named and change nothing; untidy ones work.

mod backups;
mod host_files;
mod limits;
mod saving;
mod services;

use crate::fixtures::*;
use crate::lab::Node;

#[track_caller]
fn expect_refusal(node: &Node, command: &str, parts: &[&str]) {
    let before = fingerprint(node);
    let output = node.run(command).expect_code(2);
    assert!(
        parts.iter().all(|part| output.stderr.contains(part)),
        "expected {parts:?}\n{output}"
    );
    assert!(
        output.stdout.is_empty() && !output.says("panicked"),
        "{output}"
    );
    assert_eq!(fingerprint(node), before);
}

#[test]
fn a_wrong_config_file_is_named_with_its_line_and_nothing_changes() {
    let site = Site::metal();
    let node = site.boot_master(1);
    let good = node.read(CONFIG);
    let blank = site.main.disk.checksum();
    for (right, wrong, line, parts) in [
        ("clusterId", "clusterID", 3, &["clusterID", "clusterId"][..]),
        (
            "device: /dev/main",
            "devcie: /dev/main",
            7,
            &["devcie", "device"],
        ),
        ("cloud: metal", "cloud: ibm", 1, &["ibm", "or metal"]),
        ("master: true", "master: maybe", 2, &["maybe"]),
        ("10.77.0.1", "10.77.0.256", 4, &["10.77.0.256"]),
        ("id: main", "id: ../../etc", 7, &["../../etc"]),
        (
            "main: a/a",
            "main: a",
            7,
            &["volume main", "k8s.io/etcd/main"],
        ),
        ("main: a/a", "main: a/b", 7, &["volume main", "not among"]),
        (
            "main: a/a",
            "main: --force-new-cluster/--force-new-cluster",
            7,
            &["not a member name"],
        ),
        (
            "main: a/a",
            r#"main: "a\nhostPID: true/a""#,
            7,
            &["not a member name"],
        ),
        (
            "etcd/main",
            "etcd/../../main",
            7,
            &["not an etcd cluster key"],
        ),
        ("master: true", "\tmaster: true", 2, &["found a tab"]),
    ] {
        node.write(CONFIG, good.replacen(right, wrong, 1));
        let place = format!("{CONFIG}: line {line}");
        expect_refusal(&node, "kubeboot run", &[&[place.as_str()], parts].concat());
    }
    for (content, part) in [
        (
            good.replace("/dev/events", "/dev/main").into_bytes(),
            "same device",
        ),
        (
            good.replace("etcd/events", "etcd/main").into_bytes(),
            "k8s.io/etcd/main",
        ),
        (format!("{good}master: false\n").into_bytes(), "master"),
        (b"\x7fELF\x02\xff\xfe\0".to_vec(), ""),
        (Vec::new(), "no cloud is named"),
    ] {
        node.write(CONFIG, content);
        expect_refusal(&node, "kubeboot run", &[CONFIG, part]);
    }
    assert_eq!(site.main.disk.checksum(), blank);
}

#[test]
fn a_wrong_flag_or_variable_is_named() {
    let node = Site::metal().boot_master(1);
    for (command, parts) in [
        (
            "kubeboot run --clustr-id x",
            &["--clustr-id", "--cluster-id"][..],
        ),
        (
            "kubeboot run --sync-interval soon",
            &["--sync-interval", "soon"],
        ),
        (
            "kubeboot run --taints dedicated:Never",
            &["--taints", "NoSchedule"],
        ),
        ("kubeboot run --config /absent.yaml", &["/absent.yaml"]),
        ("kubeboot run --rootfs /absent", &["/absent"]),
        ("KUBEBOOT_INTERNAL_IP=nowhere kubeboot run", &["nowhere"]),
    ] {
        expect_refusal(&node, command, parts);
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let node = Site::metal().boot_master(1);
    node.write(CONFIG, node.read(CONFIG) + "filesystem: xfs\n");
    node.run("kubeboot plan")
        .expect_code(1)
        .expect_says("as xfs");
    node.run("KUBEBOOT_FILESYSTEM=ext4 kubeboot plan")
        .expect_says("as ext4");
    node.run("KUBEBOOT_FILESYSTEM=ext4 kubeboot plan --filesystem xfs")
        .expect_says("as xfs");
    // protokube's spelling.
    node.run("kubeboot -master=false -dry-run").expect_code(0);
    node.run("KUBEBOOT_MASTER=false kubeboot -master=true --dry-run")
        .expect_code(1)
        .expect_says("format /dev/main");
}

#[test]
fn a_wrong_spec_on_a_volume_is_named_with_its_line_and_holds_up_no_other_cluster() {
    let node = Site::metal().boot_master(1);
    let spec = "/mnt/master-main/k8s.io/etcd/main.yaml";
    node.sh("mkfs.ext4 -q /dev/main; mkdir /mnt/master-main; mount /dev/main /mnt/master-main");
    let wrong = "nodeName: a\nnodeNames: [a, ../b]\n";
    node.write(spec, wrong);
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&[&format!("{spec}: line 2"), "../b"]);
    wait_for_file(&node, EVENTS_LINK);
    assert!(!node.exists(MAIN_LINK));
    assert_eq!(node.read(spec), wrong);
}
