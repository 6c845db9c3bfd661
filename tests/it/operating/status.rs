//! `kubeboot status`, and the endpoint behind it.

use serde_json::Value;

use super::dashboard;
use crate::fixtures::*;
use crate::lab::{Node, eventually};

/// The status code and the body.
fn get(node: &Node, path: &str) -> (String, String) {
    let reply = node.run(&format!(
        "curl -sS -m 20 -w '%{{stderr}}%{{http_code}}' http://127.0.0.1:3985{path}"
    ));
    (reply.stderr, reply.stdout)
}

fn sample(metrics: &str, series: &str) -> f64 {
    let line = metrics
        .lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    line.unwrap_or_else(|| panic!("no {series} in {metrics}"))
        .parse()
        .unwrap()
}

#[test]
fn status_says_what_is_awaited_and_then_that_the_node_has_converged() {
    let site = Site::aws();
    let node = site.boot_master(1);
    node.run("kubeboot status")
        .expect_code(2)
        .expect_says("no agent answers");
    let mut agent = node.spawn(
        "kubeboot run --kubeconfig none --log-format json --etcd-backup-store file:///var/backups",
    );

    eventually("status names the wait", || {
        node.run("kubeboot status")
            .says("for kubelet to start etcd")
    });
    node.run("kubeboot status").expect_code(1);
    let (code, unready) = get(&node, "/readyz");
    assert!(
        code == "503" && unready.contains("etcd/"),
        "{code} {unready}"
    );
    assert_eq!(get(&node, "/healthz").0, "200");

    node.start_kubelet();
    let status = node
        .run("kubeboot status --wait --timeout 100s -o json")
        .expect_code(0)
        .json();
    let etcd = status["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|found| found["subject"] == "etcd/main")
        .unwrap();
    assert!(
        etcd["state"] == "ok" && etcd["since"].is_string(),
        "{status}"
    );
    assert_eq!(get(&node, "/readyz").0, "200");

    let metrics = eventually("a backup is verified", || {
        let (_, metrics) = get(&node, "/metrics");
        let verified = r#"kubeboot_backup_verified_timestamp_seconds{etcd="main"}"#;
        let has_read_the_stream = metrics.contains("kubeboot_backup_unstored_seconds{");
        (sample(&metrics, verified) > 0.0 && has_read_the_stream).then_some(metrics)
    });
    assert_eq!(
        sample(&metrics, r#"kubeboot_etcd_quorum_margin{etcd="main"}"#),
        0.0
    );
    assert_eq!(
        sample(&metrics, r#"kubeboot_loop_errors_total{loop="etcd/main"}"#),
        0.0
    );
    for series in [
        r#"kubeboot_cloud_calls_total{service="ec2"}"#,
        r#"kubeboot_etcd_quota_used_ratio{etcd="main"}"#,
        r#"kubeboot_etcd_volume_used_ratio{etcd="events"}"#,
        r#"kubeboot_certificate_expiry_timestamp_seconds{certificate="/etc/kubernetes/pki/apiserver-etcd-client.crt"}"#,
    ] {
        assert!(sample(&metrics, series) > 0.0, "{series}");
    }

    promtool_accepts_the_metrics_and_the_rules(&node, &metrics);
    dashboard::expect_valid_queries(&node);
    dashboard::expect_series(&metrics, |series| !series.starts_with(dashboard::OF_ADDONS));

    node.sh("kubeboot backup create main --etcd-backup-store file:///var/backups");
    node.sh(&format!("echo 'clusterID: oops' >>{CONFIG}"));
    node.run("kubeboot status")
        .expect_says("clusterID")
        .expect_says("etcd/main");
    node.run("kubeboot history")
        .expect_code(0)
        .expect_says("the operator says so");

    assert_eq!(agent.terminate(), Some(0));
    for line in agent.logs().lines() {
        assert!(
            serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["message"].is_string()),
            "{line}"
        );
    }
    let history = node
        .run("kubeboot history")
        .expect_says("found a new cluster")
        .expect_says("it is new")
        .text();
    assert!(!(history + &agent.logs()).contains("PRIVATE KEY"));
}

fn promtool_accepts_the_metrics_and_the_rules(node: &Node, metrics: &str) {
    let rules = include_str!("../../../packaging/prometheus/alerts.yaml");
    node.run_with_input("promtool check metrics", metrics)
        .expect_code(0);
    node.run_with_input("promtool check rules /dev/stdin", rules)
        .expect_code(0);
    let words = rules.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    // This node has no channel. The tests of rollouts see the addons' series.
    for series in
        words.filter(|word| word.starts_with("kubeboot_") && !word.starts_with("kubeboot_addon_"))
    {
        assert!(
            metrics.contains(&format!("# TYPE {series} ")),
            "a rule uses {series}, which is not served"
        );
    }
}

#[test]
fn diffs_are_coloured_on_a_terminal_only() {
    let node = Site::metal().boot_master(1);
    let _agent = node.spawn("kubeboot run");
    wait_for_file(&node, MAIN_LINK);
    let plan = "kubeboot plan --dns-api-name api.example.com";
    let green = "\x1b[32m    +";
    let on_terminal =
        |variables: &str| node.run(&format!("{variables} script -qec '{plan}' /dev/null"));
    on_terminal("").expect_code(1).expect_says(green);
    assert!(!on_terminal("NO_COLOR=1").expect_says("    +").says(green));
    assert!(!node.run(plan).expect_says("    +").says(green));
}

#[test]
fn the_endpoint_is_read_only_and_survives_slow_and_oversized_requests() {
    let node = Site::metal().boot_master(1);
    let _agent = node.spawn("kubeboot run");
    eventually("it listens", || get(&node, "/healthz").0 == "200");
    let code = |arguments: &str| {
        node.run(&format!(
            "curl -s -o /dev/null -w '%{{http_code}}' {arguments}"
        ))
        .stdout
    };
    assert_eq!(code("-X POST http://127.0.0.1:3985/status"), "405");
    assert_ne!(
        code("-H \"X: $(head -c 100000 /dev/zero | tr '\\0' a)\" http://127.0.0.1:3985/healthz"),
        "200"
    );
    assert_eq!(code(&format!("http://{}:3985/healthz", node.ip())), "000");
    node.sh("for _ in {1..200}; do exec {idle}<>/dev/tcp/127.0.0.1/3985; done; curl -fsS -m 4 http://127.0.0.1:3985/healthz");
}

#[test]
fn throttled_calls_are_counted_and_logged_once() {
    let site = Site::aws();
    let node = site.boot_master(1);
    site.cloud()
        .inject(crate::lab::Fault::throttle().of("DescribeVolumes"));
    let agent = node.spawn("kubeboot run --kubeconfig none");
    eventually("three are counted", || {
        let throttles = r#"kubeboot_cloud_throttles_total{service="ec2"}"#;
        let (_, metrics) = get(&node, "/metrics");
        metrics.contains(throttles) && sample(&metrics, throttles) >= 3.0
    });
    assert_eq!(
        agent.logs().matches("RequestLimitExceeded").count(),
        1,
        "{}",
        agent.logs()
    );
}
