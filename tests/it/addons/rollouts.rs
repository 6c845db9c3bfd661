//! Bad releases under a real controller manager, with pods that run.

use serde_json::json;

use super::fixture::*;
use crate::fixtures::{commands, wait_for_status};
use crate::lab::{Process, eventually};
use crate::operating::dashboard;

const GOOD: &str = "lab.invalid/pause:1";
const MISSING: &str = "lab.invalid/missing:1";
const CRASHING: &str = "lab.invalid/crash:1";

/// Each release has a ConfigMap, a Secret and an account of its own, which its pods use.
fn release(number: u8, image: &str) -> [Addon; 1] {
    let name = format!("v{number}");
    let object = |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "NS"}});
    let mut container = json!({"name": "web", "image": image, "envFrom": [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}]});
    if image == CRASHING {
        container["command"] = json!(["false"]);
    }
    let pod = json!({"hostNetwork": true, "serviceAccountName": name, "containers": [container]});
    let mut workload = object("Deployment");
    workload["apiVersion"] = "apps/v1".into();
    workload["metadata"]["name"] = "web".into();
    // Without a time to stay ready, a pod that crashes counts as available for a moment.
    workload["spec"] = json!({"minReadySeconds": 2, "selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod}});
    let objects = [
        object("ConfigMap"),
        object("Secret"),
        object("ServiceAccount"),
        workload,
    ];
    [addon(objects.map(|it| format!("{it}\n")).concat()).with(&format!("id: {name}"))]
}

/// The releases whose ConfigMap, Secret and account exist.
#[track_caller]
fn expect_objects_of(scene: &Scene, releases: &[&str]) {
    eventually(&format!("there are the objects of {releases:?}"), || {
        let listed = scene
            .kubectl("get configmaps,secrets,serviceaccounts -o name")
            .text();
        let names = Vec::from_iter(
            listed
                .lines()
                .filter_map(|line| Some(line.split_once('/')?.1))
                .filter(|it| it.starts_with('v')),
        );
        if names == releases.repeat(3) {
            Ok(())
        } else {
            Err(listed)
        }
    });
}

fn image(scene: &Scene) -> String {
    scene
        .kubectl("get deployment web -o jsonpath={..image}")
        .text()
}

fn start_agent(scene: &Scene, flags: &str) -> Process {
    scene.node.spawn(&scene.fill(&format!(
        "kubeboot run --cloud metal --cluster-id demo.example.com --node-name n1 --sync-interval 1s --channels /srv/NS/channel.yaml --kubeconfig /root/agent.conf {flags}"
    )))
}

fn wait_for_outcomes(scene: &Scene, outcomes: &str) {
    eventually(outcomes, || {
        if scene.outcomes() == outcomes {
            Ok(())
        } else {
            Err(scene.outcomes())
        }
    });
}

#[test]
fn a_missing_image_is_shown_keeps_what_the_old_pods_use_and_is_rolled_back_on_request() {
    let scene = Scene::with_pods();
    let subject = scene.fill("addon/NS");
    scene.publish(&release(1, GOOD));
    let _agent = start_agent(&scene, "");
    eventually("it has rolled out", || {
        scene.run("get addons NS --wait --timeout 5s")
    });

    scene.publish(&release(2, MISSING));
    let row = wait_for_status(
        &scene.node,
        &subject,
        "failed",
        "ImagePullBackOff: cannot pull lab.invalid/missing:1",
    );
    scene.node.run("kubeboot status").expect_code(0);
    let plan = "kubeboot plan --cloud metal --cluster-id demo.example.com --channels /srv/NS/channel.yaml --kubeconfig /root/agent.conf";
    scene
        .node
        .run(&scene.fill(plan))
        .expect_code(0)
        .expect_says("its rollout has failed");
    assert_eq!(scene.node.fetch(3985, "/readyz").unwrap().trim(), "ok");
    let metrics = || scene.node.fetch(3985, "/metrics").unwrap();
    assert!(metrics().contains(&scene.fill("kubeboot_addon_rollout_failed{addon=\"NS\"} 1")));
    eventually("there is a Warning", || {
        scene
            .api
            .kubectl("get events --field-selector type=Warning,reason=Unhealthy")
            .says("ImagePullBackOff")
    });
    expect_objects_of(&scene, &["v1", "v2"]);

    assert!(
        row.remedy
            .contains(&scene.fill("channels rollback NS --yes"))
    );
    scene
        .node
        .sh("cp /root/agent.conf /etc/kubernetes/admin.conf");
    for command in commands::<2>("A bad addon release") {
        scene
            .node
            .run(&command.replace("NAME", &scene.name))
            .expect_code(0);
    }
    expect_objects_of(&scene, &["v1"]);
    wait_for_status(&scene.node, &subject, "skipped", "rolled back on request");
    wait_for_outcomes(&scene, "1:healthy 2:failed");
    assert!(image(&scene) == GOOD && scene.record("").unwrap()["id"] == "v1");
    assert!(metrics().contains(&scene.fill("kubeboot_addon_rolled_back{addon=\"NS\"} 1")));
    dashboard::expect_series(&metrics(), |it| it.starts_with(dashboard::OF_ADDONS));

    scene.publish(&release(3, GOOD));
    expect_objects_of(&scene, &["v3"]);
    wait_for_outcomes(&scene, "1:healthy 2:failed 3:healthy");
}

#[test]
fn a_crash_loop_is_rolled_back_once_by_whoever_holds_the_lease_by_then() {
    let scene = Scene::with_pods();
    scene.publish(&release(1, GOOD));
    let mut first = start_agent(&scene, "--addon-auto-rollback");
    eventually("it has rolled out", || {
        scene.run("get addons NS --wait --timeout 5s")
    });
    let command = "channels --kubeconfig /root/agent.conf apply channel /srv/NS/channel.yaml --yes --interval 1s --auto-rollback";
    let second = scene.node.spawn(&scene.fill(command));
    second.wait_for_log(&["standing by"]);

    scene.publish(&release(2, CRASHING));
    first.wait_for_log(&[
        "CrashLoopBackOff: it exits with code 1",
        "it goes back to release 1",
    ]);
    first.kill();
    second.wait_for_log(&["rolled back by itself from release 2 to 1"]);
    expect_objects_of(&scene, &["v1"]);
    wait_for_outcomes(&scene, "1:healthy 2:failed");
    scene.apply().expect_code(0);
    assert_eq!(image(&scene), GOOD);

    // The operator overrules it.
    scene.run("rollback NS --to 2 --yes").expect_code(0);
    eventually("it fails again", || {
        scene.run("get addons NS").says("CrashLoopBackOff")
    });
    crate::lab::throughout(std::time::Duration::from_secs(3), "it stays", || {
        image(&scene) == CRASHING
    });
}

#[test]
fn a_single_run_rolls_back_too_and_a_token_survives_its_install() {
    let scene = Scene::with_pods();
    let token = "---\napiVersion: v1\nkind: Secret\ntype: kubernetes.io/service-account-token\n\
                 metadata: {name: token, namespace: NS, annotations: {kubernetes.io/service-account.name: robot}}\n";
    let padding =
        String::from_iter((0..30).map(|number| config_map(&format!("map-{number}"), "1")));
    let account = padding
        + "---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: robot, namespace: NS}\n";
    let with_token =
        |[main]: [Addon; 1]| [main, addon(token).named("-a"), addon(&account).named("-b")];
    eventually("the controllers run", || {
        scene.kubectl("get serviceaccount default")
    });
    scene.publish(&with_token(release(1, GOOD)));
    scene
        .run("apply channel CHANNEL --yes --auto-rollback")
        .expect_code(0);
    assert!(scene.get("/api/v1/namespaces/NS/secrets/token").unwrap()["data"]["token"].is_string());

    scene.publish(&with_token(release(2, MISSING)));
    scene
        .run("apply channel CHANNEL --yes --auto-rollback")
        .expect_code(1)
        .expect_says(&scene.fill("rolled back: addon/NS"));
    assert_eq!(image(&scene), GOOD);
    scene.run("delete addon NS --yes").expect_code(0);
    expect_objects_of(&scene, &[]);
}
