//! What goes wrong for one addon, and that it holds up no other.

use super::fixture::*;
use crate::lab::eventually;

const RECREATE: &str = "channels.kubeboot.io/recreate: 'true'";

fn bystander(value: &str) -> Addon {
    addon(config_map("bystander", value)).named("-z")
}

#[test]
fn an_immutable_field_fails_by_name_and_the_version_is_not_recorded() {
    let scene = Scene::new();
    scene.install(&[addon(deployment("a")), bystander("1")]);
    let record = scene.record("");
    scene
        .fail_to_install(&[addon(deployment("b")), bystander("2")])
        .expect_says(
            &scene.fill(".yaml:2: Deployment NS/web: spec.selector cannot be changed in place"),
        );
    assert_eq!(scene.record(""), record);
    assert_eq!(scene.value("bystander").unwrap(), "2");
    assert_eq!(
        scene.get(THE_DEPLOYMENT).unwrap()["spec"]["selector"]["matchLabels"]["app"],
        "a"
    );
}

#[test]
fn an_object_that_opts_in_is_recreated_unless_its_replacement_is_invalid() {
    let scene = Scene::new();
    let uid = || scene.get(THE_DEPLOYMENT).unwrap()["metadata"]["uid"].clone();
    scene.install(&[addon(deployment("a"))]);
    let first = uid();

    let opted_in = annotated(&deployment("b"), RECREATE);
    scene
        .fail_to_install(&[addon(opted_in.replace("replicas: 2", "replicas: -1"))])
        .expect_says("spec.replicas");
    assert_eq!(uid(), first);
    scene.install(&[addon(opted_in)]);
    assert_ne!(uid(), first);
}

#[test]
fn going_back_after_a_failed_update_undoes_the_part_that_was_applied() {
    let scene = Scene::new();
    let good = addon(config_map("a", "1") + &deployment("a"));
    scene.install(std::slice::from_ref(&good));
    scene.fail_to_install(&[addon(
        config_map("a", "2") + &config_map("new", "2") + &deployment("b"),
    )]);
    assert_eq!(scene.value("new").unwrap(), "2");
    scene.install(&[good]);
    assert_eq!(
        (scene.value("a").unwrap().as_str(), scene.value("new")),
        ("1", None)
    );
}

#[test]
fn a_crd_from_elsewhere_is_awaited_until_a_deadline() {
    let scene = Scene::new();
    scene.publish(&[addon(WIDGET.to_owned() + WEBHOOK), bystander("1")]);
    scene
        .run("apply channel CHANNEL --yes --timeout 1s")
        .expect_code(1)
        .expect_says(&scene.fill("for a CRD that serves Widget NS/one as NS.example.com/v1"))
        .expect_says("install its CRD");
    assert!(scene.record("").is_none() && scene.record("-z").is_some());
    assert!(
        scene.get(THE_WEBHOOK).is_none(),
        "a webhook went in ahead of the rest of its addon"
    );

    let command = "channels --kubeconfig /root/agent.conf apply channel /srv/NS/channel.yaml --yes --timeout 2m";
    let mut run = scene.node.spawn(&scene.fill(command));
    run.wait_for_log(&["waiting until"]);
    scene.send(
        "POST",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        CRD,
    );
    assert_eq!(run.wait(), Some(0), "{}", run.logs());
    assert!(scene.get(THE_WIDGET).is_some() && scene.get(THE_WEBHOOK).is_some());
}

#[test]
fn a_built_in_api_that_is_gone_fails_without_a_wait() {
    let scene = Scene::new();
    for (version, kind, successor) in [
        ("extensions/v1beta1", "Deployment", "apps/v1"),
        (
            "rbac.authorization.k8s.io/v1beta1",
            "Role",
            "rbac.authorization.k8s.io/v1",
        ),
        (
            "policy/v1beta1",
            "PodSecurityPolicy",
            "Pod Security Admission",
        ),
    ] {
        let manifest = format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: old}}}}");
        let run = scene
            .fail_to_install(&[addon(manifest)])
            .expect_says(&format!("as {version}:"))
            .expect_says(&format!(" is {successor}"));
        assert!(!run.says("waiting"), "{run}");
    }
}

#[test]
fn an_unavailable_aggregated_api_holds_up_only_the_addon_that_needs_it() {
    let scene = Scene::new();
    let service = "apiVersion: apiregistration.k8s.io/v1\nkind: APIService\nmetadata: {name: v1.NS.example.com}\n\
        spec: {group: NS.example.com, version: v1, groupPriorityMinimum: 9, versionPriority: 9, \
        service: {name: none, namespace: NS}}\n";
    let path = "/apis/apiregistration.k8s.io/v1/apiservices/v1.NS.example.com";
    scene.install(&[addon(service)]);
    eventually("it is unavailable", || {
        scene.get(path).unwrap()["status"]["conditions"][0]["status"] == "False"
    });

    scene.publish(&[
        addon(service),
        addon(WIDGET).named("-user"),
        bystander("1").with(PRUNE_SPEC),
    ]);
    eventually("the addon waits for it", || {
        let run = scene
            .run("apply channel CHANNEL --yes --timeout 0")
            .expect_code(1);
        assert!(scene.record("-z").is_some(), "{run}");
        run.says(&scene.fill("for the aggregated API NS.example.com"))
    });
    scene.run("get addons NS").expect_says("Available=False");
    scene.send("DELETE", path, "");
}

#[test]
fn a_throttled_request_is_sent_again_after_the_pause_that_the_server_asks_for() {
    let scene = Scene::new();
    let relay = scene.relay(7001, "--throttle 1");
    scene.publish(&[addon(config_map("a", "1"))]);
    scene
        .run("apply channel CHANNEL --yes --kubeconfig /root/7001.conf")
        .expect_code(0);
    let mut applies = relayed(&relay);
    applies.retain(|request| request["path"].as_str().unwrap().contains("force=true"));
    let times: Vec<_> = applies
        .iter()
        .map(|request| request["at"].as_f64().unwrap())
        .collect();
    assert!(
        matches!(times[..], [first, second] if second - first >= 2.0),
        "{applies:?}"
    );
    assert_eq!(scene.value("a").unwrap(), "1");
}

#[test]
fn a_refusal_by_the_server_never_shows_the_value_of_a_secret() {
    let scene = Scene::new();
    let invalid = secret("x").replace(
        "stringData: {password: x}",
        "type: kubernetes.io/dockerconfigjson\n",
    ) + "stringData: {.dockerconfigjson: hunter2}\n";
    let misplaced = secret("x").replace("stringData: {password: x}", "immutable: hunter2");
    scene.publish(&[
        addon(invalid),
        addon(misplaced.replace("db", "other")).named("-b"),
    ]);
    let run = scene
        .run("apply channel CHANNEL --yes --v=9")
        .expect_code(1);
    assert!(
        run.says(&scene.fill(".yaml:2: Secret NS/db")) && run.says(".dockerconfigjson"),
        "{run}"
    );
    assert!(!run.says("hunter2") && !run.says("aHVudGVyMg"), "{run}");
}

#[test]
fn an_addon_that_would_overfill_the_shared_config_map_installs_all_the_same() {
    let scene = Scene::new();
    let ledger = "/api/v1/namespaces/kube-system/configmaps/channels-inventory";
    scene.install(&[bystander("1")]);
    let data = scene.get(ledger).unwrap()["data"].clone();
    let used: usize = data
        .as_object()
        .unwrap()
        .values()
        .map(|value| value.as_str().unwrap().len())
        .sum();
    let fill = |with: serde_json::Value| {
        scene.send(
            "PATCH",
            ledger,
            &serde_json::json!({"data": {"x": with}}).to_string(),
        )
    };
    fill("x".repeat((1 << 20) - used - 500).into());
    let large: String = (0..50)
        .map(|n| config_map(&format!("map-{n}"), "1"))
        .collect();
    scene.publish(&[addon(large), bystander("2")]);
    let run = scene.apply();
    fill(serde_json::Value::Null);
    run.expect_code(0);
    assert!(scene.value("bystander").unwrap() == "2" && scene.value("map-0").is_some());
}

#[test]
fn a_missing_permission_or_api_server_is_named() {
    let scene = Scene::new();
    scene.publish(&[addon(config_map("a", "1"))]);
    scene
        .run("apply channel CHANNEL --yes --kubeconfig /root/reader.conf")
        .expect_code(1)
        .expect_says("cannot create");
    scene
        .node
        .sh("sed s/:6443/:6444/ /root/agent.conf >/root/away.conf");
    scene
        .run("diff channel CHANNEL --kubeconfig /root/away.conf")
        .expect_code(2)
        .expect_says(":6444 is not available");
    scene
        .run("get addons --kubeconfig /root/none.conf")
        .expect_code(2)
        .expect_says("no usable kubeconfig");
}
