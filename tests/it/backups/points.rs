//! Restoring to a point, and the refusals that stop nothing.

use super::support::*;
use crate::fixtures::*;
use crate::lab::{Etcd, Node};

fn now(node: &Node) -> String {
    node.sh("sleep 0.3; date -u +%FT%T.%3NZ; sleep 0.3")
}

#[test]
fn every_cluster_goes_back_to_a_time_and_abandoned_history_can_still_be_reached() {
    let mut masters = with_brisk_stream().with_events();
    masters.add("a", "a");
    // Each restore leaves the old data behind.
    masters.volume("a").disk.grow_to_mib(1024);
    let masters = masters.running();
    let node = masters.node("a");
    node.sh("kubeboot status --wait");
    let main = masters.etcd("a");
    let events = node.etcd(Etcd::EVENTS);
    main.put("a", "1");
    events.put("early", "1");
    node.sh("kubeboot backup create events");
    main.put("b", "1");
    let time = now(node);
    // An age is counted from the start of the command, which is a little later.
    node.sh("sleep 5");
    main.put("a", "2");
    events.put("late", "1");
    let abandoned = wait_until_stored(node);
    assert!(!node.exists("/share/backups/events/changes"));
    let first_id = masters.cluster_id("a");

    let all = |what: &str| {
        node.run(&format!(
            "kubeboot backup restore all {what} --confirm {CLUSTER}"
        ))
    };
    all("--revision 2")
        .expect_code(2)
        .expect_says("belongs to one etcd cluster");
    all(&format!("--at {time} --dry-run"))
        .expect_code(0)
        .expect_says("the changes up to revision 3");
    nothing_stops_unless_every_cluster_restores(&masters, &time);
    // By the time that it is run again, the same age means another time.
    let age = jiff::Timestamp::now()
        .duration_since(time.parse().unwrap())
        .as_millis();
    let command = format!("kubeboot backup restore all --at {age}ms --confirm {CLUSTER}");
    let mut interrupted = node.spawn(&command);
    interrupted.wait_for_log(&["stopping etcd"]);
    interrupted.wait_for_log(&["starting cluster"]);
    interrupted.kill();
    node.run(&command).expect_code(0);
    assert_eq!([contents(&main), contents(&events)], ["a=1 b=1", "early=1"]);
    assert!(revision(&main) >= abandoned + 1_000_000_000);

    main.put("c", "1");
    wait_until_stored(node);
    let listed = spans(node);
    assert_eq!(
        Vec::from_iter(listed.iter().map(|span| &span["abandoned"])),
        [true, false]
    );
    assert_eq!(listed[0]["clusterId"], format!("{first_id:x}"));
    restore(node, "--at now").expect_code(0);
    assert_eq!(contents(&main), "a=1 b=1 c=1");
    restore(node, &format!("--revision {abandoned}"))
        .expect_code(0)
        .expect_says("not the one that serves");
    assert_eq!(contents(&main), "a=2 b=1");
}

fn nothing_stops_unless_every_cluster_restores(masters: &Masters, time: &str) {
    let node = masters.node("a");
    let processes = masters.etcd_processes("a");
    let snapshot = node.sh("ls /share/backups/events/*/etcd.backup.gz | tail -1");
    node.sh(&format!(
        "cp {snapshot} /root/whole; truncate -s -9 {snapshot}"
    ));
    node.run(&format!(
        "kubeboot backup restore all --at {time} --confirm {CLUSTER}"
    ))
    .expect_code(1)
    .expect_says("etcd/events: nothing was stopped");
    node.sh(&format!("cp /root/whole {snapshot}"));
    assert_eq!(masters.etcd_processes("a"), processes);
    wait_until_scratch_is_gone(masters, "a");
}

#[test]
fn a_bad_piece_or_time_names_its_cause_and_the_nearest_point_and_stops_nothing() {
    let masters = single(with_brisk_stream());
    let node = masters.node("a");
    let etcd = masters.etcd("a");
    let first = names(node).remove(0);
    for value in ["2", "3", "4", "5"] {
        etcd.put("revision", value);
        wait_until_stored(node);
    }
    let processes = masters.etcd_processes("a");
    let refused = |what: &str| restore(node, what).expect_code(1);
    refused("--at 3h")
        .expect_says("is before all")
        .expect_says("restored is revision 1, at");
    refused("--revision 6")
        .expect_says("after the last write")
        .expect_says("is revision 5, at");
    refused("--at 2999-01-01T00:00:00Z").expect_says("after the last write");
    restore(node, "--at '2026-01-01 03:00'")
        .expect_code(2)
        .expect_says("time zone");
    masters
        .kubeboot("a", "backup verify main")
        .expect_code(0)
        .expect_says("a replay of 4 changes gives what the cluster held at revision 5");

    new_identity(node, IDENTITY);
    let drill = masters.kubeboot("a", &format!("backup verify main --identity {IDENTITY}"));
    drill.expect_code(1).expect_says("is not encrypted");

    let piece = &pieces(node)[2];
    node.sh(&format!("cp {piece} /root/piece; echo x >>{piece}"));
    refused("--at now")
        .expect_says("nothing was stopped")
        .expect_says("revisions 4 to 4")
        .expect_says("does not match its checksum")
        .expect_says("can be restored is revision 3, at");
    masters
        .kubeboot("a", "backup verify main")
        .expect_code(1)
        .expect_says("the stream of changes fails");
    assert!(list(node)[0]["verification"]["damage"].is_null());
    node.sh(&format!("rm {piece}"));
    refused("--at now")
        .expect_says("is missing")
        .expect_says("is revision 3, at");
    refused("--revision 5")
        .expect_says("is missing")
        .expect_says("is revision 3, at");
    assert_eq!(masters.etcd_processes("a"), processes);

    node.sh(&format!("cp /root/piece {piece}"));
    kill_restore_at(node, "--revision 3", "stopping");
    restore(node, "--revision 3").expect_code(0);
    assert_eq!(contents(&etcd), "revision=3");
    restore(node, &first).expect_code(0);
    assert_eq!(contents(&etcd), "");
}
