//! The whole job, with kubelet and an API server: from blank disks to a tainted node with addons.

use std::collections::BTreeSet;

use serde_json::json;

use crate::fixtures::*;
use crate::lab::{Api, Etcd, Fault, Node, User, eventually};

const KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
const TAINT: &str = "node-role.kubernetes.io/control-plane";

#[test]
fn a_master_boots_on_metal_and_a_new_node_takes_over_its_volumes() {
    boots_and_is_replaced(&Site::metal());
}

#[test]
fn a_master_boots_on_aws_and_a_new_node_takes_over_its_volumes() {
    boots_and_is_replaced(&Site::aws());
}

fn boots_and_is_replaced(site: &Site) {
    let node = boot_with_kubelet(site, 1);
    let api = first_boot(site, &node);
    a_second_pass_writes_nothing(site, &node, &api);
    the_scheduler_respects_the_taint(&api);
    plan_predicts_the_repairs_that_run_makes(site, &node, &api);

    let identities = [Etcd::MAIN, Etcd::EVENTS].map(|port| {
        node.etcd(port).put("written", &format!("to {port}"));
        (port, node.etcd(port).identity())
    });
    site.lose(&node);
    let successor = boot_with_kubelet(site, 2);
    let agent = successor.spawn("kubeboot run");
    for (port, identity) in identities {
        let etcd = successor.etcd(port);
        etcd.wait_until_serving();
        assert_eq!(
            (etcd.get("written"), etcd.identity()),
            (format!("to {port}"), identity)
        );
    }
    assert!(!agent.logs().contains("format /dev"));
}

fn boot_with_kubelet(site: &Site, number: u8) -> Node {
    let node = site.boot_master(number);
    let example = site.lab.share_copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/channels/example"),
        "example",
    );
    let name = node.name();
    node.write(
        CONFIG,
        node.read(CONFIG) + &format!("nodeName: {name}\nchannels: [{example}/channel.yaml]\n"),
    );
    node.write(KUBECONFIG, node.api().kubeconfig(User::Agent));
    node.start_kubelet_for(&node.api());
    node
}

fn first_boot(site: &Site, node: &Node) -> Api {
    let blank = site.main.disk.checksum();
    let predicted = plan_without_a_trace(site, node, "");
    assert_eq!(site.main.disk.checksum(), blank);
    assert!(!node.exists("/run/kubeboot"));
    let first_steps: &[&str] = if site.cloud.is_some() {
        &["attach"]
    } else {
        &["format", "mount"]
    };
    assert_eq!(
        predicted.actions_for(&format!("volume/{}", site.main.id)),
        first_steps
    );
    assert!(
        predicted.actions.last().unwrap().then.is_some(),
        "{predicted:#?}"
    );

    let mut agent = node.spawn("kubeboot run --once");
    node.etcd(Etcd::MAIN).wait_until_serving();
    node.etcd(Etcd::EVENTS).wait_until_serving();
    let api = node.start_api_server();
    assert_eq!(agent.wait(), Some(0));
    for action in &predicted.actions {
        agent.wait_for_log(&[&action.subject, &action.summary, &action.reason]);
    }

    for (volume, link, data) in [
        (&site.main, MAIN_LINK, "data"),
        (&site.events, EVENTS_LINK, "data-events"),
    ] {
        let mount = mount_point(&volume.id);
        assert_eq!(node.sh(&format!("findmnt -no FSTYPE {mount}")), "ext4");
        assert!(
            node.sh(&format!("readlink {link}"))
                .starts_with(&format!("{mount}/k8s.io/manifests/"))
        );
        assert!(node.exists(&format!("{mount}/var/etcd/{data}/member/wal")));
    }
    assert_eq!(
        api.get("/api/v1/nodes/n1").unwrap()["spec"]["taints"],
        json!([{"key": TAINT, "effect": "NoSchedule"}])
    );
    let annotations =
        api.get("/api/v1/namespaces/kube-system").unwrap()["metadata"]["annotations"].to_string();
    assert!(annotations.contains("addons.k8s.io/"), "{annotations}");
    let events = || {
        node.etcd(Etcd::EVENTS)
            .etcdctl("get /registry/events --prefix --keys-only")
            .text()
    };
    eventually("events go to their own cluster", || !events().is_empty());
    api
}

/// A dry run whose cloud credentials may only read.
fn plan_without_a_trace(site: &Site, node: &Node, flags: &str) -> Report {
    let state = || {
        (
            fingerprint(node),
            site.cloud.as_ref().map(|cloud| cloud.writes()),
            node.api().writes(),
        )
    };
    let before = state();
    site.cloud
        .iter()
        .for_each(|cloud| cloud.inject(Fault::read_only()));
    let report = plan(node, flags);
    site.cloud.iter().for_each(|cloud| cloud.clear_faults());
    assert_eq!(state(), before);
    report
}

fn a_second_pass_writes_nothing(site: &Site, node: &Node, api: &Api) {
    let state = || {
        // An agent may take the addons' Lease without changing anything.
        let writes: Vec<_> = api
            .writes()
            .into_iter()
            .filter(|write| !write.uri.contains("/leases"))
            .collect();
        (
            fingerprint(node),
            site.cloud.as_ref().map(|cloud| cloud.writes()),
            writes,
            node.sh("pgrep -x etcd"),
        )
    };
    let before = state();
    node.run("kubeboot run --once").expect_code(0);
    node.run("kubeboot plan")
        .expect_code(0)
        .expect_says("No changes");
    assert_eq!(state(), before);
}

fn the_scheduler_respects_the_taint(api: &Api) {
    api.start_scheduler();
    for (name, tolerations) in [
        ("ordinary", json!([])),
        ("tolerant", json!([{"key": TAINT, "operator": "Exists"}])),
    ] {
        let containers = json!([{"name": "pause", "image": "lab.invalid/pause:1"}]);
        let spec =
            json!({"hostNetwork": true, "tolerations": tolerations, "containers": containers});
        api.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
                .to_string(),
        );
    }
    let pod = |name| {
        api.get(&format!("/api/v1/namespaces/default/pods/{name}"))
            .unwrap()
    };
    eventually("the tolerant pod is placed", || {
        pod("tolerant")["spec"]["nodeName"] == "n1"
    });
    eventually("the ordinary pod is refused", || {
        pod("ordinary")["status"]
            .to_string()
            .contains("untolerated taint")
    });
    assert!(pod("ordinary")["spec"]["nodeName"].is_null());
}

fn plan_predicts_the_repairs_that_run_makes(site: &Site, node: &Node, api: &Api) {
    node.write("/root/reader.conf", api.kubeconfig(User::Reader));
    let hosts = node.read("/etc/hosts");
    node.write(
        "/etc/hosts",
        hosts
            .replace(&node.ip(), "10.77.0.99")
            .replacen("10.77.0.99", &node.ip(), 1),
    );
    node.sh("rm /etc/kubernetes/pki/apiserver-etcd-client.*");
    api.kubectl(&format!("taint node n1 {TAINT}-"))
        .expect_code(0);

    let predicted = plan_without_a_trace(site, node, "--kubeconfig /root/reader.conf");
    let diffs: String = predicted
        .actions
        .iter()
        .filter_map(|action| action.diff.clone())
        .collect();
    assert!(diffs.contains("-10.77.0.99"), "{predicted:#?}");
    assert_eq!(predicted.actions_for("node"), ["taint"]);
    assert!(!format!("{predicted:?}").contains("PRIVATE KEY"));

    let run = node.run("kubeboot run --once").expect_code(0);
    // An action is logged as "subject: summary (reason)", and a condition as "subject: state:
    // detail".
    let is_condition = |line: &&str| {
        [": ok: ", ": waiting: ", ": blocked: "]
            .iter()
            .any(|state| line.contains(state))
    };
    let logged = run
        .stderr
        .lines()
        .filter(|line| line.ends_with(')') && !is_condition(line));
    // /etc/hosts may be written in two goes, one for each cluster.
    let done: BTreeSet<_> = logged
        .filter_map(|line| Some(line.split_once(" INFO ")?.1.to_owned()))
        .collect();
    let planned = predicted
        .actions
        .iter()
        .map(|one| format!("{}: {} ({})", one.subject, one.summary, one.reason));
    assert_eq!(done, planned.collect());
    assert_eq!(node.read("/etc/hosts"), hosts);
}
