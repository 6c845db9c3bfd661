//! Partitions, and members that do not belong together.

use crate::fixtures::*;
use crate::lab::{Writer, eventually};

#[test]
fn a_partition_changes_no_membership_on_either_side() {
    let masters = Masters::on(Platform::Metal)
        .with("syncInterval", "1s")
        .three()
        .running();
    let writer = Writer::start(masters.node("a"));
    let ids = masters.wait_for_voters("a,b,c");
    let processes = masters.etcd_processes("a,b,c");
    masters.make_leader("a", "a,b,c");
    for other in ["b", "c"] {
        masters.node("a").partition_from(masters.node(other));
    }
    masters.agent("a").wait_for_log(&[
        "waiting",
        "for a quorum",
        "b does not answer",
        "c does not answer",
    ]);
    masters
        .agent("b")
        .wait_for_log(&["waiting", "every voter to serve", "a does not answer"]);
    masters.expect_membership_to_stay("b");

    masters.node("a").heal();
    assert_eq!(masters.wait_for_voters("a,b,c"), ids);
    assert_eq!(masters.etcd_processes("a,b,c"), processes);
    writer.expect_all_in(&masters.etcd("a"));
}

#[test]
fn members_of_different_clusters_freeze_all_changes_until_one_side_rejoins() {
    let mut masters = Masters::on(Platform::Metal);
    masters.add("a", "a");
    masters.add("b", "b");
    masters.add("c", "a,b,c");
    masters.share_ca("a", "init");
    masters.start("a,b");
    let sides = ["a", "b"].map(|member| {
        masters.wait_for_voters(member);
        format!("{:x} on {member}", masters.cluster_id(member))
    });
    let processes = masters.etcd_processes("a,b");

    masters.relist("a,b", "a,b,c");
    masters.start_agents("c");
    for member in ["a", "b", "c"] {
        masters.agent(member).wait_for_log(&[
            "etcd/main",
            "blocked",
            "frozen",
            &sides[0],
            &sides[1],
        ]);
    }
    masters.expect_membership_to_stay("a");
    assert_eq!(masters.etcd("b").members().unwrap().len(), 1);
    assert_eq!(masters.etcd_processes("a,b"), processes);
    assert!(!masters.node("c").exists(MAIN_LINK));
    eventually("both sides still serve", || {
        masters.etcd("a").is_serving() && masters.etcd("b").is_serving()
    });

    masters.etcd("a").put("kept", "by a");
    let split = masters.wait_for_status("b", "blocked", "frozen");
    masters
        .node("b")
        .run(split.command_with("rejoin"))
        .expect_code(0);
    masters.start_kubelets("c");
    masters.wait_for_voters("a,b,c");
    assert_eq!(masters.etcd("b").get("kept"), "by a");
}
