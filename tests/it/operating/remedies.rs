//! What keeps a member from running is named, and its remedy works as printed.

use serde_json::json;

use crate::fixtures::*;
use crate::lab::{Node, eventually, usual_etcd_image};

const AGENT: &str = "kubeboot run --kubeconfig none --sync-interval 1s";
const VOLUME: &str = "/mnt/master-main";
const SPEC: &str = "/mnt/master-main/k8s.io/etcd/main.yaml";
const RECORD: &str = "/mnt/master-main/kubeboot/etcd/main/record.yaml";

/// The shell command that a remedy ends with.
#[track_caller]
pub fn command_in(remedy: &str) -> &str {
    let start = [": mv ", ": rm ", ": printf ", ": ss "]
        .iter()
        .filter_map(|verb| remedy.find(verb))
        .min();
    &remedy[start.expect(remedy) + 2..]
}

/// Waits until the agent's status has such a row.
#[track_caller]
pub fn wait_for_state(node: &Node, subject: &str, state: &str, detail: &str) {
    eventually(&format!("{subject} is {state} with {detail:?}"), || {
        let output = node.run("kubeboot status -o json");
        let status: serde_json::Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let is_it = |row: &serde_json::Value| {
            row["subject"] == subject
                && row["state"] == state
                && row["detail"].as_str().unwrap().contains(detail)
        };
        if status["conditions"]
            .as_array()
            .is_some_and(|rows| rows.iter().any(is_it))
        {
            Ok(())
        } else {
            Err(output)
        }
    });
}

#[track_caller]
fn remedy_for(node: &Node, subject: &str, cause: &str) -> String {
    plan(node, "--kubeconfig none")
        .expect_idle(subject, "blocked", cause)
        .remedy
        .clone()
}

#[track_caller]
fn expect_nothing_blocked(node: &Node) {
    let report = plan(node, "--kubeconfig none");
    assert!(
        report
            .conditions
            .iter()
            .all(|row| !["blocked", "unknown"].contains(&row.state.as_str())),
        "{report:#?}"
    );
}

#[track_caller]
fn follow_remedy(node: &Node, subject: &str, cause: &str) {
    node.sh(command_in(&remedy_for(node, subject, cause)));
    expect_nothing_blocked(node);
}

fn edit_config(node: &Node, old: &str, new: &str) {
    let config = node.read(CONFIG);
    assert!(config.contains(old), "{config}");
    node.write(CONFIG, config.replace(old, new));
}

/// Runs the agent until it has linked `main`'s pod. No kubelet starts it.
fn set_up_main(node: &Node) {
    node.sh(&format!("rm -f {MAIN_LINK}"));
    let mut agent = node.spawn(AGENT);
    wait_for_file(node, MAIN_LINK);
    agent.terminate();
}

#[test]
fn each_remedy_for_a_volumes_files_and_tags_works_as_printed() {
    let node = Site::metal().boot_master(1);
    let mut agent = node.spawn(AGENT);
    wait_for_file(&node, MAIN_LINK);
    wait_for_file(&node, EVENTS_LINK);
    agent.terminate();

    remedies_for_a_spec(&node);
    remedies_for_a_tag(&node);
    remedies_for_a_member_without_a_usable_record(&node);
    remedies_for_one_volume_too_many_or_too_few(&node);
}

fn remedies_for_a_spec(node: &Node) {
    let written = node.read(SPEC);
    node.write(SPEC, "nodeName: [");
    follow_remedy(node, "etcd/main", "main.yaml: line 1");
    set_up_main(node);
    assert_eq!(node.read(SPEC), written);

    node.sh(&format!("mv {SPEC} '{VOLUME}/k8s.io/etcd/Main.yml '"));
    follow_remedy(node, "etcd/main", "is not read");
    node.write(SPEC, "nodeName: b\nnodeNames: [b]\n");
    follow_remedy(
        node,
        "etcd/main",
        "names member b, but the volume holds member a",
    );

    let config = node.read(CONFIG);
    edit_config(node, "k8s.io/etcd/main: a/a", "");
    node.sh(&format!("rm {SPEC}"));
    follow_remedy(node, "etcd/main", "is missing");

    let other = format!("{VOLUME}/k8s.io/etcd/other.yaml");
    node.write(&other, written);
    let remedy = remedy_for(node, "etcd/other", "no well-known ports");
    node.write(
        CONFIG,
        node.read(CONFIG) + remedy.split_once("for example: ").unwrap().1,
    );
    expect_nothing_blocked(node);
    node.sh(&format!("rm {other}"));
    node.write(CONFIG, config);
}

fn remedies_for_a_tag(node: &Node) {
    let config = node.read(CONFIG);
    let tag_in = |remedy: String| {
        remedy
            .split_once("restart the agent: ")
            .unwrap()
            .1
            .to_owned()
    };
    edit_config(node, "main: a/a", "main: b/b");
    edit_config(
        node,
        "k8s.io/etcd/main: b/b",
        &tag_in(remedy_for(node, "etcd/main", "names member b")),
    );
    expect_nothing_blocked(node);

    edit_config(node, "etcd/main: 'a/a'", "etcd/leases: a/a");
    let tag = tag_in(remedy_for(
        node,
        "etcd/leases",
        "holds a member of etcd cluster main",
    ));
    edit_config(node, &format!("{tag}: a/a"), "");
    expect_nothing_blocked(node);
    node.write(CONFIG, config);
}

fn remedies_for_a_member_without_a_usable_record(node: &Node) {
    let data = format!("{VOLUME}/var/etcd/data");
    let fill_data = |text: &str| node.write(&format!("{data}/member/wal/0.wal"), text);
    fill_data("first");
    node.write(RECORD, "token: [");
    follow_remedy(node, "etcd/main", "record.yaml: line 1");

    fill_data("second");
    node.sh(&format!("cd {VOLUME}; mkdir data; touch state data/x"));
    // Without its files, etcd-manager would take the volume for blank.
    assert!(remedy_for(node, "etcd/main", "etcd-manager's files").starts_with("leave those files"));
    node.sh(&format!("cd {VOLUME}; rm -r state data"));
    node.sh(command_in(&remedy_for(node, "etcd/main", "")));
    expect_nothing_blocked(node);
    assert_eq!(
        node.sh(&format!("grep -rh . {data}.aside* | sort")),
        "first\nsecond"
    );
    set_up_main(node);

    let url = |port: u16| format!("http://{}:{port}", host_name("a"));
    let variables = [
        ("NAME", "etcd-a".to_owned()),
        ("ADVERTISE_CLIENT_URLS", url(4001)),
        ("INITIAL_ADVERTISE_PEER_URLS", url(2380)),
        ("INITIAL_CLUSTER", format!("etcd-a={}", url(2380))),
        ("INITIAL_CLUSTER_TOKEN", "token".to_owned()),
    ];
    let env =
        variables.map(|(name, value)| json!({"name": format!("ETCD_{name}"), "value": value}));
    let manifest = format!("{VOLUME}/k8s.io/manifests/etcd.manifest");
    node.sh(&format!(
        "mkdir /root/kept; mv {RECORD} {manifest} /root/kept"
    ));
    node.write(
        &manifest,
        json!({"spec": {"containers": [{"image": "etcd:2.2.1", "env": env}]}}).to_string(),
    );
    fill_data("protokube's");
    assert!(
        remedy_for(node, "etcd/main", "needs a tag of etcd 3.4")
            .contains(&format!("correct that in {manifest}"))
    );
    node.write(
        &manifest,
        node.read(&manifest)
            .replace("etcd:2.2.1", &usual_etcd_image()),
    );
    expect_nothing_blocked(node);
    node.sh(&format!(
        "mv /root/kept/record.yaml {RECORD}; mv /root/kept/etcd.manifest {manifest}; rm -r {data}/member"
    ));
}

fn remedies_for_one_volume_too_many_or_too_few(node: &Node) {
    node.sh(&format!("cp {SPEC} /mnt/master-events/k8s.io/etcd"));
    let remedy = remedy_for(node, "etcd/main", "volumes events and main each hold");
    assert!(
        remedy.contains("remove the volume that is not to be used from the config file"),
        "{remedy}"
    );
    node.sh(&format!("sed -i '/id: events/d' {CONFIG}"));
    follow_remedy(node, "etcd/events", "unattended");
}

/// The lab has no `aws` program, so only the command's arguments are checked.
#[cfg(feature = "aws")]
#[test]
fn on_aws_the_remedy_for_a_wrong_tag_names_the_volume_and_the_right_tag() {
    let site = Site::aws();
    let node = site.boot_master(1);
    set_up_main(&node);
    for (volume, key) in [(&site.main, "main"), (&site.events, "events")] {
        site.cloud()
            .tag(volume, &format!("k8s.io/etcd/{key}"), "b/b");
    }
    let remedy = remedy_for(&node, "etcd/main", "names member b");
    let command = format!("aws ec2 create-tags --resources {} --tags ", site.main.id);
    let tags = node
        .run(&format!(
            "echo {}",
            remedy.split_once(&command).expect(&remedy).1
        ))
        .json();
    assert_eq!(tags, json!([{"Key": "k8s.io/etcd/main", "Value": "a/a"}]));
}

#[test]
fn a_cluster_keeps_its_controller_through_a_failed_read_and_its_row_without_its_volume() {
    let node = Site::metal().boot_master(1);
    let mut agent = node.spawn(AGENT);
    wait_for_state(&node, "etcd/main", "waiting", "for kubelet");
    wait_for_file(&node, EVENTS_LINK);
    let passes = || {
        let metrics = node.fetch(3985, "/metrics").unwrap();
        let count = metrics
            .lines()
            .find_map(|line| line.strip_prefix("kubeboot_loop_passes_total{loop=\"etcd/main\"} "));
        count
            .expect("the controller is gone")
            .parse::<u64>()
            .unwrap()
    };
    // Of all the loops only the roster reads this path.
    node.sh(&format!("ln -s state {VOLUME}/state"));
    wait_for_state(&node, "volume/main", "unknown", "state");
    let before = passes();
    eventually("the controller goes on", || passes() > before + 2);
    node.sh(&format!("rm {VOLUME}/state"));

    node.sh("mv /dev/events /dev/away");
    wait_for_state(&node, "etcd/events", "waiting", "for volume events");
    agent.terminate();
    // With neither a tag nor a memory, the link still says where `main` belongs.
    edit_config(&node, "k8s.io/etcd/main: a/a", "");
    node.sh("rm /dev/main");
    plan(&node, "--kubeconfig none").expect_idle("etcd/main", "waiting", "for volume main");
}
