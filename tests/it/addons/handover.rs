//! Taking over from kops' real `channels`, and handing back. Run by `make test-handover`.

use super::fixture::*;
use crate::lab::{Output, Request};

fn kops(cluster: &Cluster, arguments: &str) -> Output {
    if !cluster.lab.share().join("kops-program").exists() {
        cluster
            .lab
            .share_copy(path_in("KUBEBOOT_KOPS_BINARY"), "kops-program");
    }
    cluster
        .node
        .run(&format!(
            "KUBECONFIG=/root/agent.conf /share/kops-program {arguments}"
        ))
        .expect_code(0)
}

fn with_minimal_channel() -> (Cluster, String) {
    let source = path_in("KUBEBOOT_KOPS_CHANNELS") + "/minimal";
    let cluster = Cluster::fresh();
    let dir = cluster.lab.share_copy(source, "minimal");
    (
        cluster,
        format!("apply channel file://{dir}/bootstrap-channel.yaml --yes"),
    )
}

fn assert_only_the_inventory(writes: &[Request]) {
    assert!(writes.iter().all(is_about_the_inventory), "{writes:#?}");
}

#[test]
#[ignore = "needs kops' program: make test-handover"]
fn what_kops_installed_is_taken_over_without_touching_an_object() {
    let (cluster, apply) = with_minimal_channel();
    kops(&cluster, &apply);
    cluster
        .channels("get addons")
        .expect_says("coredns.addons.k8s.io");
    assert_only_the_inventory(
        &cluster.writes_during(|| drop(cluster.channels(&apply).expect_code(0))),
    );
    assert_eq!(
        cluster.writes_during(|| drop(cluster.channels(&apply).expect_says("No update required"))),
        []
    );

    cluster
        .api
        .kubectl("-n kube-system delete deployment coredns")
        .expect_code(0);
    cluster
        .channels(&apply)
        .expect_says("apply Deployment kube-system/coredns");
}

#[test]
#[ignore = "needs kops' program: make test-handover"]
fn kops_finds_nothing_to_do_after_us() {
    let (cluster, apply) = with_minimal_channel();
    cluster.channels(&apply).expect_code(0);
    assert_eq!(
        cluster.writes_during(|| drop(kops(&cluster, &apply).expect_says("No update required"))),
        []
    );
    kops(&cluster, "get addons").expect_says("coredns.addons.k8s.io");
}

#[test]
#[ignore = "needs kops' program: make test-handover"]
fn each_updates_and_prunes_what_the_other_applied() {
    let scene = Scene::new();
    let apply =
        scene.fill("apply channel file:///srv/NS/channel.yaml file:///srv/NS/plain.yaml --yes");
    let ours = || drop(scene.channels(&apply).expect_code(0));
    let theirs = || drop(kops(&scene, &apply));
    scene.write(
        "plain.yaml",
        &config_map("plain", "1").replace("part-of", "other"),
    );
    let programs: [&dyn Fn(); 2] = [&ours, &theirs];
    for release in 0..4 {
        let one = programs[release % 2];
        let other = programs[(release + 1) % 2];
        // The records live on this namespace, and must survive its being applied.
        let manifest = "apiVersion: v1\nkind: Namespace\nmetadata: {name: kube-system}\n"
            .to_owned()
            + &config_map("a", "1").replace("key:", &format!("key{release}:"))
            + &config_map(&format!("only-{release}"), "1");
        scene.publish(&[addon(manifest).with(PRUNE_SPEC)]);
        one();
        let maps = scene
            .kubectl("get configmaps -o jsonpath='{range .items[*]}{.metadata.name}{.data} {end}'")
            .text();
        assert_eq!(
            maps,
            format!(r#"a{{"key{release}":"1"}} only-{release}{{"key":"1"}} plain{{"key":"1"}}"#)
        );
        assert_only_the_inventory(&scene.writes_during(other));
    }
}

#[test]
#[ignore = "needs kops' program: make test-handover"]
fn kops_takes_depends_on_and_reads_the_record_of_a_rollback() {
    let scene = Scene::new();
    let apply = scene.fill("apply channel file:///srv/NS/channel.yaml --yes");
    let release = |value| {
        [
            addon(config_map("a", value)),
            addon(config_map("b", "1"))
                .named("-b")
                .with("dependsOn: [NS]"),
        ]
    };
    scene.install(&release("1"));
    scene.install(&release("2"));
    scene.run("rollback NS --yes").expect_code(0);
    scene.publish(&release("1"));
    kops(&scene, &apply).expect_says("No update required");
}
