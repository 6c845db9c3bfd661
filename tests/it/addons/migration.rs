//! Inventories move out of the shared ConfigMap, but not while an applier of release 0.1.0 runs.

use serde_json::Value;

use super::background::LEASES;
use super::fixture::*;
use crate::lab::eventually;

fn format_in_ledger(scene: &Scene) -> Value {
    let ledger = scene.get(LEDGER).unwrap();
    let entry = ledger["data"][scene.fill("inventory.kube-system.NS")]
        .as_str()
        .unwrap();
    serde_json::from_str::<Value>(entry).unwrap()["format"].take()
}

/// Each has an object that the next drops.
fn release(number: u8) -> [Addon; 1] {
    [addon(
        config_map("a", &number.to_string()) + &config_map(&format!("only-{number}"), "1"),
    )]
}

#[track_caller]
fn expect_at(scene: &Scene, number: u8) {
    let expected = format!("configmap/a\nconfigmap/only-{number}");
    eventually(&expected, || {
        scene.kubectl("get configmaps -o name").text() == expected
    });
}

#[test]
fn they_stay_shared_beside_an_old_appliers_lease_and_move_both_ways_with_nothing_forgotten() {
    let scene = Scene::alone();
    let old_applier = || {
        let now = jiff::Timestamp::now();
        scene.send("POST", LEASES, &format!("{{metadata: {{name: old, labels: {{channels.kubeboot.io/member: ''}}}}, spec: {{renewTime: '{now:.6}'}}}}"));
    };
    old_applier();
    scene.install(&release(1));
    assert!(format_in_ledger(&scene) == 1 && scene.stored().is_empty());
    scene.send("DELETE", LEASES, "");
    scene.apply().expect_code(0);
    assert_eq!(format_in_ledger(&scene), 2);
    scene.install(&release(2));
    expect_at(&scene, 2);

    old_applier();
    scene
        .run("rollback NS --yes")
        .expect_code(1)
        .expect_says("release 0.1.0");
    scene.apply().expect_code(0);
    assert_eq!(format_in_ledger(&scene), 1);
    scene.install(&release(3));
    scene.send("DELETE", LEASES, "");
    scene.install(&release(4));
    expect_at(&scene, 4);
    scene.run("rollback NS --to 1 --yes").expect_code(0);
    expect_at(&scene, 1);
}

#[test]
fn what_release_0_1_0_stored_moves_whole() {
    let scene = Scene::alone();
    let root = env!("CARGO_MANIFEST_DIR");
    let example = scene
        .lab
        .share_copy(format!("{root}/channels/example"), "example");
    let stored =
        std::fs::read_to_string(format!("{root}/tests/formats/0.1.0/addon-inventory.json"))
            .unwrap();
    let apply = || {
        scene
            .channels(&format!("apply channel {example}/channel.yaml --yes"))
            .expect_code(0)
    };
    apply();
    scene
        .api
        .kubectl("-n kube-system delete configmap -l channels.kubeboot.io/inventory")
        .expect_code(0);
    scene.send("PATCH", LEDGER, &format!(r#"{{"data": {stored}}}"#));
    let listed = || {
        scene
            .channels("delete addon node-viewer.example.kubeboot.io")
            .expect_code(0)
            .text()
    };
    let before = listed();
    scene
        .channels("resume hello.example.kubeboot.io")
        .expect_code(0);
    let writes = scene.writes_during(|| drop(apply()));
    assert!(writes.iter().all(is_about_the_inventory), "{writes:#?}");
    let ledger = scene.get(LEDGER).unwrap();
    assert!(
        ledger["data"]
            .as_object()
            .unwrap()
            .values()
            .all(|it| it == r#"{"format":2}"#),
        "{ledger}"
    );
    // The stored UIDs are another cluster's, so an object with no field of ours counts only now.
    let after = listed();
    assert!(before.lines().all(|line| after.contains(line)), "{after}");
    assert!(before.contains("delete ClusterRole"), "{before}");
}

#[test]
#[ignore = "needs the released program in KUBEBOOT_RELEASED_CHANNELS: run `make test-upgrade`"]
fn the_released_program_and_this_one_take_turns_with_the_lease() {
    let scene = Scene::alone();
    scene
        .lab
        .share_copy(path_in("KUBEBOOT_RELEASED_CHANNELS"), "released");
    let arguments =
        scene.fill("--kubeconfig /root/agent.conf apply channel /srv/NS/channel.yaml --yes");
    let start = |program: &str, port: u16| {
        scene.node.spawn(&format!(
            "{program} {arguments} --interval 300ms --readiness-address 127.0.0.1:{port}"
        ))
    };
    scene.publish(&release(1));
    let mut old = start("/share/released", 3986);
    expect_at(&scene, 1);
    let mut new = start("channels", 3987);
    new.wait_for_log(&["standing by"]);
    old.terminate();
    scene.publish(&release(2));
    expect_at(&scene, 2);
    old = start("/share/released", 3986);
    old.wait_for_log(&["standing by"]);
    new.terminate();
    scene.publish(&release(3));
    expect_at(&scene, 3);
    old.terminate();

    scene.send("DELETE", LEASES, "");
    scene.install(&release(4));
    scene.publish(&release(5));
    scene
        .node
        .run(&format!("/share/released {arguments}"))
        .expect_code(1)
        .expect_says("from a later release");
    expect_at(&scene, 4);
}
