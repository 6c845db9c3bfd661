//! A database that reaches its quota.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client};
use serde_json::json;

use super::support::*;
use crate::fixtures::*;
use crate::lab::{eventually, throughout};

#[test]
fn a_full_database_is_compacted_defragmented_and_disarmed() {
    let masters = Masters::on(Platform::Metal)
        .with("etcdClusters", json!({"main": {"quotaBytes": 16 << 20}}));
    let masters = masters.with("syncInterval", "1s").three().running();
    masters.make_leader("a", "a,b,c");
    let runtime = Runtime::on(&masters.lab);
    let leader = runtime.etcd_client(&masters, "a");
    let size = || {
        runtime.run({
            let mut leader = leader.clone();
            async move { leader.status().await.unwrap().db_size() }
        })
    };
    while size() < 13 << 20 {
        assert!(put(&runtime, &leader, "first"));
    }
    masters.wait_for_log(&["maintenance/main", "of its quota of 16 MiB"]);
    assert_eq!(alarms(&masters), "");

    a_database_that_is_truly_full_says_so(&masters, &runtime, &leader);
    a_slow_defragmentation_is_waited_for_and_corrupt_is_never_disarmed(&masters, &runtime, &leader);
    eventually("writes resume", || {
        masters.etcd("c").etcdctl("put again yes")
    });
    assert_eq!(alarms(&masters), "");
}

#[test]
fn a_truly_full_database_takes_writes_once_its_remedy_is_followed() {
    let mut masters =
        Masters::on(Platform::Aws).with("etcdClusters", json!({"main": {"quotaBytes": 8 << 20}}));
    masters.add("a", "a");
    let mut masters = masters.with("syncInterval", "1s").running();
    let runtime = Runtime::on(&masters.lab);
    let client = runtime.etcd_client(&masters, "a");
    let line = eventually("it is truly full", || {
        while put(&runtime, &client, "key") {}
        masters
            .logs()
            .lines()
            .find(|line| line.contains("truly full"))
            .map(str::to_owned)
    });

    let [members, status, wait, members_again] = commands("NOSPACE");
    masters
        .node("a")
        .run(&members)
        .expect_says("NOSPACE")
        .expect_says("/8 MiB");
    masters
        .node("a")
        .run(&status)
        .expect_code(1)
        .expect_says("truly full");
    let setting: serde_json::Value = serde_yaml::from_str(line.split('`').nth(1).unwrap()).unwrap();
    masters.settings["etcdClusters"] = setting["etcdClusters"].clone();
    masters.start_agents("a");
    masters.wait_for_log(&["etcd/main", "let the next member restart"]);
    eventually("writes resume", || {
        masters
            .etcd("a")
            .etcdctl(&format!("put again {}", "x".repeat(100_000)))
    });
    masters.node("a").run(&wait).expect_code(0);
    masters.node("a").run(&members_again).expect_code(0);
    assert_eq!(alarms(&masters), "");
}

/// Whether a new key of 50 kB was taken.
fn put(runtime: &Runtime, client: &Client, prefix: &str) -> bool {
    let mut client = client.clone();
    let key = format!("{prefix}{}", jiff::Timestamp::now().as_nanosecond());
    runtime.run(async move { client.put(key, vec![0; 50_000], None).await.is_ok() })
}

fn alarms(masters: &Masters) -> String {
    masters.etcd("a").etcdctl("alarm list").text()
}

/// The members that the leader's agent has set out to defragment, in order.
fn defragmented(masters: &Masters) -> String {
    masters
        .agent("a")
        .logs()
        .lines()
        .filter_map(|line| line.split_once(": defragment ")?.1.chars().next())
        .collect()
}

fn a_database_that_is_truly_full_says_so(masters: &Masters, runtime: &Runtime, leader: &Client) {
    fill_volume(masters.node("a"), 50);
    let fill = || while put(runtime, leader, "second") {};
    fill();
    masters
        .agent("a")
        .wait_for_log(&["maintenance/main", "not defragmented", "MiB free"]);
    let earlier = defragmented(masters).len();
    masters.node("a").sh(&format!("rm {FILLER}"));
    // A first round may win back enough for a few more keys.
    eventually("it is truly full", || {
        fill();
        masters.agent("a").logs().contains("truly full")
    });
    assert!(
        defragmented(masters)[earlier..]
            .split("bca")
            .all(str::is_empty),
        "each round ends with the leader"
    );
    assert!(alarms(masters).contains("NOSPACE"));
}

fn a_slow_defragmentation_is_waited_for_and_corrupt_is_never_disarmed(
    masters: &Masters,
    runtime: &Runtime,
    leader: &Client,
) {
    let mut slow = runtime.etcd_client(masters, "b");
    let earlier = defragmented(masters).len();
    let defragmented = || defragmented(masters).split_off(earlier);
    let member = masters.etcd("c").identity().1;
    let set_corrupt = |action| {
        let mut leader = leader.clone();
        let mut options = AlarmOptions::new();
        options.with_member(member);
        runtime
            .run(async move {
                leader
                    .alarm(action, AlarmType::Corrupt, Some(options))
                    .await
            })
            .unwrap();
    };
    // etcd cannot finish a defragmentation while a snapshot is being read.
    let unread = runtime.run(async move { (slow.snapshot().await.unwrap(), slow) });
    masters
        .etcd("a")
        .etcdctl("del first --prefix")
        .expect_code(0);
    eventually("b is being defragmented", || defragmented() == "b");
    set_corrupt(AlarmAction::Activate);
    throughout(Duration::from_secs(6), "nothing else is started", || {
        defragmented() == "b"
    });
    drop(unread);
    masters.wait_for_log(&["etcd/main", "CORRUPT"]);
    throughout(Duration::from_secs(3), "CORRUPT stays", || {
        alarms(masters).contains("CORRUPT")
    });

    set_corrupt(AlarmAction::Deactivate);
    eventually("NOSPACE is disarmed", || alarms(masters).is_empty());
    assert!(
        defragmented().split("bca").all(str::is_empty),
        "{}",
        defragmented()
    );
}
