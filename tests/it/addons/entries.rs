//! The fields of a channel's entries, and kops' flags.

use serde_json::json;

use super::fixture::*;

#[test]
fn the_kubernetes_version_picks_the_entry_and_an_unreadable_range_is_skipped() {
    let scene = Scene::new();
    let entry = |id: &str, range: &str| {
        addon(config_map("a", id))
            .with(&format!("id: {id}"))
            .with(&format!("kubernetesVersion: '{range}'"))
    };
    let entries = [
        entry("now", ">=1.22.0 <2.0.0"),
        entry("old", "<1.22.0"),
        entry("caret", "^1.22"),
    ];
    scene
        .install(&entries)
        .expect_says("cannot read kubernetesVersion \"^1.22\"");
    assert_eq!(scene.value("a").unwrap(), "now");
    scene
        .install(&entries[1..2])
        .expect_says("no entry for this Kubernetes version");
    assert_eq!(scene.record("").unwrap()["id"], "now");
}

#[test]
fn a_new_id_or_version_is_recorded_and_a_downgrade_is_applied() {
    let scene = Scene::new();
    scene.install(&[addon(config_map("a", "2")).with("version: 2.0.0")]);
    scene.install(&[addon(config_map("a", "1")).with("version: 1.0.0")]);
    assert_eq!(
        (
            scene.value("a").unwrap(),
            &scene.record("").unwrap()["version"]
        ),
        ("1".into(), &json!("1.0.0"))
    );
    scene.install(&[addon(config_map("a", "1"))
        .with("version: 1.0.0")
        .with("id: again")]);
    assert_eq!(scene.record("").unwrap()["id"], "again");
}

#[test]
fn a_rolling_update_marks_nodes_with_either_role_label_on_an_update_only() {
    let scene = Scene::new();
    let roles = ["control-plane", "master", "node"];
    for role in roles {
        let node = json!({"metadata": {"name": format!("NS-{role}"), "labels": {format!("node-role.kubernetes.io/{role}"): ""}}});
        scene.send("POST", "/api/v1/nodes", &node.to_string());
    }
    let marked_by = |value, which: &str| {
        scene.install(&[
            addon(config_map("a", value)).with(&format!("needsRollingUpdate: {which}"))
        ]);
        roles.map(|role| {
            let node = scene.get(&format!("/api/v1/nodes/NS-{role}")).unwrap();
            node["metadata"]["annotations"]["kops.k8s.io/needs-update"].is_string()
        })
    };
    assert_eq!(marked_by("1", "all"), [false; 3]);
    scene.delete_config_map("a");
    assert_eq!(marked_by("1", "all"), [false; 3], "a repair is no update");
    assert_eq!(marked_by("2", "control-plane"), [true, true, false]);
    assert_eq!(marked_by("3", "workers"), [true; 3]);
}

#[test]
fn needs_pki_makes_a_ca_and_an_issuer_once() {
    let scene = Scene::new();
    let issuers = CRD
        .replace("NS.example.com", "cert-manager.io")
        .replace("widget", "issuer")
        .replace("Widget", "Issuer");
    let install = |value| {
        scene.install(&[
            addon(config_map("a", value)).with("needsPKI: true"),
            addon(&issuers).named("-z"),
        ]);
        scene
            .get("/api/v1/namespaces/kube-system/secrets/NS-ca")
            .unwrap()["data"]
            .clone()
    };
    let ca = install("1");
    let issuer = scene
        .get("/apis/cert-manager.io/v1/namespaces/kube-system/issuers/NS")
        .unwrap();
    assert_eq!(issuer["spec"]["ca"]["secretName"], scene.fill("NS-ca"));
    let openssl = |key: &str, arguments| {
        scene
            .node
            .run_with_input(
                &format!("base64 -d | openssl {arguments}"),
                ca[key].as_str().unwrap(),
            )
            .text()
    };
    assert!(openssl("tls.crt", "x509 -noout -text").contains("CA:TRUE"));
    assert_eq!(
        openssl("tls.crt", "x509 -noout -pubkey"),
        openssl("tls.key", "pkey -pubout")
    );
    assert_eq!(install("2"), ca);
}

#[test]
fn a_plain_manifest_serves_as_a_channel_under_the_name_that_kops_gives_it() {
    let scene = Scene::new();
    for value in ["1", "2"] {
        scene.write("plain.yaml", &config_map("a", value));
        let name = format!(
            "addon/manifest-{}",
            &sha256(&scene.fill("file:///srv/NS/plain.yaml"))[..12]
        );
        scene
            .run("apply channel -f /srv/NS/plain.yaml --yes")
            .expect_code(0)
            .expect_says(&name);
        assert_eq!(scene.value("a").unwrap(), value);
    }
}

#[test]
fn the_command_line_of_kops_static_pod_labels_the_node_and_serves_readyz() {
    let scene = Scene::with_nodes(&["a"]);
    let ready = || {
        scene
            .node
            .sh("curl -s -w '%{http_code}' http://127.0.0.1:3986/readyz || true")
    };
    let mut daemon = scene.daemon(
        "a",
        "--v=4 --interval=1m0s --node-labels=example.com/bare,example.com/pool=blue",
    );
    crate::lab::eventually("it says why it is not ready", || {
        ready().contains("No such file")
    });
    assert!(ready().ends_with("503"));

    scene.publish(&[addon(config_map("a", "1"))]);
    crate::lab::eventually("it is ready", || ready() == "ok\n200");
    assert!(scene.record("").is_some());
    let labels = json!({
        "example.com/bare": "", "example.com/pool": "blue", "kops.k8s.io/kops-controller-pki": "",
        "node-role.kubernetes.io/control-plane": "", "node.kubernetes.io/exclude-from-external-load-balancers": "",
    });
    assert_eq!(
        scene.get("/api/v1/nodes/NS-a").unwrap()["metadata"]["labels"],
        labels
    );
    assert_eq!(daemon.terminate(), Some(0));
}
