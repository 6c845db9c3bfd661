//! An agent that is killed at each of kubeadm's phases.

use super::*;

/// Kills the agent twice for each phase: first in its middle, and then at its end.
const KILLING_KUBEADM: &str = r#"#!/bin/bash
real=/opt/tools/kubernetes/bin/kubeadm
[[ $1 == init ]] || exec $real "$@"
echo "$3" >>/root/phases
case $(grep -cx "$3" /root/phases) in
  1) kill -KILL $PPID
     timeout -sKILL 0.15 $real "$@"
     [[ $3 != control-plane ]] || echo 'kind: P' >/etc/kubernetes/manifests/kube-scheduler.yaml ;;
  2) kill -KILL $PPID; $real "$@" ;;
  *) exec $real "$@" ;;
esac
"#;

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_kill_at_each_phase_is_resumed_from_and_a_reboot_or_a_new_node_needs_nobody() {
    let mut masters = single(Kubernetes::Current);
    let node = masters.node("a").clone();
    node.sh(&format!(
        "rm /root/bin/kubeadm; sed -i '/^proxy:/d' {KUBEADM_CONFIG}"
    ));
    node.write("/root/bin/kubeadm", KILLING_KUBEADM);
    node.sh("chmod +x /root/bin/kubeadm");
    masters.write_config("a");
    let _supervisor = node.spawn("bash -c 'while :; do kubeboot run; done'");
    eventually_within(Duration::from_secs(300), "kubelet is finalised", || {
        node.run("grep kubelet-finalize /root/phases")
    });
    masters.wait_until_ready("a");
    let killed_in = node.sh("sort -u /root/phases | xargs");
    assert_eq!(
        killed_in,
        "addon bootstrap-token certs control-plane kubeconfig kubelet-finalize kubelet-start \
         upload-config"
    );
    expect_a_pod_to_run(&masters, "a", &node);
    write(&masters, "a", "kept");
    let keys = masters.cluster_keys("a");

    masters.power_off("a");
    node.boot();
    masters.start_agents("a");
    masters.wait_until_ready("a");
    assert!(!masters.agent("a").logs().contains("run kubeadm"));

    masters.replace_node("a");
    masters.start_agents("a");
    masters.wait_until_ready("a");
    assert_eq!(masters.cluster_keys("a"), keys);
    expect_written(&masters, "a", "kept");
    expect_a_pod_to_run(&masters, "a", masters.node("a"));
}
