//! The engine inside the agent.

use super::fixture::*;
use crate::lab::eventually;

/// With this interval, only a watch can prompt a pass.
const FLAGS: &str = "--cloud metal --cluster-id demo.example.com --node-name NS --sync-interval 1h \
                     --channels /srv/NS/channel.yaml --kubeconfig /root/agent.conf";

#[test]
fn the_agent_repairs_drift_unless_paused_and_shares_the_lease() {
    let scene = Scene::with_nodes(&["b"]);
    scene.publish(&[addon(config_map("a", "1")), addon(config_map("Invalid", "1")).named("-bad")]);
    let mut agent = scene.node.spawn(&scene.fill(&format!("kubeboot run {FLAGS}")));
    eventually("it is recorded", || scene.record(""));
    agent.wait_for_log(&[&scene.fill("addon/NS-bad"), &scene.fill("ConfigMap NS/Invalid"), "RFC 1123"]);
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
    let plan = || scene.node.run(&scene.fill(&format!("kubeboot plan {}", FLAGS.replace("agent.conf", "reader.conf"))));
    let writes = scene.writes_during(|| {
        let plan = plan().expect_code(1).expect_says(&scene.fill("create Secret NS/db"));
        assert!(!plan.says("hunter") && !plan.says("aHVudGVy"), "{plan}");
    });
    assert_eq!(writes, []);

    scene.node.run(&scene.fill(&format!("kubeboot run --once {FLAGS}"))).expect_code(0);
    assert!(scene.get(THE_WIDGET).is_some() && scene.record("").is_some());
    plan().expect_code(0);
}
