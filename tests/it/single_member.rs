//! One etcd member per cluster: its spec, its certificates and the data that it finds.

use std::time::Duration;

use crate::fixtures::*;
use crate::lab::{Etcd, Node, etcd_image, eventually, throughout, usual_etcd_image};

fn converge(node: &Node) {
    node.run("kubeboot run --once --kubeconfig none")
        .expect_code(0);
}

#[test]
fn etcd_serves_only_mutual_tls_under_the_hosts_rsa_ca_and_outlives_the_agent() {
    let node = Site::metal().boot_master(1);
    make_rsa_ca(&node, CA);
    let ca_files = || node.sh(&format!("cat {CA}.crt {CA}.key"));
    let original = ca_files();
    node.start_kubelet();
    let mut agent = node.spawn("kubeboot run");
    let etcd = node.etcd(Etcd::MAIN);
    etcd.wait_until_serving();
    assert_eq!(agent.terminate(), Some(0));

    assert_eq!(ca_files(), original);
    for port in [Etcd::MAIN, 2380] {
        let certificate = served_certificate(&node, port, &format!("{CA}.crt"));
        for name in [
            format!("DNS:etcd-a.internal.{CLUSTER}"),
            format!("Address:{}", node.ip()),
            "Address:127.0.0.1".into(),
        ] {
            assert!(certificate.contains(&name), "{certificate}");
        }
        assert!(
            !node
                .run(&format!(
                    "curl -fs --cacert {CA}.crt https://127.0.0.1:{port}/version"
                ))
                .succeeded()
        );
        assert!(
            !node
                .run(&format!("curl -fs http://127.0.0.1:{port}/version"))
                .succeeded()
        );
    }
    assert_eq!(
        node.sh("find /etc/kubernetes /mnt -name '*.key' -perm /077"),
        ""
    );
    throughout(
        Duration::from_secs(2),
        "etcd serves without the agent",
        || etcd.is_serving(),
    );

    a_volume_dropped_from_the_config_is_reported_and_its_etcd_left_running(&node);
}

fn a_volume_dropped_from_the_config_is_reported_and_its_etcd_left_running(node: &Node) {
    let is_reported = || {
        node.run("kubeboot plan --kubeconfig none")
            .says("unattended")
    };
    converge(node);
    // Still listed, but its device is not found.
    node.sh("mv /dev/events /dev/away");
    assert!(!is_reported());
    node.sh(&format!(
        "mv /dev/away /dev/events; sed -i '/id: events/d' {CONFIG}"
    ));

    let report = plan(node, "--kubeconfig none");
    let remedy = &report
        .expect_idle("etcd/events", "blocked", "/mnt/master-events")
        .remedy;
    assert!(remedy.ends_with(&format!("rm {EVENTS_LINK}")), "{remedy}");
    let agent = node.spawn("kubeboot run --kubeconfig none");
    agent.wait_for_log(&["etcd/events", "unattended"]);
    node.run("kubeboot status")
        .expect_code(1)
        .expect_says("unattended");
    assert_eq!(
        agent.logs().matches("unattended").count(),
        1,
        "{}",
        agent.logs()
    );
    assert!(node.exists(EVENTS_LINK) && node.etcd(Etcd::EVENTS).is_serving());

    // With no record it is protokube's; a plain file is anyone's; and a link that leads nowhere
    // runs nothing.
    for change in [
        "mv /mnt/master-events/kubeboot /mnt/master-events/aside".to_owned(),
        format!(
            "mv /mnt/master-events/{{aside,kubeboot}}; cp --remove-destination $(readlink {EVENTS_LINK}) {EVENTS_LINK}"
        ),
        format!("ln -sf /mnt/master-gone/k8s.io/manifests/etcd-events.manifest {EVENTS_LINK}"),
    ] {
        node.sh(&change);
        assert!(!is_reported(), "{change}");
    }
}

#[test]
fn kops_cas_win_over_kubeadms() {
    let node = Site::metal().boot_master(1);
    let kops =
        |key: &str, kind: &str| format!("/etc/kubernetes/pki/etcd-manager-{key}/etcd-{kind}-ca");
    let clients = kops("main", "clients");
    for stem in [
        CA,
        &clients,
        &kops("main", "peers"),
        &kops("events", "peers"),
    ] {
        make_rsa_ca(&node, stem);
    }
    node.sh(&format!(
        "cp {clients}.* /etc/kubernetes/pki/etcd-manager-events"
    ));
    node.start_kubelet();
    converge(&node);

    for (key, client_port, peer_port) in
        [("main", Etcd::MAIN, 2380), ("events", Etcd::EVENTS, 2381)]
    {
        assert!(
            node.etcd(client_port)
                .trusting(&format!("{clients}.crt"))
                .is_serving()
        );
        served_certificate(&node, peer_port, &format!("{}.crt", kops(key, "peers")));
    }
}

#[test]
fn the_manifest_suits_etcd_3_4_and_the_volume_remembers_that_image() {
    let node = Site::metal().boot_master(1);
    node.write(
        CONFIG,
        node.read(CONFIG)
            .replace(&usual_etcd_image(), &etcd_image("3.4")),
    );
    node.start_kubelet();
    converge(&node);
    node.etcd(Etcd::MAIN)
        .etcdctl("endpoint status")
        .expect_says(" 3.4.");

    node.sh(&format!("sed -i /^etcdImage/d {CONFIG}"));
    assert_eq!(plan(&node, "--kubeconfig none").result, "converged");
}

#[test]
fn after_a_reboot_etcd_cannot_start_before_its_volume_is_mounted() {
    let node = Site::metal().boot_master(1);
    node.start_kubelet();
    converge(&node);
    let etcd = node.etcd(Etcd::MAIN);
    etcd.put("key", "kept");
    node.power_off();

    node.boot();
    node.start_kubelet();
    // Once a pod that was added later runs, kubelet has been through the directory.
    let witness = "{name: witness, image: 'lab.invalid/pause:1'}";
    let pod = format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: witness}}\nspec: {{hostNetwork: true, containers: [{witness}]}}"
    );
    node.write("/etc/kubernetes/manifests/witness.yaml", pod);
    eventually("kubelet runs pods", || {
        node.run("ls /var/log/pods/*witness*/witness")
    });
    assert!(node.exists(MAIN_LINK));
    assert!(!node.run("pgrep -x etcd").succeeded());
    assert_eq!(node.sh("find /mnt -mindepth 2"), "");

    converge(&node);
    assert_eq!(etcd.get("key"), "kept");
}

#[test]
fn the_spec_on_the_volume_is_enough_without_a_tag() {
    let site = Site::metal();
    let node = metal_master(&site.lab, 1, &[(&site.main.disk, "")]);
    node.sh(r"mkdir -p /tmp/content/k8s.io/etcd
          printf '\xef\xbb\xbfnodeName: b\r\nnodeNames: [b]\r\n' >/tmp/content/k8s.io/etcd/events.yaml
          mkfs.ext4 -q -d /tmp/content /dev/main");
    node.start_kubelet();
    converge(&node);
    assert!(node.etcd(Etcd::EVENTS).members().unwrap().keys().eq(["b"]));

    let specs = "/mnt/master-main/k8s.io/etcd";
    for name in [
        "events.yml",
        "events.YAML",
        "Events.yaml",
        "events.yaml.txt",
        "events.yaml ",
    ] {
        node.sh(&format!("mv {specs}/* '{specs}/{name}'"));
        let cause = format!("{specs}/{name} is not read, since a spec must be named events.yaml");
        plan(&node, "--kubeconfig none").expect_idle("etcd/events", "blocked", &cause);
    }
    node.sh(&format!(
        "cd {specs}; mv * events.yaml; touch events.yml main.yaml.bak notes.yml"
    ));
    let report = plan(&node, "--kubeconfig none");
    report.expect_idle("volume/main", "skipped", "events.yml is ignored");
    assert_eq!(report.result, "converged");
}

#[test]
fn a_tag_that_names_another_member_stops_only_that_cluster() {
    let site = Site::metal();
    let first = site.boot_master(1);
    let _agent = first.spawn("kubeboot run");
    wait_for_file(&first, MAIN_LINK);
    wait_for_file(&first, EVENTS_LINK);
    let spec = "/mnt/master-main/k8s.io/etcd/main.yaml";
    let recorded = first.read(spec);
    site.lose(&first);

    let second = site.boot_master(2);
    second.write(
        CONFIG,
        second.read(CONFIG).replace("main: a/a", "main: b/b"),
    );
    let agent = second.spawn("kubeboot run");
    agent.wait_for_log(&["etcd/main", "blocked", "member a", "member b"]);
    wait_for_file(&second, EVENTS_LINK);
    assert!(!second.exists(MAIN_LINK));
    assert_eq!(second.read(spec), recorded);
}

#[test]
fn someone_elses_etcd_data_is_never_founded_over() {
    let site = Site::metal();
    let node = site.boot_master(1);
    for (layout, found) in [
        (
            "mkdir -p data/-token/member/wal; echo x | tee state data/-token/member/wal/0.wal",
            "etcd-manager",
        ),
        ("touch state", "etcd-manager"),
        (
            "mkdir -p var/etcd/data/member/wal; echo x >var/etcd/data/member/wal/0.wal",
            "var/etcd/data",
        ),
    ] {
        node.sh(&format!(
            "mkfs.ext4 -qF /dev/main; mkdir -p /mnt/master-main; mount /dev/main /mnt/master-main; cd /mnt/master-main; {layout}"
        ));
        let content = || node.sh(r"find /mnt/master-main -printf '%p %C@\n'");
        let before = content();
        let mut agent = node.spawn("kubeboot run");
        agent.wait_for_log(&["etcd/main", "blocked", found]);
        wait_for_file(&node, EVENTS_LINK);
        agent.terminate();
        assert!(!node.exists(MAIN_LINK));
        assert_eq!(content(), before);
        node.sh("umount /mnt/master-main");
    }
}
