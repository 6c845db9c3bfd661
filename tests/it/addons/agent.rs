//! The engine inside the agent.

use super::fixture::*;
use crate::lab::eventually;

/// With this interval, only a watch can prompt a pass.
const FLAGS: &str = "--cloud metal --cluster-id demo.example.com --node-name NS --sync-interval 1h \
                     --channels /srv/NS/channel.yaml --kubeconfig /root/agent.conf";

#[test]
fn the_agent_repairs_drift_unless_paused_and_shares_the_lease() {
    let scene = Scene::with_nodes(&["b"]);
    scene.publish(&[
        addon(config_map("a", "1")),
        addon(config_map("Invalid", "1")).named("-bad"),
    ]);
    let mut agent = scene
        .node
        .spawn(&scene.fill(&format!("kubeboot run {FLAGS}")));
    eventually("it is recorded", || scene.record(""));
    agent.wait_for_log(&[
        &scene.fill("addon/NS-bad"),
        &scene.fill("ConfigMap NS/Invalid"),
        "RFC 1123",
    ]);
    scene.set_value("a", "edited");
    scene.await_value("a", "1");
    scene.delete_config_map("a");
    scene.await_value("a", "1");

    scene.run("pause NS").expect_code(0);
    agent.wait_for_log(&["paused until"]);
    scene.set_value("a", "hotfix");
    let other = scene.daemon("b", "");
    other.wait_for_log(&[&scene.fill("standing by: kubeboot/NS")]);
    assert_eq!(agent.terminate(), Some(0));
    other.wait_for_log(&["which holds the lease"]);
    assert_eq!(scene.value("a").unwrap(), "hotfix");
    scene.run("resume NS").expect_code(0);
    scene.await_value("a", "1");
}

#[test]
fn the_agent_plans_with_read_only_credentials_and_then_does_just_that() {
    let scene = Scene::with_nodes(&[]);
    scene.publish(&[addon(secret("hunter2") + WIDGET + CRD)]);
    let plan = || {
        scene.node.run(&scene.fill(&format!(
            "kubeboot plan {}",
            FLAGS.replace("agent.conf", "reader.conf")
        )))
    };
    let writes = scene.writes_during(|| {
        let plan = plan()
            .expect_code(1)
            .expect_says(&scene.fill("create Secret NS/db"));
        assert!(!plan.says("hunter") && !plan.says("aHVudGVy"), "{plan}");
    });
    assert_eq!(writes, []);

    scene
        .node
        .run(&scene.fill(&format!("kubeboot run --once {FLAGS}")))
        .expect_code(0);
    assert!(scene.get(THE_WIDGET).is_some() && scene.record("").is_some());
    plan().expect_code(0);
}

#[test]
fn the_journal_says_that_a_slow_job_was_left_running_and_then_how_it_ended() {
    let scene = Scene::with_nodes(&[]);
    scene.publish(&[
        addon(config_map("a", "1")),
        addon(config_map("Invalid", "1")).named("-bad"),
    ]);
    let _relay = scene.relay(7009, "--hold /root/hold");
    scene.node.sh("touch /root/hold");
    let flags = FLAGS.replace("agent.conf", "7009.conf");
    let mut agent = scene
        .node
        .spawn(&scene.fill(&format!("kubeboot run {flags}")));
    let entries = |addon: &str| {
        let history = scene.node.run("kubeboot history -o json").json();
        let mut changes = history["changes"].as_array().unwrap().clone();
        changes.retain(|change| change["subject"] == scene.fill(addon));
        changes
    };
    for addon in ["addon/NS", "addon/NS-bad"] {
        let first = eventually("it is in the journal", || entries(addon).first().cloned());
        assert_eq!(first["ending"], "running", "{first}");
    }

    scene.node.sh("rm /root/hold");
    let ending = |addon| eventually("it ends", || entries(addon).get(1).cloned());
    let good = ending("addon/NS");
    let bad = ending("addon/NS-bad");
    assert!(
        good["action"] == "install" && good["ending"].is_null() && good["error"].is_null(),
        "{good}"
    );
    assert!(
        bad["ending"].is_null() && bad["error"].to_string().contains("RFC 1123"),
        "{bad}"
    );
    scene
        .node
        .run("kubeboot history")
        .expect_says("and left it running")
        .expect_says("FAILED to apply");
    let metrics = scene.node.fetch(3985, "/metrics").unwrap();
    for outcome in ["running", "done", "failed"] {
        let series = format!(r#"kubeboot_changes_total{{action="install",outcome="{outcome}"}}"#);
        assert!(metrics.contains(&series), "{metrics}");
    }
    agent.terminate();
}
