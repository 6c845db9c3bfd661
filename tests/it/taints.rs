//! Taints and labels. The Nodes here are plain objects: `boot` has those of real kubelets.

use serde_json::{Value, json};

use crate::fixtures::*;
use crate::lab::{Api, InstanceOptions, Lab, Node, User, eventually};

const KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
const ROLE: &str = "node-role.kubernetes.io/control-plane";
const LABELS: [&str; 3] = [
    ROLE,
    "kops.k8s.io/kops-controller-pki",
    "node.kubernetes.io/exclude-from-external-load-balancers",
];
/// With so long an interval, only a watch can explain a repair.
const AGENT: &str = "kubeboot run --sync-interval 1h";

fn register(api: &Api, name: &str, spec: Value) {
    api.apply(
        &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec})
            .to_string(),
    );
}

fn object(api: &Api, name: &str) -> Value {
    api.get(&format!("/api/v1/nodes/{name}")).unwrap()
}

fn taints(api: &Api, name: &str) -> Vec<Value> {
    object(api, name)["spec"]["taints"]
        .as_array()
        .cloned()
        .unwrap_or_default()
}

fn wait_until_marked(api: &Api, name: &str) {
    eventually("the Node has its taint and labels", || {
        let labels = &object(api, name)["metadata"]["labels"];
        taints(api, name).contains(&json!({"key": ROLE, "effect": "NoSchedule"}))
            && LABELS.iter().all(|key| labels[key] == "")
    });
}

/// A master whose volume never comes, since taints must not wait for it.
fn master_without_its_disk(lab: &Lab) -> Node {
    let disk = lab.disk("main");
    let node = metal_master(lab, 1, &[(&disk, "tags: {k8s.io/etcd/main: a/a}")]);
    disk.unplug();
    node
}

#[test]
fn only_our_own_node_is_marked_however_late_it_comes_and_it_stays_marked() {
    let node = master_without_its_disk(&Lab::new());
    let mut agent = node.spawn(AGENT);
    agent.wait_for_log(&["waiting", "kubeconfig"]);
    node.write(KUBECONFIG, node.api().kubeconfig(User::Agent));
    agent.wait_for_log(&["waiting", "API server at https://10.77.0.1:6443"]);
    let api = node.start_standalone_api_server();
    register(&api, "n10", json!({}));
    agent.wait_for_log(&["waiting", "n1", "register"]);

    let theirs = json!({"key": "example.com/theirs", "value": "x", "effect": "NoExecute"});
    register(
        &api,
        "n1",
        json!({"unschedulable": true, "taints": [theirs]}),
    );
    wait_until_marked(&api, "n1");
    api.kubectl(&format!("taint node n1 {ROLE}-"))
        .expect_code(0);
    wait_until_marked(&api, "n1");
    api.kubectl(&format!("label node n1 {ROLE}-"))
        .expect_code(0);
    wait_until_marked(&api, "n1");
    assert!(taints(&api, "n1").contains(&theirs));
    assert_eq!(object(&api, "n1")["spec"]["unschedulable"], true);

    api.kubectl("delete node n1").expect_code(0);
    register(&api, "n1", json!({}));
    wait_until_marked(&api, "n1");
    let writes: Vec<_> = api
        .writes()
        .into_iter()
        .filter(|write| !write.uri.contains("/events"))
        .collect();
    assert!(
        writes
            .iter()
            .all(|write| write.uri.split('?').next() == Some("/api/v1/nodes/n1")),
        "{writes:#?}"
    );
    agent.terminate();

    register(&api, "custom", json!({}));
    let mut agent = node.spawn(&format!(
        "{AGENT} --node-name custom --taints dedicated=master:NoExecute --node-labels tier=one"
    ));
    eventually("the chosen taint is set", || {
        taints(&api, "custom")
            == [json!({"key": "dedicated", "value": "master", "effect": "NoExecute"})]
    });
    eventually("the chosen label is set", || {
        object(&api, "custom")["metadata"]["labels"] == json!({"tier": "one"})
    });
    agent.terminate();

    register(&api, "untainted", json!({}));
    let _agent = node.spawn(&format!(
        "{AGENT} --node-name untainted --apply-taints=false"
    ));
    eventually("the labels are set", || {
        object(&api, "untainted")["metadata"]["labels"][ROLE] == ""
    });
    assert!(taints(&api, "untainted").is_empty());
}

#[test]
fn credentials_that_may_not_taint_are_reported_until_they_are_replaced() {
    let node = master_without_its_disk(&Lab::new());
    let api = node.start_standalone_api_server();
    register(&api, "n1", json!({}));
    let with = |user| node.write(KUBECONFIG, api.kubeconfig(user));

    with(User::Limited);
    let agent = node.spawn(AGENT);
    agent.wait_for_log(&["limited", "nodes"]);
    with(User::Reader);
    agent.wait_for_log(&["reader", "patch", "nodes"]);
    with(User::Kubelet(1));
    agent.wait_for_log(&["a kubelet's", "is not allowed to modify"]);
    assert!(taints(&api, "n1").is_empty());
    with(User::Agent);
    wait_until_marked(&api, "n1");
}

#[test]
fn on_aws_the_node_is_found_by_its_private_dns_name() {
    let node = aws_master(&Lab::new().cloud(), 1, InstanceOptions::default());
    let api = node.start_standalone_api_server();
    node.write(KUBECONFIG, api.kubeconfig(User::Agent));
    let _agent = node.spawn(AGENT);
    register(&api, "ip-10-77-0-1.ec2.internal", json!({}));
    wait_until_marked(&api, "ip-10-77-0-1.ec2.internal");
}
