//! Changing the member list, with a client that writes throughout.

use crate::fixtures::*;
use crate::lab::{Writer, eventually};

fn single_master(mut masters: Masters, platform: Platform) -> Masters {
    masters.add("a", "a");
    let masters = masters.running();
    if platform == Platform::Metal {
        masters.share_ca("a", "export");
    }
    masters
}

#[test]
fn on_metal_a_cluster_grows_from_1_to_3_to_5_and_sheds_two_dead_members() {
    let (mut masters, writer) = grown_to_five(Platform::Metal);
    masters.destroy("d");
    masters.destroy("e");
    masters.relist("a", "a,b,c");
    masters
        .agent("a")
        .wait_for_log(&["waiting", "specs to agree", "b lists a,b,c,d,e"]);
    masters
        .kubeboot("a", "etcd safe-to-stop")
        .expect_code(1)
        .expect_says("main");
    assert_eq!(masters.etcd("a").members().unwrap().len(), 5);

    masters.relist("b,c", "a,b,c");
    masters.wait_for_voters("a,b,c");
    eventually("stopping is safe again", || {
        masters.kubeboot("a", "etcd safe-to-stop")
    });
    writer.expect_all_in(&masters.etcd("c"));
}

#[test]
fn on_aws_a_cluster_grows_from_1_to_3_to_5_and_sheds_two_live_members() {
    let (mut masters, writer) = grown_to_five(Platform::Aws);
    masters.make_leader("e", "a,b,c,d,e");
    masters.relist("a,b,c", "a,b,c");
    masters.wait_for_voters("a,b,c");
    writer.expect_all_in(&masters.etcd("c"));

    for member in ["d", "e"] {
        let node = masters.node(member);
        eventually("the removed member's pod is gone", || {
            !node.exists(MAIN_LINK)
        });
        assert!(node.exists(&format!("{}/member/snap/db", masters.data_dir(member))));
    }
    masters.expect_membership_to_stay("a");
}

fn grown_to_five(platform: Platform) -> (Masters, Writer) {
    let mut masters = single_master(Masters::on(platform).with("syncInterval", "5s"), platform);
    let writer = Writer::start(masters.node("a"));
    let founder = masters.etcd("a").identity();

    masters.add("b,c", "a,b,c");
    masters.start("b,c");
    masters
        .agent("b")
        .wait_for_log(&["waiting", "specs to agree", "a lists a"]);
    assert_eq!(masters.etcd("a").members().unwrap().len(), 1);
    masters.relist("a", "a,b,c");
    masters.wait_for_voters("a,b,c");

    masters.add("d,e", "a,b,c,d,e");
    masters.start("d,e");
    masters.relist("a,b,c", "a,b,c,d,e");
    masters.wait_for_voters("a,b,c,d,e");
    assert_eq!(masters.etcd("a").identity(), founder);
    writer.expect_all_in(&masters.etcd("e"));
    (masters, writer)
}

#[test]
fn a_learner_that_cannot_run_is_reported_and_evicted_and_the_other_joiner_gets_in() {
    let mut masters = single_master(
        Masters::on(Platform::Metal).with("etcdLearnerTimeout", "10s"),
        Platform::Metal,
    );
    let writer = Writer::start(masters.node("a"));
    let founder = masters.etcd_processes("a");
    masters.add("b,c", "a,b,c");
    masters.start_agents("b");
    masters.relist("a", "a,b,c");
    // A port that is in use any earlier keeps b from joining at all.
    wait_for_file(masters.node("b"), MAIN_LINK);
    let squatter = masters
        .node("b")
        .spawn("python3 -u -m http.server -b :: 2380");
    squatter.wait_for_log(&["Serving"]);
    masters.start_kubelets("b");

    masters
        .agent("a")
        .wait_for_log(&["waiting", "learner b", "never started"]);
    masters.start("c");
    masters
        .agent("b")
        .wait_for_log(&["etcd/main", "failed", "address already in use"]);
    assert!(!masters.agent("b").logs().contains("etcd/main: ok"));
    masters.destroy("b");

    masters
        .agent("a")
        .wait_for_log(&["remove member b", "never started"]);
    masters.wait_for_voters("a,c");
    assert_eq!(masters.etcd_processes("a"), founder);
    writer.expect_all_in(&masters.etcd("c"));
}

/// etcd then skips its next 65,536 entries, as if its database held them already.
const RAISE_THE_STORED_INDEX: &str = "
    offsets=$(grep -obaF consistent_index member/snap/db | cut -d: -f1); [[ $offsets ]]
    for offset in $offsets; do printf '\\1' | dd of=member/snap/db bs=1 seek=$((offset + 21)) conv=notrunc; done";

#[test]
fn a_learner_whose_data_lacks_what_it_has_applied_is_evicted_and_joins_afresh() {
    let mut masters = single_master(
        Masters::on(Platform::Metal).with("etcdLearnerTimeout", "15s"),
        Platform::Metal,
    );
    masters.add("b", "a,b");
    masters.start_agents("b");
    masters.relist("a", "a,b");
    wait_for_file(masters.node("b"), MAIN_LINK);
    masters.stop_agents("a");
    masters.start_kubelets("b");
    masters.etcd("a").put("earlier", "earlier-value");
    let search = format!(
        "grep -qa earlier-value {}/member/snap/db",
        masters.data_dir("b")
    );
    eventually("the learner has stored a write", || {
        masters.node("b").run(&search)
    });
    let learner = masters.etcd("a").members().unwrap()["b"].id;

    masters.tamper("b", RAISE_THE_STORED_INDEX);
    masters.etcd("a").put("skipped", "kept");
    masters.start("b");
    eventually("the learner runs again", || masters.etcd("b").status());
    masters.start_agents("a");
    assert_ne!(masters.wait_for_voters("a,b")["b"], learner);
    masters
        .agent("a")
        .wait_for_log(&["remove member b", "stopped making progress"]);
    assert_eq!(masters.etcd("b").get("skipped"), "kept");
}
