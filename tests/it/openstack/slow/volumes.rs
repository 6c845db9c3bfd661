//! Finding, attaching and marking volumes in Cinder, whose pages hold two.

use serde_json::{Value, json};

use super::project::{Project, kops_metadata, text};
use crate::fixtures::{is_mounted, wait_for_mount};
use crate::lab::{Etcd, Lab, Node, Volume, eventually};

const MARKERS: [&str; 2] = ["kubeboot-formatted", "kubeboot-founded-main"];

#[track_caller]
pub fn wait_for_markers(project: &Project, volume: &Volume) {
    eventually("the volume has its markers", || {
        let metadata = project.metadata(volume);
        let is_marked = MARKERS.iter().all(|key| metadata.contains_key(*key));
        is_marked.then_some(()).ok_or(format!("{metadata:?}"))
    });
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn three_masters_race_for_the_volumes_of_one_zone_and_found_a_cluster() {
    let project = Project::start(&Lab::new(), "cinder");
    let specs = ["a/a,b,c", "b/a,b,c", "c/a,b,c"];
    let volumes = specs.map(|spec| project.volume(spec));
    let mut foreign_metadata = kops_metadata("a/a");
    foreign_metadata.insert("KubernetesCluster".into(), "other.example.com".into());
    let foreign = project.volume_with("a/a", json!({"metadata": foreign_metadata}));
    for volume in &volumes {
        let path = format!("volumes/{}/metadata", volume.id);
        project.cinder("POST", &path, json!({"metadata": {"owner": "team a"}}));
    }

    let nodes = [1, 2, 3].map(|number| project.boot_master(number));
    nodes[0].sh("kubeboot pki init /share/ca");
    for node in &nodes {
        node.sh("mkdir -p /etc/kubernetes/pki; cp -aT /share/ca /etc/kubernetes/pki/etcd");
        node.start_kubelet();
    }
    let agents = nodes.each_ref().map(|node| node.spawn("kubeboot run"));
    for agent in &agents {
        agent.wait_for_log(&["etcd/main: ok"]);
    }

    expect_one_cluster(&nodes);
    for (volume, spec) in volumes.iter().zip(specs) {
        wait_for_markers(&project, volume);
        let mut metadata = project.metadata(volume);
        metadata.retain(|key, _| !MARKERS.contains(&key.as_str()));
        assert_eq!(metadata.remove("owner").unwrap(), "team a");
        assert_eq!(metadata, kops_metadata(spec));

        let shown = project.show(volume);
        assert_eq!(shown["status"], "in-use");
        let server = text(&shown["attachments"][0]["server_id"]);
        for node in &nodes {
            let is_holder = server.ends_with(&format!("{:012}", node.number));
            assert_eq!(is_mounted(node, &volume.id), is_holder);
        }
    }
    assert!(project.requests("cinder", &nodes[0], "marker=") > 0);
    assert_eq!(project.show(&foreign)["status"], "available");
    assert_eq!(project.metadata(&foreign), foreign_metadata);
}

fn expect_one_cluster(nodes: &[Node]) {
    let first = nodes[0].etcd(Etcd::MAIN);
    let members = eventually("three members vote", || {
        let members = first.members().ok()?;
        (members.values().filter(|member| !member.learner).count() == 3).then_some(members)
    });
    assert!(members.keys().eq(["a", "b", "c"]));
    first.put("written", "on the first");
    for node in nodes {
        assert_eq!(node.etcd(Etcd::MAIN).get("written"), "on the first");
    }
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_reserved_volume_is_not_free_though_it_lists_no_attachment() {
    let project = Project::start(&Lab::new(), "cinder");
    let volume = project.volume("a/a");
    let other_server = "00000000-0000-4000-8000-000000000002";
    let request = json!({"attachment": {"volume_uuid": volume.id, "instance_uuid": other_server}});
    let reservation = text(&project.cinder("POST", "attachments", request)["attachment"]["id"]);
    let shown = project.show(&volume);
    assert_eq!(shown["status"], "reserved");
    assert_eq!(shown["attachments"], json!([]));

    let node = project.boot_master(1);
    let _agent = node.spawn("kubeboot run");
    eventually("the agent has looked twice", || {
        project.requests("cinder", &node, "/volumes/detail") > 1
    });
    assert_eq!(project.requests("nova", &node, "POST"), 0);

    project.cinder("DELETE", &format!("attachments/{reservation}"), Value::Null);
    wait_for_mount(&node, &volume.id);
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_volume_from_a_snapshot_or_a_clone_is_not_formatted_though_it_reads_as_zeros() {
    let project = Project::start(&Lab::new(), "cinder");
    let original = project.create("volume", json!({"size": 1}));
    let snapshot = project.create("snapshot", json!({"volume_id": original}));
    let sources = [
        (1, "a/a,b", "snapshot_id", snapshot),
        (2, "b/a,b", "source_volid", original),
    ];
    for (number, spec, field, source) in sources {
        let volume = project.volume_with(spec, json!({field: source}));
        let zeros = volume.disk.checksum();
        let node = project.boot_master(number);
        let agent = node.spawn("kubeboot run");
        agent.wait_for_log(&[&volume.id, &source, "kubeboot volume format"]);
        assert_eq!(volume.disk.checksum(), zeros);
        assert!(!project.metadata(&volume).contains_key(MARKERS[0]));
    }
}
