//! What must stop a control plane before kubeadm's first phase. No kubelet runs in these.

use serde_json::json;

use super::*;

const API_SERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const PROGRESS: &str = "/var/lib/kubeboot/control-plane.yaml";

#[track_caller]
fn expect_blocked(masters: &mut Masters, detail: &str) {
    masters.start_agents("a");
    masters.wait_for_control_plane("a", "blocked", detail);
    assert!(!masters.node("a").exists(PROGRESS));
}

#[test]
fn each_obstacle_is_named_and_nothing_is_set_up() {
    let mut masters = single(Kubernetes::Current);
    let node = masters.node("a").clone();
    let tidy = node.read(KUBEADM_CONFIG);
    for (addition, detail) in [
        ("etcd: {local: {}}", "remove etcd.local"),
        ("kubernetesVersion: stable-1", "not a whole version"),
        ("apiServer: {certSANs: example.com}", "must be a list"),
    ] {
        add_to_cluster_configuration(&node, addition);
        expect_blocked(&mut masters, detail);
        node.write(KUBEADM_CONFIG, &tidy);
    }

    node.write(API_SERVER, "kind: Pod");
    expect_blocked(&mut masters, "not of kubeboot's making");
    node.sh(&format!("mv {API_SERVER} /etc/kubernetes/pki/ca.crt"));
    expect_blocked(&mut masters, "without its other half");
    node.sh("rm /etc/kubernetes/pki/ca.crt /root/bin/kubeadm");
    expect_blocked(&mut masters, "kubeadm is not installed");
    node.bake(Kubernetes::Current);
    masters.settings["controlPlane"]["kubernetesVersion"] = json!("v1.99.0");
    expect_blocked(&mut masters, "the host's kubeadm is");
    assert!(!node.exists("/etc/kubernetes/pki/ca.key"));
}

#[test]
fn an_image_that_cannot_be_pulled_at_first_boot_is_shown_until_it_is_there() {
    let image = "lab.invalid/mistyped:3.5.16";
    let mut masters = single(Kubernetes::Current)
        .with("etcdImage", image)
        .with("startKubelet", false)
        .with("syncInterval", "2s");
    masters.settings["controlPlane"]["kubernetesVersion"] = json!("v1.99.0");
    masters.start_agents("a");
    let node = masters.node("a");
    let failure = format!("cannot pull {image}");
    wait_for_status(node, "images", "skipped", &failure);
    node.import_etcd_image(image);
    eventually("it is no longer shown", || {
        let status = node.run("kubeboot status");
        status.says("etcd/main") && !status.says(&failure)
    });
}

#[test]
fn a_file_of_a_later_release_is_named_and_kept() {
    let mut masters = single(Kubernetes::Current);
    let node = masters.node("a").clone();
    masters.settings["controlPlane"]["kubernetesVersion"] = json!("v1.99.0");
    expect_blocked(&mut masters, "the host's kubeadm is");
    masters.settings["controlPlane"]["kubernetesVersion"].take();
    let on_volume = |name| format!("{}/kubeboot/control-plane/{name}", mount_point("main"));
    let later = "formatVersion: 2\nnews: 1\n";
    for path in [
        PROGRESS.to_owned(),
        on_volume("keys.yaml"),
        on_volume("version.yaml"),
    ] {
        node.write(&path, later);
        masters.start_agents("a");
        let refusal = format!("{path} has format version 2");
        masters
            .agent("a")
            .wait_for_log(&["control-plane", &refusal]);
        masters.stop_agents("a");
        assert_eq!(node.read(&path), later);
        assert!(!node.exists("/etc/kubernetes/pki/ca.key"));
        node.sh(&format!("rm {path}"));
    }
}

#[test]
fn data_without_keys_blocks_until_they_are_brought_and_the_plan_then_shows_the_phases() {
    let mut masters = Masters::on(Platform::Metal);
    masters.add("a", "a");
    let mut masters = masters.running();
    let node = masters.node("a").clone();
    masters
        .etcd("a")
        .put("/registry/secrets/default/old", "data");
    node.bake(Kubernetes::Current);
    masters.settings["controlPlane"] = json!({"kubeadmConfig": KUBEADM_CONFIG});
    expect_blocked(&mut masters, "no master that answers has its keys");
    assert!(!node.exists("/etc/kubernetes/pki/ca.key"));

    masters.stop_agents("a");
    make_rsa_ca(&node, "/etc/kubernetes/pki/ca");
    make_rsa_ca(&node, "/etc/kubernetes/pki/front-proxy-ca");
    node.sh("cd /etc/kubernetes/pki; openssl genrsa -out sa.key; openssl rsa -in sa.key -pubout -out sa.pub");
    let before = fingerprint(&node);
    let report = plan(&node, "");
    assert_eq!(
        report.actions_for("control-plane"),
        ["write", "note", "kubeadm", "kubeadm", "kubeadm"]
    );
    assert!(!node.run("kubeboot plan").says("PRIVATE KEY"));
    assert_eq!(fingerprint(&node), before);
}
