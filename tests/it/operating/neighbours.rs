//! Pods and ports that are someone else's.

use serde_json::json;

use super::remedies::{command_in, wait_for_state};
use crate::fixtures::*;
use crate::lab::{Etcd, Node, eventually, usual_etcd_image};

const MANIFESTS: &str = "/etc/kubernetes/manifests";
const KUBEADM: &str = "/opt/tools/kubernetes/bin/kubeadm";
const AGENT: &str = "kubeboot run --kubeconfig none --sync-interval 1s";

/// kubeadm's stacked etcd. A lab whose Kubernetes came without kubeadm gets a pod of the same name
/// and ports.
fn write_kubeadms_etcd(node: &Node) {
    let image = usual_etcd_image();
    if !node.exists(KUBEADM) {
        eprintln!("the lab has no kubeadm, so its manifest is imitated");
        let command = [
            "etcd",
            "--data-dir=/data",
            "--listen-metrics-urls=http://127.0.0.1:2381",
        ];
        let spec = json!({"hostNetwork": true, "containers": [{"name": "etcd", "image": image, "command": command}]});
        return node.write(&format!("{MANIFESTS}/etcd.yaml"), pod("etcd", spec));
    }
    let ip = node.ip();
    let tag = image.rsplit(':').next().unwrap();
    // Without a version kubeadm would ask the network for one.
    let version = node.sh(&format!("{KUBEADM} version -o short | grep -o '^v[0-9.]*'"));
    let config = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {{advertiseAddress: {ip}}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: {version}\n\
         etcd: {{local: {{imageRepository: lab.invalid, imageTag: '{tag}'}}}}\n"
    );
    node.write("/root/kubeadm.yaml", config);
    for phase in [
        "certs etcd-ca",
        "certs etcd-server",
        "certs etcd-peer",
        "etcd local",
    ] {
        node.sh(&format!(
            "{KUBEADM} init phase {phase} --config /root/kubeadm.yaml"
        ));
    }
}

fn pod(name: &str, spec: serde_json::Value) -> String {
    let metadata = json!({"name": name, "namespace": "kube-system"});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string()
}

#[test]
fn kubeadms_etcd_is_left_running_and_nothing_is_written() {
    let site = Site::metal();
    let node = site.boot_master(1);
    let manifest = format!("{MANIFESTS}/etcd.yaml");
    write_kubeadms_etcd(&node);
    node.start_kubelet();
    eventually("kubeadm's etcd serves", || {
        node.run("curl -fs http://127.0.0.1:2381/health")
    });
    let state = || {
        let disks = [&site.main, &site.events].map(|volume| volume.disk.checksum());
        (fingerprint(&node), disks, node.sh("pgrep -x etcd"))
    };
    let before = state();

    let flags = "--kubeconfig none --dns-api-name api.example.com";
    let report = plan(&node, flags);
    assert!(report.actions.is_empty(), "{report:#?}");
    let remedy = &report
        .expect_idle(
            "etcd/main",
            "blocked",
            &format!("{manifest} is another static pod"),
        )
        .remedy;
    report.expect_idle(
        "etcd/events",
        "blocked",
        &format!("{manifest} uses port 2381"),
    );
    node.run("kubeboot doctor")
        .expect_code(1)
        .expect_says(&manifest);

    let agent = node.spawn(&format!("{AGENT} --dns-api-name api.example.com"));
    for subject in ["volume/main", "volume/events", "dns"] {
        agent.wait_for_log(&[&format!("{subject}: waiting"), &manifest]);
    }
    wait_for_state(&node, "etcd/main", "blocked", &manifest);
    assert_eq!(state(), before);

    assert!(remedy.contains("adopt kubeadm"), "{remedy}");
    node.sh(&format!("mv {manifest} /etc/kubernetes/etcd.yaml.off"));
    wait_for_state(
        &node,
        "etcd/main",
        "blocked",
        "holds a member of kubeadm's etcd",
    );
    node.sh("mv /var/lib/etcd/member /root");
    node.etcd(Etcd::MAIN).wait_until_serving();
    node.run("kubeboot status --wait --timeout 100s")
        .expect_code(0);
    a_rival_that_comes_later_is_reported_and_not_linked_over(&node, &manifest);
}

fn a_rival_that_comes_later_is_reported_and_not_linked_over(node: &Node, manifest: &str) {
    node.sh(&format!("mv /etc/kubernetes/etcd.yaml.off {manifest}"));
    wait_for_state(node, "etcd/main", "blocked", manifest);
    // Only its port is claimed, so this member goes on as it was.
    wait_for_state(node, "etcd/events", "blocked", "port 2381");
    wait_for_state(node, "etcd/events", "ok", "");

    node.sh(&format!("rm {MAIN_LINK}"));
    wait_for_state(
        node,
        "etcd/main",
        "waiting",
        &format!("to link {MAIN_LINK}"),
    );
    assert!(!node.exists(MAIN_LINK));
    node.sh(&format!("rm {manifest}"));
    wait_for_file(node, MAIN_LINK);
}

#[cfg(feature = "aws")]
#[test]
fn on_aws_a_rival_pod_is_named_before_the_volumes_are_attached() {
    let site = Site::aws();
    let node = site.boot_master(1);
    let manifest = format!("{MANIFESTS}/etcd.yaml");
    node.write(&manifest, pod("etcd", json!({})));
    plan(&node, "--kubeconfig none").expect_idle("etcd/main", "blocked", &manifest);
    let agent = node.spawn(AGENT);
    for volume in [&site.main, &site.events] {
        agent.wait_for_log(&[&format!("volume/{}: waiting", volume.id), &manifest]);
        assert_eq!(volume.disk.filesystem(), "");
    }
    node.sh(&format!("rm {manifest}"));
    wait_for_file(&node, MAIN_LINK);
}

#[test]
fn a_pod_that_is_down_or_a_process_that_listens_blocks_a_blank_master() {
    let site = Site::metal();
    let node = site.boot_master(1);
    let expect_blocked = |subject: &str, cause: &str| {
        let report = plan(&node, "--kubeconfig none");
        assert!(report.actions.is_empty(), "{report:#?}");
        node.run("kubeboot doctor")
            .expect_code(1)
            .expect_says(cause);
        report.expect_idle(subject, "blocked", cause).remedy.clone()
    };
    let expect_free = || {
        assert_eq!(
            plan(&node, "--kubeconfig none").actions_for("volume/main"),
            ["format", "mount"]
        )
    };

    let listener = json!({"hostNetwork": true, "containers": [{"name": "x", "ports": [{"containerPort": 3981}]}]});
    for (file, text, subject, cause) in [
        (
            "any name.bak",
            pod("etcd-events", json!({})),
            "etcd/events",
            "named kube-system/etcd-events",
        ),
        (
            "exporter.json",
            pod("exporter", listener),
            "etcd/events",
            "uses port 3981, which is the metrics port",
        ),
        (
            "etcd.manifest",
            pod("etcd-manager-main", json!({})),
            "etcd/main",
            "is not kubeboot's link",
        ),
    ] {
        node.write(&format!("{MANIFESTS}/{file}"), text);
        node.sh(command_in(&expect_blocked(subject, cause)));
        expect_free();
    }
    node.write(&format!("{MANIFESTS}/.hidden.yaml"), pod("etcd", json!({})));
    node.sh(&format!("cd {MANIFESTS}; mkdir old; cp .hidden.yaml old/etcd.yaml; ln -s /gone dangling; mkfifo pipe"));
    expect_free();

    let listen = |address: &str, port: u16| {
        let server = node.spawn(&format!("python3 -u -m http.server -b {address} {port}"));
        server.wait_for_log(&["Serving"]);
        server
    };
    for (address, port) in [("::1", 4001), ("127.0.0.1", 3980)] {
        let mut server = listen(address, port);
        let remedy = expect_blocked("etcd/main", &format!("listens on port {port}"));
        node.sh(&format!(
            "kill $({} | grep -oP 'pid=\\K[0-9]+')",
            command_in(&remedy)
        ));
        server.wait();
        expect_free();
    }

    let _server = listen(&node.ip(), 2380);
    assert!(
        expect_blocked("etcd/main", "listens on port 2380")
            .contains("set etcdClusters.main.peerPort")
    );
    // A volume that needs no format is mounted, but gets no spec.
    node.sh("mkfs.ext4 -q /dev/main; mkfs.ext4 -q /dev/events");
    let mut agent = node.spawn(AGENT);
    wait_for_state(&node, "etcd/events", "waiting", "for etcd/main");
    agent.terminate();
    assert_eq!(
        node.sh(
            "find /mnt /etc/kubernetes -name k8s.io -o -name pki; grep kubeboot /etc/hosts || true"
        ),
        ""
    );
    node.write(
        CONFIG,
        node.read(CONFIG) + "etcdClusters: {main: {peerPort: 2390}}\n",
    );
    let _agent = node.spawn(AGENT);
    wait_for_file(&node, MAIN_LINK);
}
