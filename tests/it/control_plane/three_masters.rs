//! Three masters that boot in any order, take a worker, and replace each other.

use super::*;

#[test]
fn three_masters_boot_in_any_order_take_a_worker_and_come_back_from_both_kinds_of_replacement() {
    let mut masters = masters_on(Platform::Metal, Kubernetes::Current).three();
    // Only c has the operator's CA, and the master that makes the other keys comes last.
    make_rsa_ca(masters.node("c"), "/etc/kubernetes/pki/ca");
    let supplied = masters.node("c").read("/etc/kubernetes/pki/ca.key");
    for member in ["c", "b"] {
        masters.start_agents(member);
        masters.wait_for_control_plane(member, "waiting", "for the cluster's keys");
    }
    masters.start_agents("a");
    masters.wait_until_ready("a,b,c");
    let keys = masters.cluster_keys("a");
    assert_eq!(
        masters.node("a").read("/etc/kubernetes/pki/ca.key"),
        supplied
    );
    assert_eq!(
        [masters.cluster_keys("b"), masters.cluster_keys("c")],
        [&*keys; 2]
    );
    let logs = masters.logs();
    assert_eq!(logs.matches("run kubeadm init phase addon").count(), 1);
    let manifest = masters
        .node("b")
        .read("/etc/kubernetes/manifests/kube-apiserver.yaml");
    for member in ["a", "b", "c"] {
        assert!(manifest.contains(&format!("{}:4001", host_name(member))));
    }
    write(&masters, "b", "kept");
    a_worker_joins(&masters);

    masters.replace_node("c");
    wait_for_api_name(&masters, "b", "a,b");
    masters.start_agents("c");
    masters.start_agents("a,b");
    masters.wait_until_ready("c");
    masters.wait_for_voters("a,b,c");
    wait_for_status(masters.node("b"), "etcd/events", "ok", "voters: a, b, c");

    masters.replace_node_and_disks("a");
    masters.start_agents("a");
    masters.wait_until_ready("a");
    masters.wait_for_voters("a,b,c");
    wait_for_api_name(&masters, "b", "a,b,c");
    assert_eq!(
        [masters.cluster_keys("a"), masters.cluster_keys("c")],
        [&*keys; 2]
    );
    expect_written(&masters, "a", "kept");
    assert!(!masters.logs().contains("phase addon"));
}

#[track_caller]
fn wait_for_api_name(masters: &Masters, on: &str, members: &str) {
    let mut expected = Vec::from_iter(members.split(',').map(|it| masters.node(it).ip()));
    expected.sort();
    let script = format!("awk '$2 == \"{API_NAME}\" {{ print $1 }}' /etc/hosts | sort");
    eventually(&format!("the API's name gives {members}"), || {
        masters.node(on).sh(&script) == expected.join("\n")
    });
}

fn a_worker_joins(masters: &Masters) {
    let worker = masters.lab.boot(10);
    worker.bake(Kubernetes::Current);
    let peers = masters.node("a").sh(&format!("grep -A3 ^peers: {CONFIG}"));
    let config = format!("cloud: metal\nclusterId: {CLUSTER}\ncontrolPlane:\n{peers}\n");
    worker.write(CONFIG, config);
    let _agent = worker.spawn("kubeboot run");
    wait_for_status(&worker, "dns", "ok", "");

    let join = masters
        .node("b")
        .sh("kubeadm token create --print-join-command");
    let ignored = "SystemVerification,FileContent--proc-sys-net-ipv4-ip_forward";
    worker.sh(&format!("{join} --ignore-preflight-errors {ignored}"));
    masters.wait_for_node("a", &worker);
    expect_a_pod_to_run(masters, "a", &worker);
    worker.power_off();
}
