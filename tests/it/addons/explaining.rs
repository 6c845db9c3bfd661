//! `diff`, the preview, `get addons` and `--wait`.

use serde_json::{Value, json};

use super::fixture::*;

const AS_READER: &str = "--kubeconfig /root/reader.conf";

#[test]
fn diff_and_the_preview_show_each_object_with_read_only_credentials() {
    let scene = Scene::new();
    scene.install(&[addon(
        deployment("a") + &config_map("old", "1") + &secret("hunter2"),
    )]);
    scene
        .run(&format!("diff channel CHANNEL {AS_READER}"))
        .expect_code(0);
    scene.publish(&[addon(
        deployment("a").replace("web:1", "web:2") + &secret("hunter3") + CRD + WIDGET,
    )]);

    let writes = scene.writes_during(|| {
        for (command, code) in [("diff", 1), ("apply", 0)] {
            let run = scene
                .run(&format!("{command} channel CHANNEL {AS_READER}"))
                .expect_code(code);
            for step in [
                "update Deployment NS/web",
                "create Widget NS/one",
                "delete ConfigMap NS/old",
                "(hidden, new)",
            ] {
                assert!(run.says(&scene.fill(step)), "no {step}: {run}");
            }
            assert!(!run.says("hunter") && !run.says("aHVudGVy"), "{run}");
        }
    });
    assert_eq!(writes, []);

    let report = scene
        .run(&format!("diff channel CHANNEL -o json {AS_READER}"))
        .json();
    let steps = report["subjects"][0]["steps"].as_array().unwrap();
    let diff = steps
        .iter()
        .find(|step| step["object"] == scene.fill("Deployment NS/web"))
        .unwrap()["diff"]
        .as_str();
    let changed: Vec<_> = diff
        .unwrap()
        .lines()
        .filter(|line| line.starts_with(['+', '-']))
        .collect();
    assert!(
        matches!(changed[..], [old, new] if old.contains("web:1") && new.contains("web:2")),
        "{changed:?}"
    );
}

#[test]
fn what_could_not_be_read_is_never_shown_as_fine() {
    let scene = Scene::new();
    scene.install(&[addon(config_map("a", "1") + &secret("x"))]);
    let role = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: NS}\n\
        rules: [{apiGroups: [''], resources: [namespaces, configmaps], verbs: [get, list]}]\n---\n\
        apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRoleBinding\nmetadata: {name: NS}\n\
        roleRef: {kind: ClusterRole, name: NS}\nsubjects: [{kind: User, name: limited}]\n";
    scene.install(&[
        addon(config_map("a", "1") + &secret("x")),
        addon(role).named("-z"),
    ]);
    crate::lab::eventually("the role is in force", || {
        scene.run("get addons --kubeconfig /root/limited.conf")
    });
    let diff = scene.run("diff channel CHANNEL --kubeconfig /root/limited.conf");
    diff.expect_code(2)
        .expect_says(&scene.fill("could not check Secret NS/db"));
    let listed = &scene
        .run("get addons NS -o json --kubeconfig /root/limited.conf")
        .json()["addons"][0];
    assert!(
        listed["drift"].is_null() && listed["health"] == "unknown",
        "{listed}"
    );
}

fn report_rollout(scene: &Scene, available: u32, conditions: Value) {
    let status = json!({
        "observedGeneration": 1, "replicas": 2, "updatedReplicas": 2,
        "readyReplicas": available, "availableReplicas": available, "conditions": conditions,
    });
    scene.send(
        "PATCH",
        &format!("{THE_DEPLOYMENT}/status"),
        &json!({"status": status}).to_string(),
    );
}

fn health(scene: &Scene) -> Value {
    scene
        .run(&format!("get addons NS -o json {AS_READER}"))
        .json()["addons"][0]["health"]
        .clone()
}

#[test]
fn a_false_condition_is_unhealthy_only_if_it_is_about_readiness() {
    let scene = Scene::new();
    scene.install(&[addon(CRD.to_owned() + WIDGET)]);
    for (condition, expected) in [("Paused", "healthy"), ("Ready", "unhealthy")] {
        let status = json!({"status": {"conditions": [{"type": condition, "status": "False"}]}});
        scene.send("PATCH", THE_WIDGET, &status.to_string());
        assert_eq!(health(&scene), expected, "{condition}=False");
    }
}

#[test]
fn a_deployment_that_is_available_but_past_its_deadline_is_unhealthy() {
    let scene = Scene::new();
    scene.install(&[addon(deployment("a")).with("id: v7")]);
    assert_eq!(health(&scene), "progressing");
    let conditions = json!([
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"},
    ]);
    report_rollout(&scene, 2, conditions);
    let table = scene.run("get addons NS").text();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        [row[2], row[4], row[5]],
        ["v7", "none", "unhealthy"],
        "{table}"
    );
    scene
        .run("get addons NS --wait")
        .expect_code(1)
        .expect_says("ProgressDeadlineExceeded");
}

#[test]
fn wait_shows_progress_until_the_rollout_ends_or_time_is_up() {
    let scene = Scene::new();
    scene.publish(&[addon(deployment("a"))]);
    scene
        .run("apply channel CHANNEL --yes --wait --timeout 0")
        .expect_code(1)
        .expect_says("not rolled out");
    assert!(scene.record("").is_some());

    let command =
        "channels --kubeconfig /root/agent.conf apply channel /srv/NS/channel.yaml --yes --wait";
    let mut run = scene.node.spawn(&scene.fill(command));
    report_rollout(&scene, 1, json!([]));
    run.wait_for_log(&["[0/1]", "1 of 2 pods available"]);
    report_rollout(&scene, 2, json!([]));
    assert_eq!(run.wait(), Some(0), "{}", run.logs());
}
