//! The stream of changes through the loss of its writer, of the store, and of etcd's history.

use super::support::*;
use crate::fixtures::*;
use crate::lab::{Fault, Node, Writer, eventually};

const ROW: &str = "changes/main";

fn unstored_seconds(node: &Node) -> f64 {
    let metrics = node.fetch(3985, "/metrics").unwrap();
    let value = metrics
        .lines()
        .find_map(|line| line.strip_prefix("kubeboot_backup_unstored_seconds{etcd=\"main\"} "));
    value.unwrap().parse().unwrap()
}

#[test]
fn another_agent_carries_on_and_a_restore_has_every_acknowledged_write() {
    let mut masters = with_brisk_stream().three().running();
    for member in ["a", "b", "c"] {
        wait_for_status(
            masters.node(member),
            ROW,
            "ok",
            "would lose up to 1s of writes",
        );
    }
    masters.make_leader("a", "a,b,c");
    let writer = Writer::start(masters.node("a"));
    masters
        .agent("a")
        .wait_for_log(&[ROW, "storing the changes"]);
    wait_until_stored(masters.node("b"));

    // Its etcd still leads.
    masters.kill_agent("a");
    writer.wait_for_writes_through(&[masters.node("b")]);
    wait_until_stored(masters.node("b"));
    masters.start_agents("a");
    masters
        .agent("a")
        .wait_for_log(&[ROW, "storing the changes"]);
    masters.power_off("a");
    writer.wait_for_writes_through(&[masters.node("b"), masters.node("c")]);
    drop(writer);

    let etcd = masters.etcd("b");
    etcd.put("last", "1");
    wait_until_stored(masters.node("b"));
    let before = contents(&etcd);
    assert_eq!(spans(masters.node("b")).len(), 1);
    restore(masters.node("b"), "--at now").expect_code(0);
    assert_eq!(contents(&masters.etcd("c")), before);
}

#[test]
fn an_outage_of_the_store_is_shown_and_caught_up_on_and_a_gap_starts_a_new_backup() {
    let masters = Masters::on(Platform::Aws)
        .with("etcdBackupStore", "s3://backups/demo")
        .with("etcdBackupChangeInterval", "1s");
    masters.cloud().create_bucket("backups");
    let masters = single(masters);
    let node = masters.node("a");
    let etcd = masters.etcd("a");
    etcd.put("before", "1");
    wait_until_stored(node);
    eventually("nothing is unstored", || unstored_seconds(node) == 0.0);

    masters.cloud().inject(Fault::deny().of("PutObject"));
    etcd.put("during", "1");
    wait_for_status(node, ROW, "failed", "would lose the writes since");
    eventually("the gauge rises", || unstored_seconds(node) > 2.0);
    node.fetch(3985, "/readyz").unwrap();
    masters.cloud().clear_faults();
    wait_until_stored(node);
    wait_for_status(node, ROW, "ok", "");
    assert_eq!((spans(node).len(), list(node).len()), (1, 1));

    masters.cloud().inject(Fault::hang().of("PutObject"));
    etcd.put("hung", "1");
    wait_for_status(node, ROW, "waiting", "would lose the writes since");
    masters.cloud().clear_faults();
    wait_until_stored(node);

    // More than the agent holds in memory, so it must let go of the watch.
    masters.cloud().inject(Fault::deny().of("PutObject"));
    put_noise(node, "noise", 12).expect_code(0);
    eventually("the watch is closed", || {
        node.run("curl -fsS http://127.0.0.1:3980/metrics | grep -x 'etcd_debugging_mvcc_watcher_total 0'")
    });
    let compacted = revision(&etcd);
    etcd.etcdctl(&format!("compact {compacted}")).expect_code(0);
    masters.cloud().clear_faults();
    masters.wait_for_log(&[
        "take a backup",
        "the stream of changes has a gap",
        "compacted",
    ]);
    wait_for_status(node, ROW, "ok", "");
    etcd.put("after", "1");
    wait_until_stored(node);
    assert_eq!((spans(node).len(), list(node).len()), (2, 2));
    restore(node, &format!("--revision {}", compacted - 1))
        .expect_code(1)
        .expect_says("lies in a gap");
    masters
        .kubeboot("a", "history")
        .expect_says("the stream of changes has a gap");
}

#[test]
fn a_disk_that_goes_back_in_time_starts_a_new_chain_and_retention_thins_the_stream() {
    let mut masters = single(with_brisk_stream());
    let node = masters.node("a").clone();
    let etcd = masters.etcd("a");
    let data = masters.data_dir("a");
    etcd.put("shared", "1");
    node.sh(&format!(
        "pkill -STOP -x etcd; cp -a {data} /root/earlier; pkill -CONT -x etcd"
    ));
    etcd.put("old", "1");
    wait_until_stored(&node);

    // The other history reaches the same revision before any agent looks.
    masters.stop_agents("a");
    node.sh(&format!("pkill -STOP -x etcd; rm -r {data}/member; cp -a /root/earlier/member {data}; pkill -KILL -x etcd"));
    etcd.wait_until_serving();
    etcd.put("new", "1");
    masters.start_agents("a");
    masters.wait_for_log(&["take a backup", "history differs from the stored one"]);
    wait_for_status(&node, ROW, "ok", "");
    etcd.put("later", "1");
    wait_until_stored(&node);
    masters
        .kubeboot("a", "backup verify main")
        .expect_code(0)
        .expect_says("a replay of 1 changes");

    masters.settings["etcdBackupChangeRetention"] = "1s".into();
    node.sh("sleep 2; kubeboot backup create main; sleep 2");
    etcd.put("kept", "1");
    wait_until_stored(&node);
    let kept = pieces(&node).pop().unwrap();
    back_up(&node);
    masters.start_agents("a");
    eventually("only the last piece is left", || {
        pieces(&node) == [kept.clone()]
    });
    restore(&node, "--at now").expect_code(0);
    assert_eq!(contents(&etcd), "kept=1 later=1 new=1 shared=1");
}

#[test]
fn a_transaction_past_the_limit_costs_one_backup() {
    let masters = single(with_brisk_stream());
    let node = masters.node("a");
    let etcd = masters.etcd("a");
    // Only a deletion of many keys is larger than a request may be.
    let runtime = Runtime::on(&masters.lab);
    let mut client = runtime.etcd_client(&masters, "a");
    runtime.run(async move {
        for number in 0..10 {
            let key = format!("long{number}{}", "-".repeat(1 << 20));
            client.put(key, "", None).await.unwrap();
        }
    });
    wait_until_stored(node);
    etcd.etcdctl("del --prefix long").expect_code(0);
    masters.wait_for_log(&["take a backup", "larger than the limit of 8 MiB"]);
    wait_for_status(node, ROW, "ok", "");
    etcd.put("after", "1");
    wait_until_stored(node);
    assert_eq!((spans(node).len(), list(node).len()), (2, 2));
}
