//! Installing and updating: order, records, and what a failure leaves behind.

use serde_json::json;

use super::fixture::*;

const WEB: &str = "/apis/apps/v1/namespaces/NS/deployments/web";
const THE_WIDGET: &str = "/apis/NS.example.com/v1/namespaces/NS/widgets/one";

#[test]
fn the_example_channel_installs_and_a_second_run_writes_nothing() {
    let scene = Scene::new();
    let example = scene.lab.share_copy(concat!(env!("CARGO_MANIFEST_DIR"), "/channels/example"), "example");
    let apply = || scene.channels(&format!("apply channel file://{example}/channel.yaml --yes")).expect_code(0);
    apply();
    assert!(scene.get("/apis/example.kubeboot.io/v1/namespaces/hello/greetings/world").is_some());
    assert_eq!(scene.writes_during(|| drop(apply().expect_says("No update required"))), []);
}

#[test]
fn an_addon_is_applied_as_kops_and_recorded_last_in_its_annotation() {
    let scene = Scene::new();
    let manifest = deployment("a") + &config_map("a", "1");
    let writes = scene.writes_during(|| drop(scene.install(&[addon(&manifest).with("id: k8s-1.30")])));

    let channel = scene.fill("file:///srv/NS/channel.yaml");
    let hash = sha256(&scene.fill(&manifest));
    let record = json!({"channel": channel, "id": "k8s-1.30", "manifestHash": hash, "systemGeneration": 1});
    assert_eq!(scene.record(""), Some(record));
    assert!(writes.last().unwrap().uri.starts_with("/api/v1/namespaces/kube-system?"), "{writes:?}");
    let owner = &scene.get(WEB).unwrap()["metadata"]["managedFields"][0];
    assert_eq!((&owner["manager"], &owner["operation"]), (&json!("kops"), &json!("Apply")));
}

#[test]
fn a_custom_resource_before_its_crd_is_applied_in_one_run() {
    let scene = Scene::new();
    let writes = scene.writes_during(|| drop(scene.install(&[addon(WIDGET.to_owned() + CRD)])));
    assert!(scene.get(THE_WIDGET).is_some());
    let position = |part| writes.iter().position(|write| write.uri.contains(part)).unwrap();
    assert!(position("/customresourcedefinitions/") < position("/widgets/"), "{writes:?}");
}
