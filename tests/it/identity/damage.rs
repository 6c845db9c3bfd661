//! Members whose files are damaged.

use std::collections::BTreeMap;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType};

use super::*;
use crate::backups::{Runtime, old_data};

pub const DAMAGE_THE_LOG: &str = "printf 'damage%.0s' {1..10} | dd of=$(ls member/wal/*.wal | tail -1) bs=1 seek=300 conv=notrunc";
pub const DAMAGE_THE_DATABASE: &str =
    "dd if=/dev/urandom of=member/snap/db bs=4096 count=2 conv=notrunc";

/// A script that changes the first byte of `text` wherever the database holds it.
fn change_a_byte_of(text: &str) -> String {
    format!(
        "offsets=$(grep -obaF {text} member/snap/db | cut -d: -f1); [[ $offsets ]]
         for offset in $offsets; do printf X | dd of=member/snap/db bs=1 seek=$offset conv=notrunc; done"
    )
}

fn with_room(masters: Masters) -> Masters {
    masters.volume("c").disk.grow_to_mib(1536);
    masters
}

/// Waits until c votes under another ID than in `before`, and the others under theirs.
#[track_caller]
fn expect_c_replaced(masters: &Masters, before: &BTreeMap<String, u64>) {
    eventually("c has a new ID", || {
        masters
            .etcd("a")
            .members()
            .is_ok_and(|now| now.get("c").is_some_and(|c| c.id != before["c"]))
    });
    let after = masters.wait_for_voters("a,b,c");
    assert_eq!([after["a"], after["b"]], [before["a"], before["b"]]);
}

#[test]
fn a_bad_log_or_database_is_healed_by_a_healthy_majority_and_only_so_often() {
    let mut masters = with_room(three_masters(Platform::Metal)).running();
    let writer = Writer::start(masters.node("a"));
    without_a_majority_nothing_is_automatic(&mut masters);
    for damage in [DAMAGE_THE_DATABASE, DAMAGE_THE_LOG] {
        let before = masters.wait_for_voters("a,b,c");
        masters.tamper("c", damage);
        masters.start("c");
        expect_c_replaced(&masters, &before);
        masters.wait_for_status("c", "ok", "voters");
    }
    assert_eq!(old_data(&masters, "c").len(), 3);

    let before = masters.wait_for_voters("a,b,c");
    masters.tamper("c", DAMAGE_THE_LOG);
    masters.start("c");
    let blocked = masters.wait_for_status("c", "blocked", "after 3 replacements in a day");
    masters.wait_for_status("a", "failed", "the data of c is bad");
    masters.expect_membership_to_stay("a");
    masters.node("c").run(blocked.command()).expect_code(0);
    expect_c_replaced(&masters, &before);
    expect_whole(&masters, &writer);
}

fn without_a_majority_nothing_is_automatic(masters: &mut Masters) {
    let before = masters.wait_for_voters("a,b,c");
    masters.power_off("b");
    masters.tamper("c", DAMAGE_THE_LOG);
    masters.start("c");
    for member in ["a", "c"] {
        let blocked = masters.wait_for_status(
            member,
            "blocked",
            "the data of c is bad, and no healthy majority",
        );
        assert!(
            blocked.remedy.starts_with("bring the other members back"),
            "{blocked:?}"
        );
    }
    masters
        .kubeboot("c", &format!("etcd rejoin main --confirm {CLUSTER}"))
        .expect_code(1)
        .expect_says("may be needed");
    assert!(old_data(masters, "c").is_empty());

    masters.node("b").boot();
    masters.start("b");
    expect_c_replaced(masters, &before);
    masters.wait_for_status("c", "ok", "voters");
}

#[test]
fn a_bad_log_is_healed_during_a_restart_for_another_ca() {
    let mut masters = with_room(three_masters(Platform::Metal)).running();
    let writer = Writer::start(masters.node("a"));
    let before = masters.wait_for_voters("a,b,c");
    masters.tamper("c", DAMAGE_THE_LOG);
    let trust = format!("kubeboot pki init /root/other; cat /root/other/ca.crt >>{CA}.crt");
    masters.node("c").sh(&trust);
    masters.start("c");
    masters
        .agent("c")
        .wait_for_log(&["the CAs that it trusts have changed"]);
    expect_c_replaced(&masters, &before);
    expect_whole(&masters, &writer);
}

#[test]
fn one_changed_byte_is_found_on_schedule_and_the_api_server_reads_the_right_value_again() {
    let masters = Masters::on(Platform::Metal)
        .with_events()
        .with("etcdHashInterval", "3s");
    let mut masters = with_room(masters.with("syncInterval", "2s").three()).running();
    let before = masters.wait_for_voters("a,b,c");
    let node = masters.node("c").clone();
    let api = node.start_api_server();
    let kubectl = |arguments: &str| api.kubectl(&format!("-n default {arguments}"));
    eventually("the value is stored", || {
        kubectl("create configmap probe --from-literal value=precious-value")
    });
    let read = || kubectl("get configmap probe -o jsonpath={.data.value}").stdout;

    masters.stop_agents("c");
    // etcd may move the page between the search and the change.
    eventually("the API server gives the wrong value", || {
        node.run(&format!(
            "cd {}; {}",
            masters.data_dir("c"),
            change_a_byte_of("precious-value")
        ));
        read() == "Xrecious-value"
    });
    masters.wait_for_status("a", "failed", "the data of c is bad: its hash differs");
    masters
        .kubeboot("b", "etcd members main")
        .expect_code(1)
        .expect_says("its hash differs from the majority's");

    masters.start_agents("c");
    expect_c_replaced(&masters, &before);
    eventually("the API server gives the right value", || {
        read() == "precious-value"
    });
}

/// c serves a wrong value, and b's etcd has exited because of that. Only a has an agent.
fn a_damaged_member_keeps_a_sound_one_down() -> (Masters, BTreeMap<String, u64>) {
    let masters = three_masters(Platform::Metal).with("etcdBackupStore", "file:///share/backups");
    let mut masters = with_room(masters).running();
    // etcd's check at start asks only the peers in its Raft snapshot. Those who join a restored
    // cluster get one.
    eventually("there is a backup", || {
        masters.kubeboot("c", "backup create main")
    });
    masters
        .kubeboot(
            "c",
            &format!("backup restore main latest --confirm {CLUSTER}"),
        )
        .expect_code(0);
    let before = masters.wait_for_voters("a,b,c");
    masters.make_leader("a", "a,b,c");
    // etcd reads its latest write from memory, and a write that is not yet stored could undo the
    // change.
    for (key, value) in [("probe", "precious-value"), ("later", "later-value")] {
        masters.etcd("a").put(key, value);
        for member in ["b", "c"] {
            let search = format!(
                "grep -qa {value} {}/member/snap/db",
                masters.data_dir(member)
            );
            eventually("the database holds the value", || {
                masters.node(member).run(&search)
            });
        }
    }
    let config = "/mnt/master-main/kubeboot/etcd/main/pod/etcd.yaml";
    eventually("b checks at its start", || {
        masters.node("b").run(&format!(
            "grep -E 'corrupt-check: true|InitialCorruptCheck=true' {config}"
        ))
    });

    masters.stop_agents("b,c");
    eventually("c gives the wrong value", || {
        masters.node("c").run(&format!(
            "cd {}; {}",
            masters.data_dir("c"),
            change_a_byte_of("precious-value")
        ));
        let is_wrong = masters.etcd("c").get("probe") == "Xrecious-value";
        if !is_wrong {
            // An idle etcd may go on reading from a buffer that it has cached.
            masters.etcd("a").put("later", "later-value");
        }
        is_wrong
    });
    masters
        .node("b")
        .sh(&format!("kill -KILL {}", masters.etcd_processes("b")[0]));
    eventually("b's etcd has exited", || {
        let search = "grep -rq 'data inconsistency' /var/log/pods";
        masters.node("b").run(search)
    });
    (masters, before)
}

#[test]
fn a_sound_member_that_a_damaged_one_keeps_down_starts_and_outvotes_it() {
    let (mut masters, before) = a_damaged_member_keeps_a_sound_one_down();
    masters.start_agents("b");
    masters.wait_for_status("a", "failed", "the data of c is bad");
    masters.start_agents("c");
    expect_c_replaced(&masters, &before);
    expect_the_right_value_on_c(&masters);
}

#[test]
fn rejoin_frees_a_sound_member_that_a_damaged_one_keeps_down() {
    let (mut masters, before) = a_damaged_member_keeps_a_sound_one_down();
    masters.start_agents("b");
    // The command may refuse if it looks while kubelet is trying b again.
    eventually("c rejoins", || {
        masters.kubeboot("c", &format!("etcd rejoin main --confirm {CLUSTER}"))
    });
    masters.start_agents("c");
    expect_c_replaced(&masters, &before);
    expect_the_right_value_on_c(&masters);
}

#[track_caller]
fn expect_the_right_value_on_c(masters: &Masters) {
    eventually("c gives the right value", || {
        masters
            .etcd("c")
            .etcdctl("get probe")
            .stdout
            .contains("precious-value")
    });
}

#[test]
fn on_aws_the_runbook_replaces_the_member_that_corrupt_names() {
    let masters = three_masters(Platform::Aws).running();
    let before = masters.wait_for_voters("a,b,c");
    let runtime = Runtime::on(&masters.lab);
    let mut client = runtime.etcd_client(&masters, "a");
    let mut options = AlarmOptions::new();
    options.with_member(before["c"]);
    runtime.run(async move {
        client
            .alarm(AlarmAction::Activate, AlarmType::Corrupt, Some(options))
            .await
            .unwrap()
    });

    let blocked = masters.wait_for_status("a", "blocked", "CORRUPT for member c");
    let [members, rejoin, wait, members_again] = commands("A damaged member");
    assert_eq!(blocked.remedy, format!("on c: {rejoin}"));
    let table = masters.node("a").run(&members).expect_code(1).stdout;
    let blamed: Vec<_> = table
        .lines()
        .filter(|row| row.contains("raised CORRUPT"))
        .collect();
    assert!(
        blamed.len() == 1 && blamed[0].contains(&format!("{:x}", before["c"])),
        "{table}"
    );

    // It refuses while a member of a busy lab is slow to answer.
    eventually("c rejoins", || masters.node("c").run(&rejoin));
    masters.node("c").run(&wait).expect_code(0);
    expect_c_replaced(&masters, &before);
    masters.node("a").run(&members_again).expect_code(0);
    masters.etcd("c").put("writes", "work again");
}
