//! Old snapshots that are put back, and data that an operator has altered with etcd's own tools.

use super::*;
use crate::backups::old_data;
use crate::lab::{Disk, usual_etcd_line};

#[test]
fn a_snapshot_from_before_the_cluster_grew_acknowledges_nothing_alone() {
    let mut masters = Masters::on(Platform::Metal).with("syncInterval", "2s");
    masters.add("a", "a");
    let mut masters = masters.running();
    masters.wait_until_converged("a");
    let snapshot = masters.snapshot("a");
    masters.add("b,c", "a,b,c");
    masters.share_ca("a", "export");
    masters.relist("a", "a,b,c");
    masters.start("b,c");
    masters.wait_for_voters("a,b,c");
    let writer = Writer::start(masters.node("b"));
    the_founder_of_a_grown_cluster_reboots_as_the_same_member(&mut masters, &writer);

    boot_cut_off(&mut masters, &snapshot);
    throughout(Duration::from_secs(3), "a serves nothing", || {
        !masters.etcd("a").is_serving()
    });
    masters.node("a").heal();
    expect_whole(&masters, &writer);
    assert_eq!(old_data(&masters, "a").len(), 1);
    drop(writer);

    started_by_the_operator_it_is_a_split_that_the_runbook_ends(&mut masters, &snapshot);
}

fn the_founder_of_a_grown_cluster_reboots_as_the_same_member(
    masters: &mut Masters,
    writer: &Writer,
) {
    let before = masters.wait_for_voters("a,b,c");
    masters.power_off("a");
    masters.node("a").boot();
    masters.start("a");
    expect_whole(masters, writer);
    assert_eq!(masters.wait_for_voters("a,b,c"), before);
}

fn boot_cut_off(masters: &mut Masters, snapshot: &Disk) -> Condition {
    masters.revert("a", snapshot);
    ["b", "c"]
        .iter()
        .for_each(|other| masters.node("a").partition_from(masters.node(other)));
    // A kubelet that reads its directory between the mount and the removal of the old link starts etcd.
    masters.start_agents("a");
    let waiting = masters.wait_for_status("a", "waiting", "to learn whether the cluster has grown");
    masters.start_kubelets("a");
    waiting
}

fn started_by_the_operator_it_is_a_split_that_the_runbook_ends(
    masters: &mut Masters,
    snapshot: &Disk,
) {
    let waiting = boot_cut_off(masters, snapshot);
    masters.node("a").run(waiting.command()).expect_code(0);
    masters.etcd("a").wait_until_serving();
    masters.etcd("a").put("only", "on a");
    masters.etcd("b").put("only", "on b and c");
    assert_eq!(masters.cluster_id("a"), masters.cluster_id("b"));
    masters.node("a").heal();
    for member in ["a", "b", "c"] {
        masters.wait_for_status(member, "blocked", "more than one side serves");
    }
    masters.expect_membership_to_stay("b");

    // Stopped, its data still holds a write that the others lack.
    masters.power_off("a");
    masters.node("a").boot();
    masters.start("a");
    for member in ["a", "b"] {
        masters.wait_for_status(member, "blocked", "it may have taken writes alone");
    }
    expect_no_etcd(masters.node("a"));
    assert!(old_data(masters, "a").is_empty());

    let [status, dry_run, rejoin, _recover, wait, members] = commands("A split");
    masters
        .node("a")
        .run(&status)
        .expect_code(1)
        .expect_says(&rejoin);
    masters
        .node("b")
        .run(&rejoin)
        .expect_code(1)
        .expect_says("its data may be needed");
    masters
        .node("a")
        .run(&dry_run)
        .expect_code(0)
        .expect_says("; revision ")
        .expect_says("would: ");
    assert!(old_data(masters, "a").is_empty());
    masters.node("a").run(&rejoin).expect_code(0);
    masters.node("a").run(&wait).expect_code(0);
    masters.wait_for_voters("a,b,c");
    masters.node("a").run(&members).expect_code(0);
    assert_eq!(masters.etcd("a").get("only"), "on b and c");
    assert_eq!(old_data(masters, "a").len(), 1);
}

#[test]
fn old_snapshots_of_two_members_and_a_forced_single_member_overwrite_nothing() {
    let mut masters = three_masters(Platform::Metal).running();
    let snapshots = ["b", "c"].map(|member| masters.snapshot(member));
    let writer = Writer::start(masters.node("a"));
    writer.expect_all_in(&masters.etcd("a"));

    masters.make_leader("a", "a,b,c");
    masters.revert("b", &snapshots[0]);
    masters.revert("c", &snapshots[1]);
    masters.power_off("a");
    masters.node("a").boot();
    // Without its kubelet, a cannot win the election by luck.
    masters.start_agents("a");
    masters.wait_for_status("a", "waiting", "for kubelet");
    masters.start("b,c");
    masters.wait_for_log(&["waiting", "for a, which has newer data"]);
    throughout(Duration::from_secs(3), "b and c form no quorum", || {
        !masters.etcd("b").is_serving()
    });
    masters.start_kubelets("a");
    expect_whole(&masters, &writer);

    a_member_that_was_forced_to_be_alone_does_not_start(&mut masters);
    expect_whole(&masters, &writer);
}

fn a_member_that_was_forced_to_be_alone_does_not_start(masters: &mut Masters) {
    let before = masters.wait_for_voters("a,b,c");
    let line = usual_etcd_line();
    let script = format!(
        "/opt/tools/etcd-{line}/etcd --force-new-cluster --data-dir . --name etcd-c 2>/tmp/forced.log &
         until etcdctl put by hand; do sleep 0.2; done
         kill $!; wait $! || true"
    );
    masters.tamper("c", &script);
    masters.start("c");
    let [_, _, split] =
        ["a", "b", "c"].map(|member| masters.wait_for_status(member, "blocked", "the data of c"));
    expect_no_etcd(masters.node("c"));
    assert!(
        masters
            .etcd("a")
            .members()
            .unwrap()
            .iter()
            .all(|(name, member)| before[name] == member.id)
    );

    let recover = split.command_with("recover");
    masters
        .node("c")
        .run(recover)
        .expect_code(1)
        .expect_says("to keep it, run `kubeboot etcd rejoin` here");
    masters
        .node("c")
        .run(split.command_with("rejoin"))
        .expect_code(0);
    assert_ne!(masters.wait_for_voters("a,b,c")["c"], before["c"]);
}

#[test]
fn the_newest_data_is_kept_however_far_a_rolled_back_majority_runs_on() {
    let mut masters = three_masters(Platform::Metal).running();
    let snapshots = ["b", "c"].map(|member| masters.snapshot(member));
    masters.etcd("a").put("acknowledged", "yes");
    // etcd commits its database before it gives a snapshot.
    let save = masters.etcd("a").etcdctl("snapshot save /root/unused.db");
    save.expect_code(0);
    masters.power_off("a");
    masters.revert("b", &snapshots[0]);
    masters.revert("c", &snapshots[1]);
    masters.start("b,c");
    masters.etcd("b").wait_until_serving();

    masters.node("a").boot();
    a_quorum_that_is_slow_to_answer_is_not_taken_for_none(&mut masters);
    masters.wait_for_status(
        "a",
        "blocked",
        "was found to hold writes that the others lack",
    );
    for key in ["one", "two", "three"] {
        masters.etcd("b").put(key, "past the revision of a");
    }
    masters.power_off("a");
    masters.node("a").boot();
    masters.start("a");
    for member in ["a", "b"] {
        masters.wait_for_status(
            member,
            "blocked",
            "was found to hold writes that the others lack",
        );
    }
    expect_no_etcd(masters.node("a"));

    let [_, _, _, recover, wait, _] = commands("A split");
    masters.node("a").run(&recover).expect_code(0);
    masters.node("a").run(&wait).expect_code(0);
    masters.wait_for_voters("a,b,c");
    assert_eq!(
        ["acknowledged", "one"].map(|key| masters.etcd("c").get(key)),
        ["yes", ""]
    );
}

fn a_quorum_that_is_slow_to_answer_is_not_taken_for_none(masters: &mut Masters) {
    let node = masters.node("a").clone();
    let table = "table ip slow { chain out { type filter hook output priority 0; \
                 ip daddr != 127.0.0.1 tcp dport 4001 drop; }; }";
    node.run_with_input("nft -f -", table).expect_code(0);
    masters.start("a");
    masters.wait_for_status("a", "waiting", "to learn whether the others serve");
    masters
        .agent("a")
        .wait_for_log(&["remove the link", "must be asked before etcd starts"]);
    node.sh("nft delete table ip slow");
}
