//! Whole control planes, from real kubeadm. The tests in `slow` run only in `make test-full`.

mod deleted_objects;
mod one_master;
mod readme;
mod refusals;
mod slow;
mod three_masters;

use crate::fixtures::*;
use crate::lab::{Kubernetes, Node, eventually};

const API_NAME: &str = "api.internal.demo.example.com";
const BACKUPS: &str = "file:///share/backups";

/// No master yet. Each will have `main`, `events` and kubeadm.
fn masters_on(platform: Platform, kubernetes: Kubernetes) -> Masters {
    Masters::on(platform)
        .with_events()
        .with_control_plane(kubernetes)
}

/// Member a alone, with no agent yet.
fn single(kubernetes: Kubernetes) -> Masters {
    let mut masters = masters_on(Platform::Metal, kubernetes);
    masters.add("a", "a");
    masters
}

/// Adds a top-level key to the lab's ClusterConfiguration.
fn add_to_cluster_configuration(node: &Node, line: &str) {
    node.sh(&format!(
        "sed -i '/^kind: ClusterConfiguration/a {line}' {KUBEADM_CONFIG}"
    ));
}

const ENCRYPTION_CONFIG: &str = "/etc/kubernetes/encryption/config.yaml";

/// Has the API server read [`ENCRYPTION_CONFIG`].
fn name_encryption_config(node: &Node) {
    let directory = "/etc/kubernetes/encryption";
    add_to_cluster_configuration(
        node,
        &format!(
            "apiServer: {{extraArgs: [{{name: encryption-provider-config, value: /in/config.yaml}}], \
             extraVolumes: [{{name: encryption, hostPath: {directory}, mountPath: /in}}]}}"
        ),
    );
}

fn encrypt_secrets_at_rest(node: &Node) {
    name_encryption_config(node);
    node.write(
        ENCRYPTION_CONFIG,
        "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources: [{resources: [secrets], \
         providers: [{aescbc: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}]\n",
    );
}

/// Runs a pod with its own network on `node`, which takes the scheduler, kubelet and the CNI.
#[track_caller]
fn expect_a_pod_to_run(masters: &Masters, member: &str, node: &Node) {
    let name = format!("probe-{:x}", fastrand::u32(..));
    let placement = serde_json::json!({"spec": {
        "nodeSelector": {"kubernetes.io/hostname": node.name()},
        "tolerations": [{"operator": "Exists"}],
    }});
    let run = format!("run {name} --image lab.invalid/pause:1 --overrides '{placement}'");
    eventually("the pod is admitted", || masters.kubectl(member, &run));
    let wait = format!("wait --for condition=Ready --timeout 10s pod/{name}");
    eventually("the pod runs", || masters.kubectl(member, &wait));
    let address = masters.kubectl(
        member,
        &format!("get pod {name} -o jsonpath={{.status.podIP}}"),
    );
    address.expect_says(&format!("10.244.{}.", node.number));
}

#[track_caller]
fn write(masters: &Masters, member: &str, name: &str) {
    let create = format!("create configmap {name}");
    eventually("a write succeeds", || masters.kubectl(member, &create));
}

#[track_caller]
fn expect_written(masters: &Masters, member: &str, name: &str) {
    let get = format!("get configmap {name}");
    eventually("the write is there", || masters.kubectl(member, &get));
}

/// Changes when the API server on this node restarts.
fn api_server_process(node: &Node) -> String {
    node.sh("pgrep -x kube-apiserver")
}

/// When the agent first logged these words. The texts sort by time.
#[track_caller]
fn time_of(log: &str, words: &str) -> String {
    let line = log.lines().find(|line| line.contains(words));
    let line = line.unwrap_or_else(|| panic!("no {words:?} in {log}"));
    line.split(' ').next().unwrap().to_owned()
}

/// No two of these spans overlap.
#[track_caller]
fn expect_one_at_a_time(mut spans: Vec<(String, String)>) {
    spans.sort();
    for pair in spans.windows(2) {
        assert!(pair[0].1 < pair[1].0, "they overlap: {spans:#?}");
    }
}
