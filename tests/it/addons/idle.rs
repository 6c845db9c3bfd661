//! What a process that keeps running asks of the API server, and with which credentials.

use super::fixture::*;
use crate::lab::eventually;

#[test]
fn passes_that_find_the_channel_unchanged_read_no_object_again() {
    let scene = Scene::with_nodes(&["a", "b"]);
    scene.publish(&[addon(
        config_map("a", "1") + &deployment("a") + CRD + WIDGET,
    )]);
    let holder = scene.daemon("a", "--interval 200ms");
    holder.wait_for_log(&["current: installed"]);
    let standby = scene.daemon("b", "--interval 200ms --readiness-address 127.0.0.1:3987");
    standby.wait_for_log(&["current: installed"]);
    eventually(
        "twenty passes read only the versions and their Nodes",
        || {
            let before = scene.api.requests().len();
            let since = || scene.api.requests().split_off(before);
            eventually("they are over", || {
                since().iter().filter(|it| it.uri == "/version").count() > 20
            });
            let mut others = since();
            others.retain(|it| {
                !["/version", "/leases", "/nodes/"]
                    .iter()
                    .any(|part| it.uri.contains(part))
            });
            if others.is_empty() {
                Ok(())
            } else {
                Err(format!("{others:#?}"))
            }
        },
    );
    scene.set_value("a", "edited");
    scene.await_value("a", "1");
}

#[test]
fn the_agent_runs_an_exec_plugin_again_when_its_credentials_have_expired() {
    let scene = Scene::alone();
    scene.publish(&[addon(config_map("a", "1"))]);
    let credential = |token: &str| {
        let json = serde_json::json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
        scene.write("credential.json", &json.to_string());
    };
    credential("expired");
    let plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, command: cat, args: [/srv/NS/credential.json], interactiveMode: Never}";
    scene.write(
        "plugin.conf",
        &scene
            .node
            .read("/root/agent.conf")
            .replace("token: agent", plugin),
    );
    let agent = scene.node.spawn(&scene.fill("kubeboot run --cloud metal --cluster-id demo.example.com --channels /srv/NS/channel.yaml --kubeconfig /srv/NS/plugin.conf"));
    agent.wait_for_log(&["Unauthorized"]);
    credential("agent");
    scene.await_value("a", "1");
}
