//! From the previous minor version of Kubernetes to the current one.

use serde_json::json;

use super::*;

fn kubeadm_version(node: &Node) -> String {
    node.sh("kubeadm version -o short")
}

fn ask_for(masters: &mut Masters, members: &str, version: &str) {
    masters.settings["controlPlane"]["kubernetesVersion"] = json!(version);
    masters.start_agents(members);
}

fn manifests(node: &Node) -> String {
    node.sh("sha256sum /etc/kubernetes/manifests/kube-*")
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_later_version_rolls_after_a_backup_and_stops_at_a_master_that_fails() {
    let mut masters = masters_on(Platform::Metal, Kubernetes::Previous)
        .with("etcdBackupStore", BACKUPS)
        .three();
    masters.start_agents("a,b,c");
    masters.wait_until_ready("a,b,c");
    write(&masters, "a", "kept");
    let old = kubeadm_version(masters.node("a"));
    let new = masters
        .node("a")
        .sh("/opt/tools/kubernetes/bin/kubeadm version -o short");
    let before = MEMBERS.map(|member| manifests(masters.node(member)));
    for (version, why) in [
        ("v1.31.0", "a downgrade"),
        ("v1.99.0", "skip a minor version"),
        (&new, "the host's kubeadm is"),
    ] {
        ask_for(&mut masters, "a", version);
        masters.wait_for_control_plane("a", "blocked", why);
    }

    masters.stop_agents("a,b,c");
    masters.rebake(Kubernetes::Current);
    // kubeadm's own checks then fail on a.
    let tidy = masters.node("a").read(KUBEADM_CONFIG);
    let failing = tidy.replace("[CreateJob, SystemVerification]", "[]");
    masters.node("a").write(KUBEADM_CONFIG, failing);
    ask_for(&mut masters, "a", &new);
    masters.wait_for_control_plane("a", "blocked", "the roll is stopped: [ERROR ");
    masters.start_agents("b,c");
    for member in ["b", "c"] {
        masters.wait_for_control_plane(member, "waiting", "a to pass the turn");
    }
    assert_eq!(MEMBERS.map(|it| manifests(masters.node(it))), before);

    masters.stop_agents("b,c");
    masters.node("a").write(KUBEADM_CONFIG, tidy);
    ask_for(&mut masters, "a", &old);
    masters.wait_for_control_plane("a", "ok", &old);
    ask_for(&mut masters, "a,b,c", &new);
    expect_a_roll(&masters, &new);
    for member in MEMBERS {
        masters.wait_for_control_plane(member, "ok", &new);
        let version =
            "get --raw /version --server https://127.0.0.1:6443 --tls-server-name kubernetes";
        masters.kubectl(member, version).expect_says(&new);
    }
    let logs = masters.logs();
    assert_eq!(logs.matches("run kubeadm upgrade apply").count(), 1);
    assert!(time_of(&logs, "take a backup of etcd/main") < time_of(&logs, "upgrade apply"));
    expect_written(&masters, "c", "kept");
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_newer_kubeadm_alone_upgrades_nothing_and_an_upgrade_by_hand_stays() {
    let mut masters = single(Kubernetes::Previous).with("syncInterval", "2s");
    let node = masters.node("a").clone();
    masters.start_agents("a");
    masters.wait_until_ready("a");
    let old = kubeadm_version(&node);
    node.bake(Kubernetes::Current);
    let new = kubeadm_version(&node);
    masters.start_agents("a");
    masters.wait_for_control_plane("a", "ok", &old);

    let mut upgrade = node.spawn(&format!(
        "kubeadm upgrade apply {new} --yes --config {KUBEADM_CONFIG} \
         --ignore-preflight-errors CoreDNSUnsupportedPlugins,CoreDNSMigration"
    ));
    upgrade.expect_success_within(Duration::from_secs(600));
    masters.wait_for_control_plane("a", "ok", &new);
    assert!(!masters.agent("a").logs().contains(BEGIN));
    assert!(!node.exists("/etc/kubernetes/manifests/etcd.yaml"));
    expect_a_pod_to_run(&masters, "a", &node);
}
