//! Installing and updating: order, records, and objects that were there before.

use serde_json::json;

use super::fixture::*;

#[test]
fn the_example_channel_installs_and_a_second_run_writes_nothing() {
    let scene = Scene::new();
    let example = scene.lab.share_copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/channels/example"),
        "example",
    );
    let apply = || {
        scene
            .channels(&format!(
                "apply channel file://{example}/channel.yaml --yes"
            ))
            .expect_code(0)
    };
    apply();
    assert!(
        scene
            .get("/apis/example.kubeboot.io/v1/namespaces/hello/greetings/world")
            .is_some()
    );
    assert_eq!(
        scene.writes_during(|| drop(apply().expect_says("No update required"))),
        []
    );
}

#[test]
fn an_addon_is_applied_as_kops_and_recorded_last_in_its_annotation() {
    let scene = Scene::new();
    let manifest = deployment("a") + &config_map("a", "1");
    let writes =
        scene.writes_during(|| drop(scene.install(&[addon(&manifest).with("id: k8s-1.30")])));

    let channel = scene.fill("file:///srv/NS/channel.yaml");
    let hash = sha256(&scene.fill(&manifest));
    let record =
        json!({"channel": channel, "id": "k8s-1.30", "manifestHash": hash, "systemGeneration": 1});
    assert_eq!(scene.record(""), Some(record));
    assert!(
        writes
            .last()
            .unwrap()
            .uri
            .starts_with("/api/v1/namespaces/kube-system?"),
        "{writes:?}"
    );
    let owner = &scene.get(THE_DEPLOYMENT).unwrap()["metadata"]["managedFields"][0];
    assert_eq!(
        (&owner["manager"], &owner["operation"]),
        (&json!("kops"), &json!("Apply"))
    );
}

#[test]
fn a_custom_resource_before_its_crd_is_applied_in_one_run() {
    let scene = Scene::new();
    let writes = scene.writes_during(|| drop(scene.install(&[addon(WIDGET.to_owned() + CRD)])));
    assert!(scene.get(THE_WIDGET).is_some());
    let position = |part| {
        writes
            .iter()
            .position(|write| write.uri.contains(part))
            .unwrap()
    };
    assert!(
        position("/customresourcedefinitions/") < position("/widgets/"),
        "{writes:?}"
    );
}

#[test]
fn an_addon_may_use_the_namespace_and_the_crd_of_another() {
    let scene = Scene::new();
    let namespace = "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: NS-new}\n";
    let user =
        addon(WIDGET.replace("namespace: NS", "namespace: NS-new")).with("namespace: NS-new");
    scene.install(&[user, addon(CRD.to_owned() + namespace).named("-z")]);
    assert!(
        scene
            .get("/apis/NS.example.com/v1/namespaces/NS-new/widgets/one")
            .is_some()
    );
    let annotations = &scene.get("/api/v1/namespaces/NS-new").unwrap()["metadata"]["annotations"];
    assert!(annotations[scene.fill("addons.k8s.io/NS")].is_string() && scene.record("").is_none());
}

#[test]
fn a_webhook_with_no_pods_comes_after_the_objects_of_every_addon() {
    let scene = Scene::new();
    let late = addon(CRD.to_owned() + WIDGET + &config_map("b", "1")).named("-z");
    let writes = scene.writes_during(|| {
        drop(scene.install(&[addon(WEBHOOK.to_owned() + &config_map("a", "1")), late]))
    });
    let last_apply = writes
        .iter()
        .rfind(|write| write.uri.contains("force=true"))
        .unwrap();
    assert!(
        last_apply.uri.contains("/validatingwebhookconfigurations/"),
        "{writes:#?}"
    );
}

#[test]
fn a_changed_manifest_is_applied_though_its_entry_is_the_same() {
    let scene = Scene::new();
    for hash in ["", "release-7"] {
        scene.install(&[addon(config_map("a", "1")).hash(hash)]);
        scene
            .install(&[addon(config_map("a", "2")).hash(hash)])
            .expect_says("its manifest has changed");
        assert_eq!(scene.value("a").unwrap(), "2");
        assert_eq!(
            scene.writes_during(|| drop(scene.apply().expect_code(0))),
            []
        );
    }
}

#[test]
fn an_update_sends_only_the_objects_that_differ() {
    let scene = Scene::new();
    let manifest =
        |value| deployment("a") + &secret("hunter2") + CRD + WIDGET + &config_map("a", value);
    scene.install(&[addon(manifest("1"))]);
    let mut writes = scene.writes_during(|| drop(scene.install(&[addon(manifest("2"))])));
    writes.retain(|write| write.uri.contains("force=true"));
    assert!(
        matches!(&writes[..], [only] if only.uri.contains("/configmaps/a?")),
        "{writes:#?}"
    );
}

#[test]
fn a_field_that_client_side_kubectl_applied_goes_when_the_manifest_drops_it() {
    let scene = Scene::new();
    let probe = |how| {
        deployment("a").replace(
            "name: web, image",
            &format!("name: web, livenessProbe: {how}, image"),
        )
    };
    let with_old_key = |name| config_map(name, "1").replace("data: {", "data: {old: x, ");
    let old = probe("{exec: {command: [a]}}") + &with_old_key("a") + &with_old_key("ancient");
    scene
        .api
        .kubectl_with_input("apply --validate=false -f -", &scene.fill(&old))
        .expect_code(0);
    // Objects from before Kubernetes 1.18 have no managedFields.
    scene.send(
        "PATCH",
        "/api/v1/namespaces/NS/configmaps/ancient",
        r#"{"metadata": {"managedFields": [{}]}}"#,
    );

    // A probe with both handlers would be invalid.
    scene.install(&[addon(
        probe("{tcpSocket: {port: 80}}") + &config_map("a", "1") + &config_map("ancient", "1"),
    )]);
    for name in ["a", "ancient"] {
        let live = scene
            .get(&format!("/api/v1/namespaces/NS/configmaps/{name}"))
            .unwrap();
        assert_eq!(live["data"], json!({"key": "1"}), "{live}");
    }
    let container =
        &scene.get(THE_DEPLOYMENT).unwrap()["spec"]["template"]["spec"]["containers"][0];
    assert!(container["livenessProbe"]["exec"].is_null(), "{container}");
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(0))),
        []
    );
}

#[test]
fn two_addons_with_one_object_do_not_undo_each_other() {
    let scene = Scene::new();
    scene
        .install(&[
            addon(config_map("a", "1")),
            addon(config_map("a", "2")).named("-z"),
        ])
        .expect_says("has it too");
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(0))),
        []
    );
    assert_eq!(scene.value("a").unwrap(), "1");
}
