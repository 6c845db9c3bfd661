//! One kubeadm master, whose API server has no other etcd to turn to.

use std::time::Duration;

use super::fixture::*;
use crate::{
    fixtures::{ApiWriter, CLUSTER, CONFIG, KUBEADM_CONFIG, plan, wait_for_status},
    lab::{Kubernetes, Lab, Node, eventually},
};

#[track_caller]
fn expect_kept(node: &Node, name: &str) {
    eventually("the write is there", || {
        kubectl(node, &format!("get configmap {name}"))
    });
}

#[test]
fn its_etcd_is_adopted_in_place_or_onto_a_volume_and_released_with_the_current_data() {
    let lab = Lab::new();
    let node = boot(&lab, 1, Kubernetes::Current);
    init(&node);
    let (manifest, before, local) = (node.read(MANIFEST), members(&node), configured_etcd(&node));
    let api_server = node.sh("pgrep -x kube-apiserver");

    let report = plan(&node, "");
    report.expect_idle(
        "adoption",
        "skipped",
        "run etcd on /var/lib/etcd where it is",
    );
    node.run("kubeboot adopt kubeadm")
        .expect_code(2)
        .expect_says("--confirm");
    node.run("kubeboot adopt kubeadm --dry-run")
        .expect_code(0)
        .expect_says("its data stays in /var/lib/etcd");
    assert!(!node.exists("/var/lib/kubeboot") && node.sh("ls /var/lib/etcd") == "member");

    let mut agent = node.spawn("kubeboot run");
    let writer = ApiWriter::start(&lab, &[&node]);
    adopt(&node).expect_code(0);
    let process = node.sh("pgrep -x etcd");
    wait_for_status(&node, "etcd/main", "ok", "voters: n1");
    eventually("the node has converged", || node.run("kubeboot plan"));
    assert!(is_adopted(&node) && configured_etcd(&node)["local"].is_null());
    assert_eq!(node.sh("pgrep -x etcd"), process);
    adopt(&node).expect_code(0).expect_says("already");
    node.run("kubeboot etcd members")
        .expect_code(0)
        .expect_says("/200 MiB");
    node.run("kubeboot backup list main --etcd-backup-store /var/lib/kubeboot/backups")
        .expect_says("3.");
    kubectl(&node, "create configmap in-place").expect_code(0);

    // A volume that is named only now must not become a second, empty cluster.
    let disk = lab.disk("main");
    // For the copy that each move leaves behind.
    disk.grow_to_mib(2048);
    disk.plug(&node, "/dev/main");
    let config = node.read(CONFIG)
        + "volumes: [{id: main, device: /dev/main, tags: {k8s.io/etcd/main: n1/n1}}]\n";
    node.write(CONFIG, &config);
    let report = plan(&node, "");
    report.expect_idle("adoption", "blocked", "volume main is left unused");
    assert!(report.actions.is_empty(), "{report:#?}");

    release(&node).expect_code(0);
    writer.stop("one master, in place");
    assert_eq!(
        (node.read(MANIFEST), members(&node), configured_etcd(&node)),
        (manifest.clone(), before.clone(), local.clone())
    );
    assert_eq!(node.sh("ls /var/lib/etcd"), "member");
    expect_kept(&node, "in-place");
    agent.terminate();

    let _agent = node.spawn("kubeboot run");
    wait_for_status(&node, "etcd/main", "blocked", "etcd.yaml");
    // A copy of the machine's files, as they are while the manifest is moved away.
    node.sh("mkdir -p /root/copy/{etc/kubernetes,var/lib,dev,proc,sys}; cp -r /etc/kubernetes/pki /root/copy/etc/kubernetes; cp -r /var/lib/{etcd,kubeboot} /root/copy/var/lib");
    node.run(&format!(
        "kubeboot plan --config {CONFIG} --rootfs /root/copy"
    ))
    .expect_says("holds a member of kubeadm's etcd");
    let writer = ApiWriter::start(&lab, &[&node]);
    adopt(&node).expect_code(0);
    wait_for_status(&node, "etcd/main", "ok", "voters: n1");
    assert!(node.exists("/mnt/master-main/var/etcd/data/member/wal"));
    // kubelet may still start kubeadm's pod, and so may an operator who puts its manifest back.
    node.run("timeout 20 etcd --data-dir /var/lib/etcd --listen-client-urls http://127.0.0.1:12379 --advertise-client-urls http://127.0.0.1:12379 --listen-peer-urls http://127.0.0.1:12380")
 .expect_code(1).expect_says("member");
    kubectl(&node, "create configmap on-volume").expect_code(0);
    node.write(
        "/root/other.yaml",
        config.replace("id: main, device: /dev/main", "id: other, directory: /srv"),
    );
    node.run("kubeboot plan --config /root/other.yaml")
        .expect_says("adopted from kubeadm runs from /mnt/master-main");
    release(&node).expect_code(0);
    writer.stop("one master, onto a volume");
    assert_eq!(node.sh("pgrep -x kube-apiserver"), api_server);
    assert_eq!(
        (node.read(MANIFEST), members(&node), configured_etcd(&node)),
        (manifest, before, local)
    );
    expect_kept(&node, "on-volume");
    wait_for_status(&node, "etcd/main", "blocked", "etcd.yaml");

    // Our etcd exits at once with this key.
    node.write(
        CONFIG,
        config.clone() + "etcdClusters: {main: {extraConfig: {snapshot-count: many}}}\n",
    );
    adopt(&node).expect_code(1).expect_says("is back as it was");
    assert!(!is_adopted(&node) && !configured_etcd(&node)["local"].is_null());
    expect_kept(&node, "on-volume");
    node.write(CONFIG, config);

    kill_once(&node, "adopt kubeadm", &format!("test -L {MANIFEST}"));
    wait_for_status(
        &node,
        "adoption",
        "waiting",
        "`kubeboot adopt kubeadm` to finish",
    );
    adopt(&node).expect_code(0).expect_says("interrupted");
    kill_once(
        &node,
        "release",
        "test -d /var/lib/etcd/member.incoming -o -d /var/lib/etcd/member",
    );
    release(&node).expect_code(0);
    assert!(!is_adopted(&node));
    expect_kept(&node, "on-volume");
}

/// Runs a command, and kills it as soon as `condition` holds.
fn kill_once(node: &Node, command: &str, condition: &str) {
    node.sh(&format!(
        "kubeboot {command} --confirm {CLUSTER} &>/var/log/killed.log &
         until {condition}; do kill -0 $!; sleep 0.005; done; kill -KILL $!"
    ));
}

#[test]
#[ignore = "slow"]
fn slow_kubeadm_upgrades_leave_an_adopted_etcd_alone_which_survives_a_reboot_and_a_restore() {
    let lab = Lab::new();
    let node = boot(&lab, 1, Kubernetes::Previous);
    init(&node);
    adopt(&node).expect_code(0);
    let agent = node.spawn("kubeboot run");
    wait_for_status(&node, "etcd/main", "ok", "voters: n1");
    let flags = || node.sh("grep -e --etcd- /etc/kubernetes/manifests/kube-apiserver.yaml");
    let (before, process) = (flags(), node.sh("pgrep -x etcd"));

    node.bake(Kubernetes::Current);
    // The lab has no CoreDNS.
    node.sh(&format!("sed -i '/ignorePreflightErrors/s/CreateJob/CreateJob, CoreDNSUnsupportedPlugins, CoreDNSMigration/' {KUBEADM_CONFIG}"));
    let mut upgrade = node.spawn(&format!(
        "kubeadm upgrade apply $(kubeadm version -o short) --yes  --config {KUBEADM_CONFIG}"
    ));
    upgrade.expect_success_within(Duration::from_secs(600));
    assert!(is_adopted(&node));
    assert_eq!((flags(), node.sh("pgrep -x etcd")), (before, process));

    kubectl(&node, "create configmap kept").expect_code(0);
    etcd(&node)
        .etcdctl("snapshot save /root/saved.db")
        .expect_code(0);
    // kubeadm no longer renews the API server's certificate for etcd.
    node.sh("cd /etc/kubernetes/pki; openssl req -x509 -key apiserver-etcd-client.key -subj /CN=api -CA etcd/ca.crt -CAkey etcd/ca.key -days 9 -out apiserver-etcd-client.crt");
    drop(agent);
    node.power_off();
    node.boot();
    let agent = node.spawn("kubeboot run");
    eventually("the API server is back", || {
        kubectl(&node, "create configmap later")
    });
    eventually("it is renewed", || {
        node.run("openssl x509 -checkend 9000000 -in /etc/kubernetes/pki/apiserver-etcd-client.crt")
    });
    node.run(&format!(
        "kubeboot backup restore main --from-file /root/saved.db --confirm {CLUSTER}"
    ))
    .expect_code(0);
    eventually("the later write is gone", || {
        kubectl(&node, "get configmap later").says("NotFound")
    });
    node.write(
        CONFIG,
        node.read(CONFIG) + "etcdClusters: {main: {quotaBytes: 314572800}}\n",
    );
    drop(agent);
    let _agent = node.spawn("kubeboot run");
    eventually("the quota is raised", || {
        node.run("kubeboot status && grep 314572800 /var/lib/etcd/kubeboot/etcd/main/pod/etcd.yaml")
    });
    eventually("the member is released", || release(&node));
    assert!(
        node.read(MANIFEST)
            .contains("--quota-backend-bytes=314572800")
    );
    assert!(!configured_etcd(&node)["local"].is_null());
    expect_kept(&node, "kept");
}
