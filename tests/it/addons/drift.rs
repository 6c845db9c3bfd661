//! Repairs by a single run and by `--interval`, and what holds them back.

use std::time::Duration;

use super::fixture::*;
use crate::lab::{eventually, throughout};

const A_WHILE: Duration = Duration::from_secs(2);

#[test]
fn a_run_repairs_what_was_deleted_or_edited_and_leaves_other_fields_alone() {
    let scene = Scene::new();
    scene.install(&[addon(
        config_map("gone", "1") + &config_map("a", "1") + &deployment("a") + CRD + WIDGET,
    )]);
    scene.delete_config_map("gone");
    scene.send(
        "PATCH",
        "/api/v1/namespaces/NS/configmaps/a",
        r#"{"data": {"key": null, "theirs": "x"}}"#,
    );
    scene.send(
        "PATCH",
        &format!("{THE_DEPLOYMENT}/scale"),
        r#"{"spec": {"replicas": 7}}"#,
    );
    scene.send(
        "PATCH",
        THE_DEPLOYMENT,
        r#"{"spec": {"minReadySeconds": 9}}"#,
    );
    scene.send("PATCH", THE_WIDGET, r#"{"spec": {"size": 2}}"#);
    scene
        .run("get addons NS")
        .expect_says("4 objects")
        .expect_says(&scene.fill("ConfigMap NS/gone was deleted"));

    scene.apply().expect_code(0).expect_says("apply 4 objects");
    assert_eq!(
        [scene.value("gone").unwrap(), scene.value("a").unwrap()],
        ["1", "1"]
    );
    assert_eq!(
        scene.get("/api/v1/namespaces/NS/configmaps/a").unwrap()["data"]["theirs"],
        "x"
    );
    let spec = &scene.get(THE_DEPLOYMENT).unwrap()["spec"];
    assert!(
        spec["replicas"] == 2 && spec["minReadySeconds"] == 9,
        "{spec}"
    );
    assert_eq!(scene.get(THE_WIDGET).unwrap()["spec"]["size"], 1);

    scene.send(
        "PATCH",
        THE_DEPLOYMENT,
        r#"{"metadata": {"labels": {"theirs": "x"}}}"#,
    );
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(0))),
        []
    );
}

#[test]
fn a_job_that_went_by_its_time_to_live_is_not_run_again() {
    let scene = Scene::new();
    let path = "/apis/batch/v1/namespaces/NS/jobs/once";
    scene.install(&[addon(
        "apiVersion: batch/v1\nkind: Job\nmetadata: {name: once, namespace: NS}\nspec: {ttlSecondsAfterFinished: 9, \
         template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}\n",
    )]);
    scene.send(
        "DELETE",
        &format!("{path}?propagationPolicy=Background"),
        "",
    );
    scene.apply().expect_code(0);
    assert!(scene.get(path).is_none());
    assert_eq!(
        scene.run("get addons NS -o json").json()["addons"][0]["health"],
        "healthy"
    );
}

#[test]
fn interval_repairs_drift_by_watching_metadata_only() {
    let scene = Scene::with_nodes(&["a"]);
    scene.publish(&[addon(
        config_map("a", "1") + &config_map("b", "1") + &secret("x") + CRD + WIDGET,
    )]);
    let relay = scene.relay(7001, "");
    let daemon = scene.daemon("a", "--kubeconfig /root/7001.conf");
    daemon.wait_for_log(&["current: installed"]);

    scene.set_value("a", "edited");
    scene.await_value("a", "1");
    scene.delete_config_map("b");
    scene.await_value("b", "1");
    scene.send("DELETE", THE_WIDGET, "");
    eventually("the custom resource is back", || scene.get(THE_WIDGET));

    let mut watches = relayed(&relay);
    watches.retain(|request| request["path"].as_str().unwrap().contains("watch=true"));
    let is_metadata = |watch: &serde_json::Value| {
        watch["accept"]
            .to_string()
            .contains("as=PartialObjectMetadata")
    };
    assert!(
        !watches.is_empty() && watches.iter().all(is_metadata),
        "{watches:#?}"
    );

    // As when the API server restarts.
    drop(relay);
    scene.set_value("a", "edited meanwhile");
    let _relay = scene.relay(7001, "");
    scene.await_value("a", "1");
}

#[test]
fn interval_takes_up_a_new_release_and_goes_on_repairing_while_the_channel_is_away() {
    let scene = Scene::with_nodes(&["a"]);
    scene.publish(&[addon(config_map("a", "1"))]);
    let daemon = scene.daemon("a", "--interval 1s");
    scene.await_value("a", "1");
    scene.publish(&[addon(config_map("a", "2"))]);
    daemon.wait_for_log(&["updated", "is installed, and the channel has"]);

    scene.node.sh(&scene.fill("rm -r /srv/NS"));
    daemon.wait_for_log(&["cannot read"]);
    scene.delete_config_map("a");
    scene.await_value("a", "2");
}

#[test]
fn a_controller_that_fights_for_a_field_is_given_a_truce() {
    let scene = Scene::with_nodes(&["a"]);
    scene.publish(&[addon(config_map("a", "1") + &config_map("b", "1"))]);
    let daemon = scene.daemon("a", "");
    daemon.wait_for_log(&["current: installed"]);
    for _ in 0..4 {
        scene.set_value("a", "theirs");
        scene.await_value("a", "1");
    }
    scene.set_value("a", "theirs");
    daemon.wait_for_log(&[&scene.fill("curl keeps changing ConfigMap NS/a")]);
    scene.delete_config_map("b");
    scene.await_value("b", "1");
    assert_eq!(scene.value("a").unwrap(), "theirs");
}

#[test]
fn a_pause_protects_a_hotfix_until_it_is_resumed_or_runs_out() {
    let scene = Scene::with_nodes(&["a"]);
    scene.install(&[addon(config_map("a", "1") + &config_map("b", "1"))]);
    scene.run("pause NS --for 2h").expect_code(0);
    scene.set_value("a", "hotfix");
    scene.publish(&[addon(config_map("a", "2"))]);
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(0).expect_says("paused until"))),
        []
    );
    scene
        .run("diff channel CHANNEL")
        .expect_says("would update")
        .expect_says("-  key: hotfix");
    scene
        .run("get addons NS")
        .expect_says("paused until")
        .expect_says("was edited");

    let daemon = scene.daemon("a", "");
    daemon.wait_for_log(&["paused until"]);
    throughout(A_WHILE, "the hotfix stays", || {
        scene.value("a").unwrap() == "hotfix" && scene.value("b").is_some()
    });
    scene.run("resume NS").expect_code(0);
    scene.await_value("a", "2");

    scene.run("pause NS --for 2s").expect_code(0);
    scene.set_value("a", "another");
    scene.await_value("a", "2");
    scene
        .run("pause NS-typo")
        .expect_code(1)
        .expect_says("no addon");
}
