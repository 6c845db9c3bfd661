//! Taking over members that run from a manifest in protokube's form.

use serde_json::json;

use super::support::*;
use crate::fixtures::*;
use crate::lab::{Node, Output, eventually, usual_etcd_image};

const MOUNT: &str = "/mnt/master-main";
const KEYS: &str = "/srv/kubernetes";

#[test]
fn a_plain_member_of_protokubes_is_taken_over_with_a_warning() {
    let mut masters = with_directory_store();
    masters.add("a", "a");
    // The agent's default, which is not in the lab, must not replace protokube's image.
    masters
        .settings
        .as_object_mut()
        .unwrap()
        .remove("etcdImage");
    takes_over(&mut masters, "a", "http");
    masters.wait_for_log(&["etcd/main", "plain HTTP"]);
    assert!(
        list(masters.node("a"))
            .iter()
            .any(|backup| backup["details"]["occasion"] == "restart")
    );
}

#[test]
fn three_tls_members_of_protokubes_are_taken_over_in_place() {
    let mut masters = Masters::on(Platform::Metal);
    masters.add("a,b,c", "a,b,c");
    masters
        .settings
        .as_object_mut()
        .unwrap()
        .remove("etcdImage");
    make_rsa_ca(masters.node("a"), "/share/keys/ca");
    masters.node("a").sh(&format!(
        "cd /share/keys
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=etcd -keyout etcd-key.pem -out etcd.pem \
           -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
           -addext 'subjectAltName=DNS:*.internal.{CLUSTER},DNS:localhost,IP:127.0.0.1'
         rm ca.key"
    ));
    for member in ["a", "b", "c"] {
        masters
            .node(member)
            .sh(&format!("mkdir -p /srv; cp -r /share/keys {KEYS}"));
    }
    for (setting, file) in [
        ("tlsCa", "ca.crt"),
        ("tlsCert", "etcd.pem"),
        ("tlsKey", "etcd-key.pem"),
    ] {
        masters.settings[setting] = json!(format!("{KEYS}/{file}"));
    }
    takes_over(&mut masters, "a,b,c", "https");

    // The manual's way out.
    for member in ["a", "b", "c"] {
        masters.stop_agents(member);
        let node = masters.node(member);
        node.sh(&format!("cd {MOUNT}; cp kubeboot/etcd/main/protokube.manifest k8s.io/manifests/etcd.manifest; rm -r kubeboot/etcd/main"));
        eventually("protokube's pod serves", || {
            !node.run("pgrep -f '^etcd --config-file'").succeeded()
                && etcdctl(node, "https", "get inherited").says("yes")
        });
    }
}

fn takes_over(masters: &mut Masters, members: &str, scheme: &str) {
    members
        .split(',')
        .for_each(|member| run_as_protokube_did(masters, member, members, scheme));
    masters.start_kubelets(members);
    let first = masters.node("a").clone();
    eventually("protokube's cluster serves", || {
        etcdctl(&first, scheme, "put inherited yes")
    });
    let identities = || etcdctl(&first, scheme, "member list").text();
    eventually("every member has started", || {
        !identities().contains("unstarted")
    });
    let before = identities();

    masters.start_agents(members);
    for member in members.split(',') {
        masters
            .agent(member)
            .wait_for_log(&["etcd/main", "let the next member restart"]);
        let node = masters.node(member);
        let manifest = node.read(MAIN_LINK);
        assert!(
            manifest.contains("kubeboot/pod-digest") && manifest.contains(&usual_etcd_image()),
            "{manifest}"
        );
        node.sh("pgrep -f '^etcd --config-file'");
        let value = eventually("it serves", || {
            etcdctl(node, scheme, "get inherited --print-value-only")
        });
        assert_eq!(value.text(), "yes");
        assert!(old_data(masters, member).is_empty());
    }
    assert_eq!(identities(), before);
    masters.wait_until_converged("a");
}

fn etcdctl(node: &Node, scheme: &str, arguments: &str) -> Output {
    let keys = format!("--cacert {KEYS}/ca.crt --cert {KEYS}/etcd.pem --key {KEYS}/etcd-key.pem");
    let keys = if scheme == "https" { &keys } else { "" };
    node.run(&format!(": </dev/tcp/127.0.0.1/4001; etcdctl --endpoints {scheme}://127.0.0.1:4001 {keys} {arguments}"))
}

fn run_as_protokube_did(masters: &Masters, member: &str, members: &str, scheme: &str) {
    let url = |member: &str, port: u16| format!("{scheme}://{}:{port}", host_name(member));
    let cluster = Vec::from_iter(
        members
            .split(',')
            .map(|member| format!("etcd-{member}={}", url(member, 2380))),
    );
    let mut variables = vec![
        ("NAME", format!("etcd-{member}")),
        ("DATA_DIR", "/var/etcd/data".into()),
        ("LISTEN_PEER_URLS", format!("{scheme}://0.0.0.0:2380")),
        ("LISTEN_CLIENT_URLS", format!("{scheme}://0.0.0.0:4001")),
        ("ADVERTISE_CLIENT_URLS", url(member, 4001)),
        ("INITIAL_ADVERTISE_PEER_URLS", url(member, 2380)),
        ("INITIAL_CLUSTER_STATE", "new".into()),
        ("INITIAL_CLUSTER_TOKEN", "etcd-cluster-token-etcd".into()),
        ("INITIAL_CLUSTER", cluster.join(",")),
    ];
    if scheme == "https" {
        let files = [
            (["TRUSTED_CA_FILE", "PEER_TRUSTED_CA_FILE"], "ca.crt"),
            (["CERT_FILE", "PEER_CERT_FILE"], "etcd.pem"),
            (["KEY_FILE", "PEER_KEY_FILE"], "etcd-key.pem"),
        ];
        variables.extend(
            files
                .iter()
                .flat_map(|(names, file)| names.map(|name| (name, format!("{KEYS}/{file}")))),
        );
    }
    let env = Vec::from_iter(
        variables
            .iter()
            .map(|(name, value)| json!({"name": format!("ETCD_{name}"), "value": value})),
    );
    let data = masters.data_dir(member);
    let paths = [
        ("varetcdata", &*data, "/var/etcd/data"),
        ("hosts", "/etc/hosts", "/etc/hosts"),
        ("keys", KEYS, KEYS),
    ];
    let container = json!({
        "name": "etcd-container", "image": usual_etcd_image(), "command": ["/usr/local/bin/etcd"], "env": env,
        "volumeMounts": paths.map(|(name, _, path)| json!({"name": name, "mountPath": path})),
    });
    let volumes = paths.map(|(name, path, _)| json!({"name": name, "hostPath": {"path": path}}));
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "etcd-server", "namespace": "kube-system", "labels": {"k8s-app": "etcd-server"}},
        "spec": {"hostNetwork": true, "containers": [container], "volumes": volumes},
    });

    let node = masters.node(member);
    let manifest = format!("{MOUNT}/k8s.io/manifests/etcd.manifest");
    node.sh(&format!(
        "mkfs.ext4 -q /dev/main; mkdir -p {MOUNT} {KEYS}; mount /dev/main {MOUNT}; mkdir -p {data}"
    ));
    node.write(&manifest, serde_yaml::to_string(&pod).unwrap());
    let hosts: String = members
        .split(',')
        .map(|other| format!("{} {}\n", masters.node(other).ip(), host_name(other)))
        .collect();
    node.sh(&format!("printf '{hosts}' >>/etc/hosts; mkdir -p $(dirname {MAIN_LINK}); ln -s {manifest} {MAIN_LINK}"));
}
