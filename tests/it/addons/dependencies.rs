//! `dependsOn`, and channels that `pack` makes.

use super::fixture::*;

#[test]
fn an_addon_waits_until_those_that_it_names_are_healthy() {
    let scene = Scene::new();
    let user = |names: &str| {
        addon(config_map("b", "1"))
            .named("-b")
            .with(&format!("dependsOn: [{names}]"))
    };
    scene.publish(&[addon(deployment("a")), user("NS")]);
    scene
        .run("apply channel CHANNEL --yes --timeout 1s")
        .expect_code(1)
        .expect_says(&scene.fill("for addon NS to be healthy: Deployment NS/web"));
    assert!(scene.value("b").is_none());
    scene
        .fail_to_install(&[addon(deployment("a")), user("typo")])
        .expect_says("neither installed nor in a channel");
    scene
        .fail_to_install(&[addon(deployment("a")).with("dependsOn: [NS-b]"), user("NS")])
        .expect_says("leads back to");

    let status = r#"{"status": {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2}}"#;
    scene.send("PATCH", &format!("{THE_DEPLOYMENT}/status"), status);
    scene.install(&[addon(deployment("a")), user("NS")]);
    assert_eq!(scene.value("b").unwrap(), "1");

    let next = addon(deployment("a") + &config_map("new", "1"));
    scene.install(&[next.clone(), user("NS")]);
    scene.run("rollback NS --yes").expect_code(0);
    scene
        .install(&[next, user("NS").with("id: next")])
        .expect_says("which it depends on, is rolled back");

    scene.run("pause NS-b").expect_code(0);
    scene.run("delete addon NS-b --yes").expect_code(0);
    scene.run("resume NS-b").expect_code(0);
}

#[test]
fn a_directory_and_kustomizes_output_are_packed_into_a_channel_that_prunes() {
    let scene = Scene::new();
    scene.write(
        "in/maps.yaml",
        &(config_map("a", "1") + &config_map("b", "1")),
    );
    scene
        .run("pack NS --from /srv/NS/in --into CHANNEL")
        .expect_code(0)
        .expect_says("2 objects");
    scene.apply().expect_code(0);

    scene.write("in/maps.yaml", &config_map("a", "2"));
    scene.write("in/kustomization.yaml", "resources: [maps.yaml]\n");
    let pipe = |source: &str| {
        scene.node.run(&scene.fill(&format!(
            "{source} | channels pack NS --from - --into /srv/NS/channel.yaml"
        )))
    };
    pipe("false").expect_code(1).expect_says("no objects");
    pipe("kubectl kustomize /srv/NS/in").expect_code(0);
    scene.apply().expect_code(0);
    assert!(scene.value("a").unwrap() == "2" && scene.value("b").is_none());
}
