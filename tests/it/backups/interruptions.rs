//! A restore that is killed at each of its steps, or overtaken by another.

use std::thread;
use std::time::Duration;

use super::support::*;
use crate::fixtures::*;
use crate::lab::{eventually, throughout};

const HOME: &str = "/mnt/master-main/kubeboot/etcd/main";

#[test]
fn a_restore_killed_at_each_step_resumes_when_run_again_and_never_by_itself() {
    let mut masters = single(with_directory_store());
    masters.etcd("a").put("key", "backed up");
    let backup = back_up(masters.node("a"));
    masters.etcd("a").put("key", "newer");

    a_kill_before_the_fence_leaves_the_cluster_serving(&masters, &backup);
    a_kill_behind_the_fence_goes_no_further_after_a_reboot_and_is_called_off(&mut masters, &backup);
    the_swap_of_the_data_is_cut_short_after_each_write(&masters, &backup);
    kill_restore_at(masters.node("a"), &backup, "starting cluster");
    let [_, again, ..] = commands::<5>("A stuck restore");
    masters
        .node("a")
        .run(&again)
        .expect_code(0)
        .expect_says("already in place");
    assert_eq!(masters.etcd("a").get("key"), "backed up");
    assert_eq!(old_data(&masters, "a").len(), 1);

    restore(masters.node("a"), "--undo").expect_code(0);
    assert_eq!(masters.etcd("a").get("key"), "newer");
}

fn a_kill_before_the_fence_leaves_the_cluster_serving(masters: &Masters, backup: &str) {
    let identity = masters.etcd("a").identity();
    for step in ["downloading backup", "trying it out", "it serves"] {
        kill_restore_at(masters.node("a"), backup, step);
        assert_eq!(
            (
                masters.etcd("a").get("key").as_str(),
                masters.etcd("a").identity()
            ),
            ("newer", identity)
        );
    }
}

fn a_kill_behind_the_fence_goes_no_further_after_a_reboot_and_is_called_off(
    masters: &mut Masters,
    backup: &str,
) {
    let identity = masters.etcd("a").identity();
    let script =
        format!("until grep -qs token {HOME}/fences.yaml; do sleep 0.01; done; kill -KILL $pid");
    interrupt_restore(masters.node("a"), backup, "stopping etcd", &script).expect_code(137);
    masters.power_off("a");
    masters.node("a").boot();
    masters.start("a");
    masters
        .agent("a")
        .wait_for_log(&["etcd/main", "the restore of backup", "to finish"]);
    wait_until_scratch_is_gone(masters, "a");
    let [status, _again, undo, wait, members] = commands("A stuck restore");
    masters
        .node("a")
        .run(&status)
        .expect_code(1)
        .expect_says("which was begun on a, to finish");
    masters
        .kubeboot("a", "plan")
        .expect_code(1)
        .expect_says(&undo);
    expect_etcd_to_stay_down(masters);
    assert!(old_data(masters, "a").is_empty());

    masters
        .node("a")
        .run(&undo)
        .expect_code(0)
        .expect_says("call off");
    masters.node("a").run(&wait).expect_code(0);
    masters.node("a").run(&members).expect_code(0);
    assert_eq!(
        (
            masters.etcd("a").get("key").as_str(),
            masters.etcd("a").identity()
        ),
        ("newer", identity)
    );
}

/// The writes follow each other too closely for a signal, so the command is held up, or made to
/// fail, between them.
fn the_swap_of_the_data_is_cut_short_after_each_write(masters: &Masters, backup: &str) {
    let node = masters.node("a");
    let data = masters.data_dir("a");
    let journal_is_written = format!(
        "until grep -qs token {HOME}/fences.yaml; do sleep 0.01; done
         flock {HOME} sh -c \"until grep -q installing {HOME}/restore.yaml; do sleep 0.05; done; kill -KILL $pid\""
    );
    interrupt_restore(node, backup, "stopping etcd", &journal_is_written).expect_code(137);
    assert!(node.exists(&format!("{data}/member/wal")));

    // The next write, made by hand.
    node.sh(&format!(
        "mv {data} $(dirname {data})/$(sed -n 's/^oldData: //p' {HOME}/restore.yaml)"
    ));
    expect_etcd_to_stay_down(masters);

    let record = node.read(&format!("{HOME}/record.yaml"));
    let last_write_fails = format!("rm -r {HOME}/scratch/data");
    interrupt_restore(node, backup, "stopping etcd", &last_write_fails)
        .expect_code(1)
        .expect_says("cannot move");
    assert_ne!(node.read(&format!("{HOME}/record.yaml")), record);
    eventually("the status asks for the command", || {
        masters
            .kubeboot("a", "plan")
            .says("kubeboot backup restore")
    });
    expect_etcd_to_stay_down(masters);
}

#[track_caller]
fn expect_etcd_to_stay_down(masters: &Masters) {
    throughout(Duration::from_secs(2), "no etcd is started", || {
        !etcd_may_start(masters.node("a"))
    });
}

#[test]
fn of_two_restores_at_once_the_loser_says_that_the_other_replaces_the_cluster() {
    let masters = with_directory_store().three().running();
    wait_for_verified_backup(&masters);
    let winner = masters.node("a");
    let loser = masters.node("b");
    let pause = "kill -STOP $pid; touch /share/paused; until [[ -e /share/won ]]; do sleep 0.1; done; kill -CONT $pid";
    let (won, lost) = thread::scope(|scope| {
        let losing = scope.spawn(|| interrupt_restore(loser, "latest", "it serves", pause));
        wait_for_file(winner, "/share/paused");
        let won = interrupt_restore(winner, "latest", "starting cluster", "touch /share/won");
        winner.sh("touch /share/won");
        (won, losing.join().unwrap())
    });
    won.expect_code(0);
    let lost = lost
        .expect_code(1)
        .expect_says("this restore is called off, but");
    assert!(!lost.says("as it was"), "{lost}");
    masters.wait_for_voters("a,b,c");
}
