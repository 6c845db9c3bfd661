//! Voters that kubeboot did not add, and settings that differ from what the data was made with.

use super::*;

#[test]
fn foreign_voters_unequal_quotas_and_a_mistyped_cluster_id_are_shown_and_cost_nothing() {
    let mut masters = three_masters(Platform::Metal).running();
    a_mistyped_cluster_id_blocks(&mut masters);
    no_member_restarts_while_a_dead_foreign_voter_leaves_no_margin(&mut masters);

    masters.wait_for_status(
        "a",
        "skipped",
        "a has 2048 MiB, b has 2048 MiB, c has 1024 MiB",
    );
    let members = masters.kubeboot("a", "etcd members main -o json").json();
    let quota = |index: usize| {
        members["clusters"][0]["members"][index]["quotaBytes"]
            .as_u64()
            .unwrap()
            >> 20
    };
    assert_eq!([0, 1, 2].map(quota), [2048, 2048, 1024]);
    etcds_own_authentication_is_named_and_freezes_every_change(&mut masters);
}

fn etcds_own_authentication_is_named_and_freezes_every_change(masters: &mut Masters) {
    masters.wait_until_converged("a,b,c");
    let processes = masters.etcd_processes("a,b,c");
    for step in [
        "user add root:secret",
        "user grant-role root root",
        "auth enable",
    ] {
        masters.etcd("a").etcdctl(step).expect_code(0);
    }
    masters.start_agents("a");
    let blocked = masters.wait_for_status("a", "blocked", "etcd's own authentication is on");
    throughout(Duration::from_secs(3), "no etcd restarts", || {
        masters.etcd_processes("a,b,c") == processes
    });
    let recover = format!("etcd recover main --confirm {CLUSTER}");
    masters
        .kubeboot("a", &recover)
        .expect_code(1)
        .expect_says("authentication");

    masters
        .node("a")
        .run(
            &blocked
                .command()
                .replace("--user root", "--user root:secret"),
        )
        .expect_code(0);
    masters
        .agent("a")
        .wait_for_log(&["this one is healthy again"]);
}

fn a_mistyped_cluster_id_blocks(masters: &mut Masters) {
    masters.stop_agents("a");
    let node = masters.node("a");
    let process = masters.etcd_processes("a");
    let provenance = "/mnt/master-main/kubeboot/etcd/main/provenance.yaml";
    for _as_of_this_release_and_of_the_first in 0..2 {
        let report = plan(node, "--cluster-id dmeo.example.com");
        let blocked = report.expect_idle(
            "etcd/main",
            "blocked",
            "holds a member of cluster demo.example.com",
        );
        assert!(
            blocked
                .remedy
                .ends_with(&format!("set --cluster-id to {CLUSTER}")),
            "{blocked:?}"
        );
        node.sh(&format!("rm -f {provenance}"));
    }
    masters.start_agents("a");
    masters.wait_until_converged("a");
    assert_eq!(masters.etcd_processes("a"), process);
}

fn no_member_restarts_while_a_dead_foreign_voter_leaves_no_margin(masters: &mut Masters) {
    let processes = masters.etcd_processes("a,b,c");
    eventually("the voter is added", || {
        masters
            .etcd("a")
            .etcdctl("member add x --peer-urls https://127.0.0.1:9")
    });
    masters.settings["etcdClusters"] = serde_json::json!({"main": {"quotaBytes": 1 << 30}});
    masters.start_agents("c");
    let blocked = masters.wait_for_status("c", "blocked", "kubeboot did not add member");
    throughout(Duration::from_secs(5), "no etcd restarts", || {
        masters.etcd_processes("a,b,c") == processes
    });
    let metrics = masters.node("c").fetch(3985, "/metrics").unwrap();
    assert!(
        metrics
            .lines()
            .any(|line| line.contains("quorum_margin{") && line.ends_with(" 0")),
        "{metrics}"
    );

    masters.node("c").run(blocked.command()).expect_code(0);
    masters
        .agent("c")
        .wait_for_log(&["this one is healthy again"]);
}
