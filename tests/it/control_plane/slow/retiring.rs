//! Retiring masters that run a control plane.

use super::*;
use crate::dns::wait_until_resolving;

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_dead_and_a_live_master_leave_the_apis_name_and_the_node_list_for_good() {
    let mut masters = masters_on(Platform::Metal, Kubernetes::Current).three();
    masters.start_agents("a,b,c");
    masters.wait_until_ready("a,b,c");
    write(&masters, "a", "kept");
    let mirror_pod = format!("-n kube-system get pod etcd-{}", masters.node("c").name());
    eventually("c has a mirror pod", || masters.kubectl("a", &mirror_pod));

    masters.power_off("c");
    retire(&masters, "c");
    expect_only(&masters, &["a", "b"]);

    masters.node("c").boot();
    masters.start_agents("c");
    expect_shut_down(&masters, "c");
    wait_for_status(masters.node("c"), "kubelet", "skipped", "retired");
    expect_only(&masters, &["a", "b"]);

    retire(&masters, "b");
    expect_shut_down(&masters, "b");
    let only_own_member = format!("--etcd-servers=https://{}:4001$", host_name("a"));
    eventually_within(Duration::from_secs(600), "a uses only its own etcd", || {
        let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
        let search = format!("grep -e '{only_own_member}' {manifest}");
        masters.node("a").run(&search)
    });
    masters.wait_until_ready("a");
    expect_only(&masters, &["a"]);
    expect_written(&masters, "a", "kept");
}

#[track_caller]
fn retire(masters: &Masters, member: &str) {
    let command = format!("retire {member} --confirm {CLUSTER}");
    let node = masters.node(member).name();
    let output = eventually_within(Duration::from_secs(300), "it is retired", || {
        masters.kubeboot("a", &command)
    });
    output.expect_says(&format!("done: node: delete the Node {node}"));
}

#[track_caller]
fn expect_only(masters: &Masters, members: &[&str]) {
    let nodes = Vec::from_iter(members.iter().map(|member| masters.node(member)));
    let names = Vec::from_iter(nodes.iter().map(|node| format!("node/{}", node.name())));
    eventually("only those Nodes are left", || {
        let listed = masters.kubectl("a", "get nodes -o name");
        listed.stdout.lines().eq(&names)
    });
    let addresses = Vec::from_iter(nodes.iter().map(|node| node.ip()));
    wait_until_resolving(masters.node("a"), API_NAME, &addresses);
}

#[track_caller]
fn expect_shut_down(masters: &Masters, member: &str) {
    masters.wait_for_control_plane(member, "skipped", "retired");
    let node = masters.node(member);
    assert!(!node.exists("/etc/kubernetes/kubelet.conf"));
    node.run("pgrep -x 'kubelet|kube-apiserver'").expect_code(1);
}
