//! What stands in the way of an apply or a prune: hand edits, defaults, dropped versions and finalizers.

use serde_json::{Value, json};

use super::fixture::*;
use crate::lab::eventually;

const SERVICE: &str = "---\napiVersion: v1\nkind: Service\nmetadata: {name: web, namespace: NS}\nspec: {ports: [{name: web, port: 80, targetPort: 8080}]}\n";

fn with_pod_spec(spec: &Value, strategy: &Value) -> String {
    let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": spec});
    let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "strategy": strategy, "template": template});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "NS"}, "spec": spec})
    )
}

#[test]
fn an_edit_that_puts_something_else_in_the_place_of_ours_is_undone() {
    let scene = Scene::new();
    let container = json!({"name": "web", "image": "web:1", "env": [{"name": "A", "value": "1"}], "ports": [{"containerPort": 80}], "livenessProbe": {"httpGet": {"port": 80}}});
    let pod = json!({"containers": [container], "volumes": [{"name": "v", "emptyDir": {"medium": "Memory"}}]});
    scene.install(&[addon(with_pod_spec(&pod, &Value::Null) + SERVICE)]);
    let specs = || {
        [THE_DEPLOYMENT, "/api/v1/namespaces/NS/services/web"]
            .map(|path| scene.get(path).unwrap()["spec"].take())
    };
    let before = specs();
    let in_pod =
        |path: &str, value: Value| ("deployment", format!("/spec/template/spec/{path}"), value);
    for (kind, path, value) in [
        ("service", "/spec/ports/0/port".to_owned(), json!(81)),
        in_pod("containers/0/name", json!("renamed")),
        in_pod("containers/0/ports/0/containerPort", json!(81)),
        in_pod(
            "containers/0/env/0",
            json!({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        ),
        in_pod(
            "containers/0/livenessProbe",
            json!({"tcpSocket": {"port": 80}}),
        ),
        in_pod(
            "volumes/0",
            json!({"name": "v", "hostPath": {"path": "/tmp"}}),
        ),
    ] {
        let patch = json!([{"op": "replace", "path": path, "value": value}]);
        scene
            .kubectl(&format!("patch {kind} web --type json -p '{patch}'"))
            .expect_code(0);
        scene.apply().expect_code(0);
        assert_eq!(specs(), before, "{path}");
        assert_eq!(scene.writes_during(|| drop(scene.apply())), [], "{path}");
    }

    // What is only added stays, and a later release can still drop a field that was put back.
    scene
        .kubectl("set env deployment/web THEIRS=2 A-")
        .expect_code(0);
    scene.apply().expect_code(0);
    let pod = json!({"containers": [{"name": "web", "image": "web:2"}]});
    scene.install(&[addon(with_pod_spec(&pod, &Value::Null) + SERVICE)]);
    let pod = &specs()[0]["template"]["spec"];
    assert_eq!(
        pod["containers"][0]["env"],
        json!([{"name": "THEIRS", "value": "2"}])
    );
    assert!(
        pod["volumes"].is_null() && pod["containers"][0]["livenessProbe"].is_null(),
        "{pod}"
    );
}

#[test]
fn a_default_that_forbids_the_new_spec_gives_way_in_place() {
    let scene = Scene::new();
    let pod = json!({"containers": [{"name": "web", "image": "web:1"}]});
    let set = with_pod_spec(&pod, &Value::Null)
        .replace("Deployment", "StatefulSet")
        .replace("strategy", "updateStrategy");
    scene.install(&[addon(with_pod_spec(&pod, &Value::Null) + &set)]);
    scene
        .kubectl("scale deployment web --replicas 7")
        .expect_code(0);
    let uid = scene.get(THE_DEPLOYMENT).unwrap()["metadata"]["uid"].take();
    scene.install(&[addon(
        with_pod_spec(&pod, &json!({"type": "Recreate"}))
            + &set.replace("null", r#"{"type": "OnDelete"}"#),
    )]);
    let found = scene.get(THE_DEPLOYMENT).unwrap();
    assert_eq!(
        [
            &found["metadata"]["uid"],
            &found["spec"]["strategy"],
            &found["spec"]["replicas"]
        ],
        [&uid, &json!({"type": "Recreate"}), &json!(7)]
    );
    assert_eq!(scene.writes_during(|| drop(scene.apply())), []);
}

#[test]
fn a_change_that_leaves_our_managed_fields_as_they_were_is_shown_and_repaired() {
    let scene = Scene::with_nodes(&["a"]);
    scene.install(&[addon(secret("ours"))]);
    let is_ours =
        || scene.get("/api/v1/namespaces/NS/secrets/db").unwrap()["data"]["password"] == "b3Vycw==";
    scene.api.apply(&scene.fill(&secret("theirs")));
    scene
        .run("diff channel CHANNEL")
        .expect_code(1)
        .expect_says("(hidden, new)");
    scene.apply().expect_code(0);
    assert!(is_ours());
    let daemon = scene.daemon("a", "");
    daemon.wait_for_log(&["current: installed"]);
    scene.api.apply(&scene.fill(&secret("again")));
    eventually("it is repaired", is_ours);
}

#[test]
fn a_version_that_the_crd_has_dropped_does_not_block_its_objects() {
    let scene = Scene::new();
    let release = |versions: &[&str], size: u8| {
        let (head, line) = CRD.split_once("  - {name: v1").unwrap();
        let newest = versions.last().unwrap();
        let listed = versions.iter().map(|it| {
            format!(
                "  - {{name: {it}{}",
                line.replace("storage: true", &format!("storage: {}", it == newest))
            )
        });
        let widget = WIDGET
            .replace("/v1", &format!("/{newest}"))
            .replace("size: 1", &format!("size: {size}"));
        [addon(
            head.to_owned() + &listed.collect::<String>() + &widget,
        )]
    };
    scene.install(&release(&["v1beta1"], 1));
    scene
        .kubectl("label widgets.NS.example.com one theirs=1")
        .expect_code(0);
    scene.install(&release(&["v1beta1", "v1"], 2));
    scene.send(
        "PATCH",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.NS.example.com/status",
        r#"{"status": {"storedVersions": ["v1"]}}"#,
    );
    scene.install(&release(&["v1"], 2));
    scene.install(&release(&["v1"], 3));
    let widget = scene.get(THE_WIDGET).unwrap();
    assert!(
        widget["spec"]["size"] == 3 && widget["metadata"]["labels"]["theirs"] == "1",
        "{widget}"
    );
}

#[test]
fn an_operator_outlives_the_objects_whose_finalizers_it_must_remove() {
    let operator = || deployment("a") + &config_map("settings", "1");
    let keep = || config_map("kept", "1");
    // The object is in the operator's addon, or in another.
    for (before, after) in [
        (vec![addon(operator() + CRD + WIDGET)], vec![addon(CRD)]),
        (
            vec![addon(operator() + CRD), addon(keep() + WIDGET).named("-b")],
            vec![addon(CRD), addon(keep()).named("-b")],
        ),
    ] {
        let scene = Scene::new();
        scene.install(&before);
        scene.send(
            "PATCH",
            THE_WIDGET,
            r#"{"metadata": {"finalizers": ["example.com/clean"]}}"#,
        );
        scene.publish(&after);
        scene
            .run("apply channel CHANNEL --yes --timeout 1s")
            .expect_code(1)
            .expect_says("has the finalizer example.com/clean");
        assert!(scene.get(THE_DEPLOYMENT).is_some() && scene.value("settings").is_some());
        scene
            .run("get addons")
            .expect_says(&scene.fill("Widget NS/one: being deleted"));
        scene.send("PATCH", THE_WIDGET, r#"{"metadata": {"finalizers": null}}"#);
        scene.apply().expect_code(0);
        assert!(scene.get(THE_DEPLOYMENT).is_none() && scene.value("settings").is_none());
    }
}

#[test]
fn removing_an_addon_waits_for_finalizers_too() {
    let scene = Scene::new();
    scene.install(&[addon(deployment("a") + CRD + WIDGET)]);
    scene.send(
        "PATCH",
        THE_WIDGET,
        r#"{"metadata": {"finalizers": ["example.com/clean"]}}"#,
    );
    scene
        .run("delete addon NS")
        .expect_code(0)
        .expect_says("is deleted after");
    let mut removal = scene
        .node
        .spawn(&scene.fill("channels --kubeconfig /root/agent.conf delete addon NS --yes"));
    removal.wait_for_log(&["has the finalizer"]);
    assert!(scene.get(THE_DEPLOYMENT).is_some());
    scene.send("PATCH", THE_WIDGET, r#"{"metadata": {"finalizers": null}}"#);
    assert_eq!(removal.wait(), Some(0), "{}", removal.logs());
    assert!(scene.get(THE_DEPLOYMENT).is_none() && scene.record("").is_none());
    assert_eq!(scene.stored(), [""; 0]);
}

#[test]
fn a_channel_with_no_final_newline_is_applied_and_prunes_by_spec_unless_it_may_be_cut() {
    let scene = Scene::new();
    let stray = || scene.api.apply(&scene.fill(&config_map("stray", "1")));
    let entry = |value| {
        let manifest = scene.fill(&config_map("a", value));
        scene.write("a.yaml", &manifest);
        json!({"name": "NS", "manifest": "a.yaml", "manifestHash": sha256(&manifest), "prune": {"kinds": [{"kind": "ConfigMap", "labelSelector": "part-of=NS"}]}})
    };
    let channel = |value| json!({"kind": "Addons", "spec": {"addons": [entry(value)]}});
    stray();
    scene.write("channel.yaml", &channel("1").to_string());
    scene.apply().expect_code(0);
    assert!(scene.value("stray").is_none());

    stray();
    let yaml = serde_yaml::to_string(&channel("2")).unwrap();
    scene.write("channel.yaml", yaml.trim_end());
    scene.apply().expect_code(0).expect_says("may be cut short");
    assert!(scene.value("a").unwrap() == "2" && scene.value("stray").is_some());
    scene.write("channel.yaml", &yaml);
    scene.apply().expect_code(0);
    assert!(scene.value("stray").is_none());
}
