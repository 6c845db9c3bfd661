//! Sequences of mistakes and outages that come close to deleting or overwriting the wrong object.

use super::fixture::*;

const OPT_OUT: &str = "channels.kubeboot.io/prune: 'false'";

#[test]
fn an_object_of_someone_else_that_we_failed_to_apply_is_not_pruned() {
    let scene = Scene::new();
    scene
        .api
        .kubectl_with_input(
            "apply --validate=false -f -",
            &scene.fill(&deployment("theirs")),
        )
        .expect_code(0);
    let owners = || scene.get(THE_DEPLOYMENT).unwrap()["metadata"]["managedFields"].clone();
    let before = owners();
    // First as an install, then as an update.
    for _ in 0..2 {
        scene.fail_to_install(&[addon(config_map("a", "1") + &deployment("ours"))]);
        scene.install(&[addon(config_map("a", "1"))]);
        assert_eq!(owners(), before);
    }
}

#[test]
fn what_a_mistaken_spec_selected_is_safe_once_the_spec_is_corrected() {
    let scene = Scene::new();
    scene.send(
        "POST",
        "/api/v1/namespaces/NS/configmaps",
        &config_map("foreign", "1"),
    );
    scene
        .install(&[addon(config_map("a", "1")).hash("").with(PRUNE_SPEC)])
        .expect_says("foreign is kept");
    scene.install(&[addon(config_map("a", "1"))]);
    assert!(scene.value("foreign").is_some());
}

#[test]
fn an_overriding_channel_that_is_cut_short_brings_no_downgrade() {
    let scene = Scene::new();
    let apply_both = || scene.run("apply channel CHANNEL /srv/NS/override.yaml --yes");
    scene.publish(&[addon(config_map("a", "2") + &config_map("b", "2"))]);
    scene
        .node
        .sh(&scene.fill("cd /srv/NS; cp channel.yaml override.yaml"));
    scene.publish(&[addon(config_map("a", "1"))]);
    apply_both().expect_code(0);
    for (cut, message) in [
        ("", "is empty"),
        (
            "kind: Addons\nspec:\n  addons:\n",
            "to go back to the other release",
        ),
    ] {
        scene.write("override.yaml", cut);
        assert_eq!(
            scene.writes_during(|| drop(apply_both().expect_says(message))),
            []
        );
    }
    scene.apply().expect_code(0);
    assert_eq!(
        (scene.value("a").unwrap().as_str(), scene.value("b")),
        ("1", None)
    );
}

#[test]
fn nothing_is_recreated_from_an_unverified_manifest_or_against_its_annotation() {
    let scene = Scene::new();
    let changed = || {
        addon(annotated(
            &deployment("b"),
            "channels.kubeboot.io/recreate: 'true'",
        ))
    };
    scene.install(&[addon(annotated(&deployment("a"), OPT_OUT))]);
    scene
        .fail_to_install(&[changed().hash("")])
        .expect_says("only a verified manifest");
    scene.fail_to_install(&[changed()]).expect_says("keeps it");
    scene
        .run("diff channel CHANNEL")
        .expect_says("update or recreate Deployment");
    assert_eq!(
        scene.get(THE_DEPLOYMENT).unwrap()["spec"]["selector"]["matchLabels"]["app"],
        "a"
    );
}

#[test]
fn a_namespace_or_crd_stays_for_the_sake_of_an_object_that_is_kept() {
    let scene = Scene::new();
    let namespace = "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: NS-data}\n";
    let widget = annotated(
        &WIDGET.replace("namespace: NS", "namespace: NS-data"),
        OPT_OUT,
    );
    scene.install(&[addon(config_map("a", "1") + namespace + CRD + &widget)]);
    scene.publish(&[addon(config_map("a", "1"))]);
    // A server that has just started may not list the kind yet.
    let _relay = scene.relay(7001, &scene.fill("--hide NS.example.com"));
    for (kubeconfig, words) in [
        ("7001", "exists, but the API server does not serve it"),
        ("agent", "or that are kept"),
    ] {
        let command = format!(
            "apply channel CHANNEL --yes --prune-data --kubeconfig /root/{kubeconfig}.conf"
        );
        let writes = scene.writes_during(|| drop(scene.run(&command).expect_says(words)));
        assert!(
            writes.iter().all(|write| write.verb != "delete"),
            "{writes:?}"
        );
    }
}

#[test]
fn removing_a_renamed_addon_spares_what_its_unfinished_successor_has() {
    let scene = Scene::new();
    scene.install(&[addon(config_map("a", "1") + &config_map("old", "1"))]);
    scene.publish(&[addon(config_map("a", "1") + WIDGET).named("-new")]);
    // Unlike a single run, the agent looks first, and applies only what differs.
    let flags = "--cloud metal --cluster-id demo.example.com --channels /srv/NS/channel.yaml";
    scene.send(
        "DELETE",
        "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases",
        "",
    );
    let agent = scene.node.spawn(&scene.fill(&format!(
        "kubeboot run {flags} --kubeconfig /root/agent.conf"
    )));
    crate::lab::eventually("the successor has an inventory", || {
        scene.run("get addons NS-new")
    });
    drop(agent);
    scene.run("delete addon NS --yes").expect_code(0);
    assert!(scene.value("a").is_some() && scene.value("old").is_none());
}

#[test]
fn an_object_may_have_moved_to_an_unreadable_addon_that_has_no_hash() {
    let scene = Scene::new();
    let heir = |manifest: String| addon(manifest).hash("").named("-heir");
    scene.install(&[
        addon(config_map("a", "1") + &config_map("b", "1")),
        heir(config_map("c", "1")),
    ]);
    scene.publish(&[
        addon(config_map("a", "1")),
        heir(config_map("b", "1") + &config_map("c", "1")),
    ]);
    scene.node.sh(&scene.fill("rm /srv/NS/NS-heir-*"));
    scene
        .apply()
        .expect_code(1)
        .expect_says("it may have moved");
    assert!(scene.value("b").is_some());
}

#[test]
fn a_refused_addon_keeps_an_object_that_it_shares() {
    let scene = Scene::new();
    let other = || addon(config_map("a", "2")).named("-z");
    scene.install(&[addon(config_map("a", "1")), other()]);
    scene.fail_to_install(&[
        addon(config_map("a", "1")).hash(&sha256("something else")),
        other(),
    ]);
    assert_eq!(scene.value("a").unwrap(), "1");
}
