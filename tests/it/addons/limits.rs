//! Input past a limit fails alone, in a program that may use only so much memory.

use super::fixture::*;
use crate::lab::Output;

fn run_capped(scene: &Scene, arguments: &str) -> Output {
    scene.node.run(&scene.fill(&format!(
        "KUBECONFIG=/root/agent.conf prlimit --data=536870912 channels {arguments}"
    )))
}

#[test]
fn a_manifest_past_a_limit_or_with_a_mistake_fails_its_addon_with_file_and_line() {
    let scene = Scene::new();
    let level = |n: usize| {
        format!(
            "a{n}: &a{n} [{}]\n",
            vec![format!("*a{}", n - 1); 9].join(", ")
        )
    };
    let bomb = format!("a0: &a0 [x]\n{}", (1..30).map(level).collect::<String>());
    let long = "x".repeat(300_000);
    let many = |item: &str| vec![item; 4000].join(",");
    let crd =
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: a}";
    let cases = [
        (bomb, ".yaml:6: aliases expand to more than"),
        (
            format!("a: {}", "[".repeat(100_000)),
            ".yaml:1: recursion limit",
        ),
        (
            format!("a:\n{}x", "- ".repeat(200)),
            ".yaml:2: nested more than 100 levels",
        ),
        (
            config_map("a", &"x".repeat(3 << 20)),
            ".yaml:2: ConfigMap NS/a: larger than the API server's limit",
        ),
        (
            format!(
                "apiVersion: v1\nkind: {long}List\nitems: [{}]",
                many("metadata: {name: a}")
            ),
            ".yaml:1: kind or apiVersion is longer",
        ),
        (
            format!(
                "{crd}\nspec: {{group: {long}, versions: [{}]}}",
                many("served: true")
            ),
            "its group, kind or plural is longer",
        ),
        (
            config_map("a", "1") + "more: 'x'#y",
            ".yaml:6: comments must be separated",
        ),
        (
            config_map("a", "1") + &secret("[hunter2"),
            ".yaml:10: mismatched bracket",
        ),
        (
            config_map("a", "1") + &secret("987654"),
            ".yaml:7: Secret NS/db: stringData.password must be a string",
        ),
    ];
    let mut addons = vec![addon(config_map("fine", "1"))];
    addons.extend(
        cases
            .iter()
            .enumerate()
            .map(|(n, (text, _))| addon(text).named(&format!("-{n}"))),
    );
    scene.publish(&addons);
    let run = run_capped(&scene, "apply channel /srv/NS/channel.yaml --yes").expect_code(1);
    for (_, message) in cases {
        assert!(run.says(&scene.fill(message)), "no {message}: {run}");
    }
    assert!(!run.says("hunter") && !run.says("987654"), "{run}");
    assert!(scene.value("fine").is_some() && scene.value("a").is_none());
}

#[test]
fn a_source_that_is_huge_or_endless_holds_up_no_other() {
    let scene = Scene::new();
    let _relay = scene.relay(7001, "--endless");
    scene.publish(&[addon(config_map("fine", "1"))]);
    scene
        .node
        .sh(&scene.fill("cd /srv/NS; mkfifo pipe-1 pipe-2; truncate -s 100G huge"));
    let sources = [
        ("/srv/NS/pipe-1", "it is not a regular file"),
        ("/srv/NS/pipe-2", "it is not a regular file"),
        ("/dev/zero", "it is not a regular file"),
        ("/srv/NS/huge", "larger than the limit of 32 MiB"),
        (
            "http://127.0.0.1:7001/c.yaml",
            "larger than the limit of 32 MiB",
        ),
    ];
    let all = sources.map(|(source, _)| source).join(" ");
    let run = run_capped(
        &scene,
        &format!("apply channel {all} /srv/NS/channel.yaml --yes"),
    )
    .expect_code(1);
    assert!(
        sources
            .iter()
            .all(|(source, words)| run.says(&scene.fill(&format!("{source}: {words}")))),
        "{run}"
    );
    assert!(scene.value("fine").is_some());

    for (kubeconfig, words) in &sources[1..4] {
        run_capped(&scene, &format!("get addons --kubeconfig {kubeconfig}"))
            .expect_code(2)
            .expect_says(words);
    }
    run_capped(&scene, "get addons --kubeconfig /root/7001.conf")
        .expect_code(1)
        .expect_says("the limit of 128 MiB");
}

#[test]
fn the_manifest_that_passes_the_limit_for_all_together_fails_alone() {
    let scene = Scene::new();
    let padded = |n| {
        let json = serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("m{n}"), "namespace": "NS"}});
        addon(json.to_string() + &" ".repeat(26 << 20)).named(&format!("-{n}"))
    };
    scene.publish(&[0, 1, 2, 3, 4].map(padded));
    let run = run_capped(&scene, "apply channel /srv/NS/channel.yaml --yes");
    scene.node.sh(&scene.fill("rm -r /srv/NS"));
    run.expect_code(1)
        .expect_says("the manifests together pass the limit of 128 MiB");
    assert_eq!(
        (0..5).filter_map(|n| scene.value(&format!("m{n}"))).count(),
        4
    );
}
