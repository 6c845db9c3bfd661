//! Several processes that keep one cluster's addons: the Lease, and API servers of differing
//! versions.

use super::fixture::*;
use crate::lab::eventually;

const SECOND_PORT: &str = "--readiness-address 127.0.0.1:3987";

#[test]
fn one_applier_works_and_the_next_takes_over_when_it_dies() {
    let scene = Scene::with_nodes(&["a", "b"]);
    scene.publish(&[addon(config_map("a", "1"))]);
    let mut first = scene.daemon("a", "");
    first.wait_for_log(&["current: installed"]);
    let mut second = scene.daemon("b", SECOND_PORT);
    second.wait_for_log(&[&scene.fill("standing by: channels/NS-a")]);
    scene.set_value("a", "edited");
    scene.await_value("a", "1");
    assert!(!second.logs().contains("updated"), "{}", second.logs());

    first.kill();
    scene.delete_config_map("a");
    scene.await_value("a", "1");
    assert_eq!(scene.lease_holder(), Some(scene.fill("channels/NS-b")));
    assert_eq!(second.terminate(), Some(0));
    assert_eq!(
        scene.lease_holder(),
        None,
        "a clean stop gives the Lease up"
    );
}

#[test]
fn a_holder_that_finds_the_lease_taken_stops_applying() {
    let scene = Scene::with_nodes(&["a"]);
    scene.publish(&[addon(config_map("a", "1"))]);
    let daemon = scene.daemon("a", "");
    daemon.wait_for_log(&["current: installed"]);
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/channels";
    scene.send(
        "PATCH",
        lease,
        r#"{"spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}}"#,
    );
    daemon.wait_for_log(&["the lease is not ours"]);
    scene.publish(&[addon(config_map("a", "2"))]);
    // Each change of holder prompts a pass.
    scene.send("PATCH", lease, r#"{"spec": {"holderIdentity": "third"}}"#);
    daemon.wait_for_log(&["for third, which holds the lease"]);
    assert_eq!(scene.value("a").unwrap(), "1");
}

#[test]
fn while_api_servers_differ_the_oldest_picks_the_addon() {
    let scene = Scene::with_nodes(&["old", "new"]);
    let entry = |id, range| {
        addon(config_map("a", id))
            .with(&format!("id: {id}"))
            .with(range)
    };
    scene.publish(&[
        entry("old", "kubernetesVersion: <1.30.0"),
        entry("new", "kubernetesVersion: '>=1.30.0'"),
    ]);
    let old_server = scene.relay(7001, "--version v1.29.5");
    let new_server = scene.relay(7002, "--version v1.30.1-eks+abc");
    let start_old = || scene.daemon("old", "--kubeconfig /root/7001.conf --interval 200ms");
    let mut old = start_old();
    old.wait_for_log(&["current: installed"]);

    let passes = || {
        relayed(&new_server)
            .iter()
            .filter(|request| request["path"] == "/version")
            .count()
    };
    let mut new = None;
    let mut writes = scene.writes_during(|| {
        new = Some(scene.daemon(
            "new",
            &format!("--kubeconfig /root/7002.conf --interval 200ms {SECOND_PORT}"),
        ));
        // The newer master comes to hold the Lease, and a person runs the program against it too.
        old.terminate();
        eventually("the Lease moves", || {
            scene.lease_holder() == Some(scene.fill("channels/NS-new"))
        });
        old = start_old();
        scene
            .run("apply channel CHANNEL --yes --kubeconfig /root/7002.conf")
            .expect_code(0);
        let so_far = passes();
        eventually("ten more passes are over", || passes() > so_far + 10);
    });
    writes.retain(|write| !write.uri.contains("/leases") && !write.uri.contains("/nodes/"));
    assert_eq!(
        (writes, scene.value("a").unwrap().as_str()),
        (vec![], "old")
    );

    drop(old_server);
    let _upgraded = scene.relay(7001, "--version v1.30.1");
    scene.await_value("a", "new");
}
