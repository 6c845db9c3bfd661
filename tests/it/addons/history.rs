//! Stored releases, and what a rollback does to objects. `rollouts` has those with pods.

use super::fixture::*;

#[test]
fn the_last_five_releases_are_kept_and_any_can_be_applied_again_with_no_channel() {
    let scene = Scene::new();
    let release = |number: u8| {
        [
            addon(config_map("a", &number.to_string()) + &secret("hunter2"))
                .with(&format!("id: v{number}")),
        ]
    };
    scene.install(&release(1));
    scene
        .run("rollback NS --yes")
        .expect_code(1)
        .expect_says("no earlier release");
    for number in 2..=7 {
        scene.install(&release(number));
    }
    assert_eq!(
        scene.outcomes(),
        "3:healthy 4:healthy 5:healthy 6:healthy 7:healthy"
    );
    assert_eq!(scene.stored().len(), 1 + 5);
    scene
        .run("rollback NS --to 2 --yes")
        .expect_code(1)
        .expect_says("not kept");

    scene.node.sh(&scene.fill("mv /srv/NS /srv/NS-away"));
    let writes = scene.writes_during(|| {
        drop(
            scene
                .run("rollback NS")
                .expect_code(0)
                .expect_says("+  key: \"6\"")
                .expect_says("--yes"),
        )
    });
    assert_eq!(writes, []);
    scene.run("rollback NS --to 4 --yes").expect_code(0);
    assert!(scene.value("a").unwrap() == "4" && scene.record("").unwrap()["id"] == "v4");
    scene
        .run("rollback NS --yes")
        .expect_code(0)
        .expect_says("already");
    assert!(scene.outcomes().ends_with("7:failed"));
    scene.node.sh(&scene.fill("mv /srv/NS-away /srv/NS"));

    assert_eq!(
        scene.writes_during(|| drop(
            scene
                .apply()
                .expect_code(0)
                .expect_says("from release 7 to 4")
        )),
        []
    );
    scene.set_value("a", "edited");
    scene.apply().expect_code(0);
    assert_eq!(scene.value("a").unwrap(), "4");
    scene.run("rollback NS --to 7 --yes").expect_code(0);
    scene
        .apply()
        .expect_code(0)
        .expect_says("No update required");
    assert_eq!(scene.value("a").unwrap(), "7");

    // The release that was left counts as a new one when the channel comes back to it.
    scene.run("rollback NS --yes").expect_code(0);
    scene.install(&release(8));
    scene.run("rollback NS").expect_says("to go to release 6");
    scene.install(&release(7));
    assert_eq!(scene.value("a").unwrap(), "7");
}

#[test]
fn a_rollback_deletes_no_data_narrows_no_crd_and_says_so() {
    let scene = Scene::new();
    let claim = "---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data, namespace: NS, annotations: {channels.kubeboot.io/prune: 'true'}}\n\
                 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}\n";
    let wider = CRD.to_owned()
        + "  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}\n";
    scene.install(&[addon(config_map("a", "1") + CRD)]);
    scene.install(&[addon(
        config_map("a", "2") + &config_map("new", "2") + &wider + WIDGET + claim,
    )]);
    let rollback = scene.run("rollback NS --yes").expect_code(0);
    for words in [
        "leaves as they are: CustomResourceDefinition",
        "Widget NS/one is kept",
        "PersistentVolumeClaim NS/data is kept",
    ] {
        assert!(rollback.says(&scene.fill(words)), "{rollback}");
    }
    scene
        .run("apply channel CHANNEL --yes --prune-data")
        .expect_code(0);
    assert!(scene.value("a").unwrap() == "1" && scene.value("new").is_none());
    for path in [
        "/apis/NS.example.com/v2/namespaces/NS/widgets/one",
        "/api/v1/namespaces/NS/persistentvolumeclaims/data",
    ] {
        assert!(scene.get(path).unwrap()["metadata"]["deletionTimestamp"].is_null());
    }
}

#[test]
fn a_release_that_the_server_refuses_in_part_can_be_rolled_back_unless_the_stored_one_is_damaged() {
    let scene = Scene::new();
    scene.install(&[addon(config_map("a", "1"))]);
    scene.fail_to_install(&[addon(
        config_map("a", "2") + &config_map("new", "2") + &config_map("Invalid", "2"),
    )]);
    assert_eq!(scene.outcomes(), "1:healthy 2:failed");
    scene.run("rollback NS --yes").expect_code(0);
    scene.apply().expect_code(0);
    assert!(scene.value("a").unwrap() == "1" && scene.value("new").is_none());

    scene.run("rollback NS --to 2 --yes").expect_code(0);
    scene.apply().expect_code(1);
    scene.run("get addons NS").expect_says("unhealthy");
    scene.run("rollback NS --yes").expect_code(0);

    let name = scene.stored().pop().unwrap();
    scene
        .api
        .kubectl(&format!(
            r#"-n kube-system patch {name} -p '{{"data": {{"objects.json.gz": "AAAA"}}}}'"#
        ))
        .expect_code(0);
    scene
        .apply()
        .expect_code(1)
        .expect_says("its Secrets are damaged");
    assert_eq!(scene.value("a").unwrap(), "1");
}

#[test]
fn a_release_too_large_for_one_secret_comes_back_whole() {
    let scene = Scene::new();
    let noise = || scene.node.sh("head -c 600000 /dev/urandom | base64 -w0");
    let values = [noise(), noise()];
    scene.install(&[addon(
        config_map("a", &values[0]) + &config_map("b", &values[1]),
    )]);
    assert_eq!(scene.stored().len(), 1 + 2);
    scene.install(&[addon(config_map("a", "2"))]);
    scene.run("rollback NS --yes").expect_code(0);
    assert!(["a", "b"].map(|name| scene.value(name).unwrap()) == values);
}
