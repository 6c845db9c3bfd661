//! What is deleted, and above all what is not.

use super::fixture::*;

const CONFIG_MAPS: &str = "/api/v1/namespaces/NS/configmaps";

fn two_maps() -> String {
    config_map("a", "1") + &config_map("b", "1")
}

#[test]
fn a_dropped_object_of_any_kind_is_pruned_from_the_inventory() {
    let scene = Scene::new();
    scene.install(&[addon(two_maps() + CRD + WIDGET)]);
    scene.send("POST", CONFIG_MAPS, &config_map("foreign", "1"));
    scene
        .install(&[addon(config_map("a", "1") + CRD)])
        .expect_says("delete 2 objects");
    assert!(scene.value("b").is_none() && scene.get(THE_WIDGET).is_none());
    assert!(scene.value("a").is_some() && scene.value("foreign").is_some());
}

#[test]
fn the_prune_spec_takes_what_it_selects_and_no_addon_has() {
    let scene = Scene::new();
    scene.send("POST", CONFIG_MAPS, &config_map("stray", "1"));
    scene.send(
        "POST",
        CONFIG_MAPS,
        &config_map("unlabelled", "1").replace("part-of", "other"),
    );
    scene.send(
        "POST",
        CONFIG_MAPS,
        &annotated(
            &config_map("kept", "1"),
            "channels.kubeboot.io/prune: 'false'",
        ),
    );
    scene.install(&[addon(config_map("b", "1")).named("-z")]);
    scene.install(&[
        addon(config_map("a", "1")).with(PRUNE_SPEC),
        addon(config_map("b", "1")).named("-z"),
    ]);
    let left = ["stray", "unlabelled", "kept", "a", "b"].map(|name| scene.value(name).is_some());
    assert_eq!(left, [false, true, true, true, true]);
}

#[test]
fn a_prune_spec_with_no_selector_or_half_of_one_takes_nothing() {
    let scene = Scene::new();
    scene.send(
        "POST",
        CONFIG_MAPS,
        &config_map("foreign", "1").replace("part-of: NS", "part-of: another"),
    );
    scene
        .install(&[addon(config_map("a", "1")).with("prune: {kinds: [{kind: ConfigMap}]}")])
        .expect_says("no selector");

    let spec = "prune:\n      kinds:\n      - kind: ConfigMap\n        labelSelector: part-of=NS";
    scene.publish(&[addon(config_map("a", "2")).with(spec)]);
    let whole = scene.node.read(&scene.fill("/srv/NS/channel.yaml"));
    scene.write("channel.yaml", whole.rsplit_once('=').unwrap().0);
    scene.apply().expect_code(0).expect_says("may be cut short");
    assert!(scene.value("foreign").is_some());
}

#[test]
fn crds_namespaces_and_volume_claims_need_an_opt_in() {
    let scene = Scene::new();
    let data = "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: NS-data}\n---\napiVersion: v1\n\
        kind: PersistentVolumeClaim\nmetadata: {name: data, namespace: NS}\n\
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}\n";
    let paths = [
        "/api/v1/namespaces/NS/persistentvolumeclaims/data",
        "/api/v1/namespaces/NS-data",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.NS.example.com",
    ];
    // No controller manager runs here to finish a deletion.
    let alive = || {
        paths.map(|path| {
            scene
                .get(path)
                .is_some_and(|live| live["metadata"]["deletionTimestamp"].is_null())
        })
    };
    scene.install(&[addon(config_map("a", "1") + data + CRD)]);
    scene
        .install(&[addon(config_map("a", "1"))])
        .expect_says("it may hold data");
    assert_eq!(alive(), [true; 3]);

    scene.send(
        "PATCH",
        paths[0],
        r#"{"metadata": {"annotations": {"channels.kubeboot.io/prune": "true"}}}"#,
    );
    scene.apply().expect_code(0);
    assert_eq!(alive(), [false, true, true]);
    scene
        .run("apply channel CHANNEL --yes --prune-data")
        .expect_code(0);
    assert_eq!(alive(), [false; 3]);
}

#[test]
fn an_addon_that_left_the_channel_is_reported_and_removed_only_on_request() {
    let scene = Scene::new();
    let staying = || addon(config_map("z", "1")).named("-z");
    scene.install(&[addon(two_maps()), staying()]);
    scene
        .install(&[staying()])
        .expect_says(&scene.fill("channels delete addon NS --yes"));
    scene
        .run("delete addon NS")
        .expect_code(0)
        .expect_says(&scene.fill("delete ConfigMap NS/b"));
    assert!(scene.value("b").is_some() && scene.record("").is_some());

    scene.run("delete addon NS --yes").expect_code(0);
    assert!(scene.value("a").is_none() && scene.record("").is_none() && scene.value("z").is_some());
    scene
        .run("delete addon NS --yes")
        .expect_code(1)
        .expect_says("is installed");
}

#[test]
fn an_addon_with_an_unreadable_or_no_inventory_loses_no_object() {
    let scene = Scene::new();
    let set_inventory = |json: &str| {
        let patch = format!(r#"{{"data": {{"inventory.kube-system.NS": {json}}}}}"#);
        scene.send(
            "PATCH",
            "/api/v1/namespaces/kube-system/configmaps/channels-inventory",
            &patch,
        );
    };
    scene.install(&[addon(two_maps())]);
    set_inventory(r#""{\"format\": 3}""#);
    scene
        .fail_to_install(&[addon(config_map("a", "1"))])
        .expect_says("has format 3, from a later release");
    scene
        .run("pause NS --for 1h")
        .expect_code(1)
        .expect_says("from a later release");
    scene.run("delete addon NS --yes").expect_code(1);
    let ledger = scene
        .get("/api/v1/namespaces/kube-system/configmaps/channels-inventory")
        .unwrap();
    assert_eq!(
        ledger["data"][scene.fill("inventory.kube-system.NS")],
        r#"{"format": 3}"#
    );
    set_inventory("null");
    scene
        .api
        .kubectl(&format!(
            "-n kube-system delete {}",
            scene.stored().join(" ")
        ))
        .expect_code(0);
    scene
        .run("delete addon NS --yes")
        .expect_code(0)
        .expect_says("its objects stay");
    assert!(scene.value("b").is_some() && scene.record("").is_none());
}

#[test]
fn a_failed_fetch_prunes_nothing_not_even_for_another_addon() {
    let scene = Scene::new();
    scene.install(&[addon(two_maps()).with(PRUNE_SPEC)]);
    scene.publish(&[
        addon(config_map("a", "1")).with(PRUNE_SPEC),
        addon(config_map("b", "1")).named("-heir"),
    ]);
    scene
        .node
        .sh(&scene.fill("mkdir /srv/NS/away; mv /srv/NS/NS-heir-* /srv/NS/away"));
    scene
        .apply()
        .expect_code(1)
        .expect_says("it may have moved to");

    scene
        .node
        .sh(&scene.fill("cd /srv/NS; mv channel.yaml away"));
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(1).expect_says("cannot read"))),
        []
    );
    scene.write("channel.yaml", "");
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(1).expect_says("is empty"))),
        []
    );

    scene.node.sh(&scene.fill("cd /srv/NS; mv away/* ."));
    let writes = scene.writes_during(|| drop(scene.apply().expect_code(0)));
    assert!(
        writes.iter().all(|write| write.verb != "delete") && scene.value("b").is_some(),
        "{writes:?}"
    );
}

#[test]
fn a_renamed_object_whose_replacement_is_invalid_stays() {
    let scene = Scene::new();
    scene.install(&[addon(config_map("old", "1")).with(PRUNE_SPEC)]);
    scene
        .fail_to_install(&[addon(config_map("New_Name", "1")).with(PRUNE_SPEC)])
        .expect_says("New_Name");
    assert!(scene.value("old").is_some());
}

#[test]
fn an_object_with_no_namespace_goes_to_the_default_one_and_is_not_pruned() {
    let scene = Scene::new();
    for value in ["1", "2"] {
        scene.install(&[
            addon(config_map("NS", value).replace("namespace: NS, ", "")).with(PRUNE_SPEC),
        ]);
        assert_eq!(
            scene
                .get("/api/v1/namespaces/default/configmaps/NS")
                .unwrap()["data"]["key"],
            value
        );
    }
}

#[test]
fn an_object_that_someone_replaced_with_their_own_is_not_pruned() {
    let scene = Scene::new();
    scene.install(&[addon(two_maps())]);
    scene.delete_config_map("b");
    scene.send("POST", CONFIG_MAPS, &config_map("b", "theirs"));
    scene.install(&[addon(config_map("a", "1"))]);
    assert_eq!(scene.value("b").unwrap(), "theirs");
}

#[test]
fn an_empty_or_cut_short_manifest_that_misses_its_hash_is_refused_untouched() {
    let scene = Scene::new();
    scene.install(&[addon(two_maps()).with(PRUNE_SPEC)]);
    let hash = sha256(&scene.fill(&(config_map("a", "2") + &config_map("b", "2"))));
    for damaged in [String::new(), config_map("a", "2")] {
        let entry = [addon(damaged).hash(&hash).with(PRUNE_SPEC)];
        let refuse = || {
            drop(
                scene
                    .fail_to_install(&entry)
                    .expect_says("does not match its manifestHash"),
            )
        };
        assert_eq!(scene.writes_during(refuse), []);
    }
    scene
        .run("apply channel CHANNEL --yes --no-verify")
        .expect_code(0);
    assert_eq!(
        [scene.value("a").unwrap(), scene.value("b").unwrap()],
        ["2", "1"]
    );
}

#[test]
fn without_a_hash_nothing_is_pruned_unless_asked_and_an_empty_manifest_is_refused() {
    let scene = Scene::new();
    scene.install(&[addon(two_maps()).hash("v1")]);
    scene
        .fail_to_install(&[addon("# nothing\n").hash("v2")])
        .expect_says("holds no objects");
    scene
        .install(&[addon(config_map("a", "1")).hash("v2")])
        .expect_says("may just be cut short");
    assert!(scene.value("b").is_some());
    scene
        .run("apply channel CHANNEL --yes --prune-unverified")
        .expect_code(0);
    assert!(scene.value("b").is_none());
}

#[test]
fn an_empty_manifest_that_matches_its_hash_is_an_uninstall() {
    let scene = Scene::new();
    scene.install(&[addon(two_maps())]);
    scene.install(&[addon("").hash("da39a3ee5e6b4b0d3255bfef95601890afd80709")]);
    assert!(scene.value("a").is_none() && scene.value("b").is_none());
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(0))),
        []
    );
}

#[test]
fn an_applier_that_keeps_running_prunes_by_what_is_true_then() {
    let scene = Scene::with_nodes(&["a"]);
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.NS.example.com";
    scene.install(&[addon(config_map("a", "1") + CRD)]);
    scene.api.apply(&scene.fill(&config_map("stray", "1")));
    scene.run("pause NS --for 4s").expect_code(0);
    scene.publish(&[addon(config_map("a", "2")).with(PRUNE_SPEC)]);
    let daemon = scene.daemon("a", "");
    daemon.wait_for_log(&["paused until"]);
    scene
        .kubectl("label configmap stray part-of-")
        .expect_code(0);
    daemon.wait_for_log(&["current: installed", "is kept"]);
    assert!(scene.value("stray").is_some());
    scene.send(
        "PATCH",
        crd,
        r#"{"metadata": {"annotations": {"channels.kubeboot.io/prune": "true"}}}"#,
    );
    crate::lab::eventually("the CRD is pruned", || scene.get(crd).is_none());
}
