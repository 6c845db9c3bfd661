//! `kubeboot etcd members`, `env` and `safe-to-stop`. `found` is with the tests of founding.

use crate::fixtures::*;
use crate::lab::{Node, usual_etcd_line};

#[test]
fn the_etcd_commands_describe_a_cluster_in_health_and_in_trouble() {
    let mut masters = Masters::on(Platform::Metal).three().running();
    // The commands are for 3 a.m., when the agent may be down too.
    masters.stop_agents("a");
    a_member_that_is_left_alone_is_named(masters.node("a"));
    let before = fingerprint(masters.node("a"));
    env_prints_lines_that_work(&masters);
    members_shows_roles_versions_and_sizes(&masters);
    masters.kubeboot("a", "etcd safe-to-stop").expect_code(0);
    a_peer_that_accepts_and_never_answers_is_reported_and_makes_stopping_unsafe(&masters);
    assert_eq!(fingerprint(masters.node("a")), before);
}

fn a_member_that_is_left_alone_is_named(node: &Node) {
    let spec = "$(dirname /mnt/master-*/k8s.io/etcd/main.yaml)/events.yml";
    node.sh(&format!("touch {spec}"));
    for command in ["safe-to-stop", "members", "env events"] {
        let output = node
            .run(&format!("kubeboot etcd {command}"))
            .expect_says("events.yml is not read");
        assert!(!output.succeeded(), "{output}");
    }
    node.run("kubeboot etcd members main").expect_code(0);
    node.sh(&format!("rm {spec}"));
}

fn env_prints_lines_that_work(masters: &Masters) {
    masters
        .node("a")
        .sh(r#"eval "$(kubeboot etcd env main)"; etcdctl put by env"#);
    assert_eq!(masters.etcd("b").get("by"), "env");
    assert!(
        !masters
            .kubeboot("a", "etcd env cilium")
            .expect_says("cilium")
            .succeeded()
    );
}

fn members_shows_roles_versions_and_sizes(masters: &Masters) {
    masters.make_leader("b", "a,b,c");
    let table = masters.kubeboot("a", "etcd members").text();
    for (member, id) in masters.wait_for_voters("a,b,c") {
        let row = table
            .lines()
            .find(|row| row.contains(&format!("{id:x}")))
            .expect(&table);
        assert_eq!(row.contains("leader"), member == "b", "{table}");
        assert!(
            row.contains(&format!(" {}.", usual_etcd_line())) && row.contains("/2048 MiB"),
            "{table}"
        );
    }
    let json = masters
        .kubeboot("a", "etcd members main -o json")
        .expect_code(0)
        .json();
    assert_eq!(json["clusters"][0]["members"][1]["role"], "leader");
}

fn a_peer_that_accepts_and_never_answers_is_reported_and_makes_stopping_unsafe(masters: &Masters) {
    masters.agent("c").signal("STOP");
    masters
        .node("c")
        .sh(&format!("kill -STOP {}", masters.etcd_processes("c")[0]));
    // Far less than a pass's deadline, and far more than the commands need.
    let run = |command| {
        masters
            .node("a")
            .run(&format!("timeout 20 kubeboot {command}"))
    };
    run("etcd safe-to-stop").expect_code(1).expect_says("main");
    run("etcd members")
        .expect_code(1)
        .expect_says("leader")
        .expect_says("answer");
    run("plan").expect_code(1).expect_says("c does not answer");
}
