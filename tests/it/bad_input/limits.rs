//! Input past a limit is refused by name, by an agent that may use only so much memory.

use crate::fixtures::*;
use crate::formats::{BACKUP, MAIN_BACKUPS, MEMBER, VOLUME, stored_master};
use crate::lab::{Lab, Node, Output};

/// Each thread's stack counts in full, and so takes 16 MiB of these 512.
pub const CAPPED: &str = "prlimit --data=536870912 kubeboot";

#[track_caller]
pub fn expect_refusal(node: &Node, command: &str, parts: &[&str]) {
    let output = node.run(&format!("{CAPPED} {command}"));
    assert!(
        matches!(output.code, Some(0..=2)) && parts.iter().all(|part| output.says(part)),
        "expected {parts:?}\n{output}"
    );
}

/// A script that makes a file, and the words that refuse it.
pub const NO_FILES: [(&str, &str); 3] = [
    ("truncate -s 100G", "larger than the limit of"),
    ("mkfifo", "not a regular file"),
    ("ln -s /dev/zero", "not a regular file"),
];
pub const NO_YAML: [(&str, &str); 3] = [
    ("cp /root/deep", "nested more than 32"),
    ("cp /root/bomb", "aliases expanded"),
    ("cp /root/wide", "aliases expanded"),
];

/// The files that [`NO_YAML`] copies.
pub fn write_bad_yaml(node: &Node) {
    let level = |n: usize| {
        format!(
            "a{n}: &a{n} [{}]\n",
            vec![format!("*a{}", n - 1); 9].join(", ")
        )
    };
    node.write(
        "/root/bomb",
        format!("a0: &a0 [x]\n{}", (1..30).map(level).collect::<String>()),
    );
    node.write("/root/deep", format!("taints: {}", "[".repeat(1_000_000)));
    node.write(
        "/root/wide",
        format!(
            "channels: [&a /{}{}]",
            "x".repeat(500_000),
            ",*a".repeat(15_000)
        ),
    );
}

#[test]
fn a_file_that_is_huge_endless_or_a_bomb_is_refused_wherever_it_stands() {
    let node = stored_master();
    write_bad_yaml(&node);
    let no_kubeconfig = NO_YAML.map(|(script, _)| (script, "not a valid kubeconfig"));
    for (path, command, more) in [
        (CONFIG, "plan", &NO_YAML[..]),
        (&format!("{VOLUME}/k8s.io/etcd/main.yaml"), "plan", &NO_YAML),
        (&format!("{MEMBER}/record.yaml"), "plan", &NO_YAML[..1]),
        (&format!("{MEMBER}/fences.yaml"), "plan", &NO_YAML[..1]),
        (&format!("{MEMBER}/provenance.yaml"), "plan", &NO_YAML[..1]),
        (&format!("{MEMBER}/departures.yaml"), "plan", &NO_YAML[..1]),
        ("/var/lib/kubeboot/adoption.yaml", "plan", &NO_YAML[..1]),
        ("/etc/kubernetes/etcd-hosts", "plan", &[]),
        ("/etc/hosts", "plan", &[]),
        (
            "/root/kubeconfig",
            "plan --kubeconfig /root/kubeconfig",
            &no_kubeconfig,
        ),
        ("/var/lib/kubeboot/journal.jsonl", "history", &[]),
        (
            &format!("{MAIN_BACKUPS}/{BACKUP}/_kubeboot.json"),
            "backup list main",
            &[("cp /root/deep", "_kubeboot.json")],
        ),
    ] {
        try_in_place_of(&node, path, command, more);
    }
    the_config_may_be_a_pipe_that_ends(&node);
    a_hosts_file_just_within_its_limit_is_planned_for(&node);
    a_gzip_bomb_fills_neither_memory_nor_the_volume(&node);
    node.sh(&format!(
        "sed -i 's/tls: false/tls: true/' {MEMBER}/record.yaml; sed -i /etcdPlainHttp/d {CONFIG}"
    ));
    try_in_place_of(&node, &format!("{CA}.crt"), "plan", &[]);
    let rotation = format!("{VOLUME}/kubeboot/pki/rotation.yaml");
    try_in_place_of(&node, &rotation, "plan", &NO_YAML[..1]);
}

pub fn try_in_place_of(node: &Node, path: &str, command: &str, more: &[(&str, &str)]) {
    node.sh(&format!(
        "mkdir -p $(dirname {path}); [[ ! -e {path} ]] || mv {path} /root/kept"
    ));
    for (script, words) in NO_FILES.iter().chain(more) {
        node.sh(&format!("rm -f {path}; {script} {path}"));
        expect_refusal(node, command, &[path, words]);
    }
    node.sh(&format!(
        "rm {path}; [[ ! -e /root/kept ]] || mv /root/kept {path}"
    ));
}

fn the_config_may_be_a_pipe_that_ends(node: &Node) {
    node.sh("mkfifo /root/pipe");
    expect_refusal(
        node,
        "plan --config /root/pipe",
        &["a pipe that nothing writes to"],
    );
    expect_refusal(
        node,
        "plan --config <(yes)",
        &["larger than the limit of 1024 KiB"],
    );
    assert_eq!(
        node.run(&format!(
            "kubeboot plan --config <(sleep 0.2; cat {CONFIG})"
        ))
        .stdout,
        node.run("kubeboot plan").stdout
    );
}

fn a_hosts_file_just_within_its_limit_is_planned_for(node: &Node) {
    node.sh("cp /etc/hosts /root/hosts; yes '0.0.0.0 advertiser.example.com' | head -n 100000 >>/etc/hosts");
    node.run(&format!("{CAPPED} plan"))
        .expect_code(1)
        .expect_says(&format!("+10.77.0.1 {}", host_name("a")));
    node.sh("cp /root/hosts /etc/hosts");
}

fn a_gzip_bomb_fills_neither_memory_nor_the_volume(node: &Node) {
    let snapshot = format!("{MAIN_BACKUPS}/{BACKUP}/etcd.backup.gz");
    let verify = format!("backup verify main {BACKUP}");
    node.sh(&format!(
        "head -c 16M /dev/zero | gzip >/root/part; cat $(yes /root/part | head -n 1000) >{snapshot}"
    ));
    expect_refusal(node, &verify, &["decompresses to more than its recorded"]);
    node.sh(&format!(
        "rm {MAIN_BACKUPS}/{BACKUP}/_kubeboot*; fallocate -l 160M {VOLUME}/filler"
    ));
    expect_refusal(node, &verify, &["not enough free space"]);
    node.sh(&format!("ln -sf /dev/zero {snapshot}"));
    expect_refusal(node, &verify, &["not a regular file"]);
    assert!(!node.exists(&format!("{MEMBER}/scratch")));
}

/// Answers every request with a body that never ends.
pub const ENDLESS_SERVER: &str = r#"
import contextlib, socket
server = socket.create_server(("", 3984))
print("listening", flush=True)
while True:
    with server.accept()[0] as caller, contextlib.suppress(OSError):
        caller.recv(65536)
        caller.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        while True:
            caller.sendall(b" " * 65536)
"#;

#[test]
fn what_a_peer_sends_or_answers_is_cut_off_at_the_limit() {
    let lab = Lab::new();
    let disk = lab.disk("main");
    let node = metal_master(&lab, 1, &[(&disk, "tags: {k8s.io/etcd/main: 'a/a,b'}")]);
    let peer = lab.boot(2);
    node.write(
        CONFIG,
        node.read(CONFIG) + "etcdPlainHttp: true\npeers: {b: 10.77.0.2}\n",
    );
    peer.write("/root/server.py", ENDLESS_SERVER);
    let server = peer.spawn("python3 /root/server.py");
    server.wait_for_log(&["listening"]);
    let mut agent = node.spawn(&format!("{CAPPED} run"));
    agent.wait_for_log(&["etcd/main", "10.77.0.2: length limit exceeded"]);
    expect_refusal(
        &node,
        "status --status-address 10.77.0.2:3984",
        &["length limit exceeded"],
    );

    let post = |path: &str, options: &str, body: &str| -> Output {
        peer.run_with_input(
            &format!("curl -sS -i -X POST {options} http://10.77.0.1:3984/v1/{path}/main"),
            body,
        )
    };
    post("report", "--data-binary @-", &" ".repeat(65 << 10)).expect_says("413");
    for (options, body) in [
        ("-T /dev/zero", String::new()),
        ("-H @-", format!("Padding: {}", "x".repeat(200_000))),
    ] {
        assert!(!post("report", options, &body).says("200 OK"));
    }
    post("fence", "--data-binary @-", &"[".repeat(60_000)).expect_says("503");
    let fence = serde_json::json!({
        "token": "t",
        "epoch": 2,
        "clusterId": "1",
        "founder": "b",
        "purpose": "x".repeat(60_000),
    });
    post(
        "fence",
        "--data-binary @-",
        &serde_json::json!({"raise": fence}).to_string(),
    )
    .expect_says("limited to 1024 bytes");
    post("report", "-d {}", "").expect_says(r#""kind":"blank""#);
    assert!(agent.is_running());
}

#[cfg(feature = "aws")]
#[test]
fn an_oversized_record_in_s3_is_refused() {
    let lab = Lab::new();
    let cloud = lab.cloud();
    let node = aws_master(&cloud, 1, Default::default());
    cloud.create_bucket("store");
    for (file, size) in [
        ("etcd.backup.gz", 1),
        ("_etcd_backup.meta", 1),
        ("_kubeboot.json", (1 << 20) + 1),
    ] {
        cloud.put_object(&format!("store/main/{BACKUP}/{file}"), " ".repeat(size));
    }
    expect_refusal(
        &node,
        "backup list main --etcd-backup-store s3://store",
        &["_kubeboot.json", "larger than"],
    );
}

#[cfg(feature = "aws")]
#[test]
fn an_endless_answer_from_the_cloud_is_cut_off_at_the_limit() {
    let lab = Lab::new();
    let node = aws_master(&lab.cloud(), 1, Default::default());
    node.write("/root/server.py", ENDLESS_SERVER);
    let server = node.spawn("python3 /root/server.py");
    server.wait_for_log(&["listening"]);
    for (command, call) in [
        ("plan", "ec2:DescribeVolumes"),
        (
            "backup list main --etcd-backup-store s3://store",
            "s3:ListBucket",
        ),
    ] {
        node.run(&format!(
            "AWS_ENDPOINT_URL=http://127.0.0.1:3984 {CAPPED} {command} --cluster-id {CLUSTER}"
        ))
        .expect_says(&format!(
            "{call}: an answer larger than the limit of 32 MiB"
        ));
    }
}
