//! One cluster's bad days, with the commands read from docs/runbook.md.

use super::support::*;
use crate::fixtures::*;
use crate::lab::eventually;

#[test]
fn the_runbook_restores_without_one_master_and_undoes_that() {
    let masters = with_directory_store().three();
    // Room for the data that two restores move aside.
    ["a", "b", "c"]
        .into_iter()
        .for_each(|member| masters.volume(member).disk.grow_to_mib(1024));
    let mut masters = masters.running();
    wait_for_verified_backup(&masters);
    assert_eq!(
        names(masters.node("a")).len(),
        1,
        "one backup for the cluster, and not one for each master"
    );
    masters.etcd("a").put("before", "1");
    back_up(masters.node("c"));
    masters.etcd("a").put("after", "2");
    let [plan, members] = commands("Runbook");
    eventually("a is converged", || masters.node("a").run(&plan));
    masters
        .node("a")
        .run(&members)
        .expect_code(0)
        .expect_says("leader");

    let [safe_to_stop] = commands("A dead node");
    masters.node("a").run(&safe_to_stop).expect_code(0);
    masters.power_off("c");
    masters.node("a").run(&safe_to_stop).expect_code(1);

    let [list, dry_run, restore, undo] = commands("A restore");
    masters
        .node("a")
        .run(&list)
        .expect_code(0)
        .expect_says(" ago");
    a_minority_of_agents_cannot_restore(&mut masters, &restore);
    a_dry_run_shows_the_loss_and_changes_nothing(&masters, &dry_run);
    a_restore_that_dies_on_one_master_is_run_on_another(&masters, &restore);
    a_master_that_was_off_joins_the_restored_cluster(&mut masters);

    masters
        .node("b")
        .run(&undo)
        .expect_code(1)
        .expect_says("an undo must run where it did");
    masters.node("a").run(&undo).expect_code(0);
    masters.wait_for_voters("a,b,c");
    assert!(
        !masters.logs().contains("lost its quorum"),
        "{}",
        masters.logs()
    );
    assert_eq!(
        ["before", "after", "restored"].map(|key| masters.etcd("c").get(key)),
        ["1", "2", ""]
    );
}

fn a_minority_of_agents_cannot_restore(masters: &mut Masters, restore: &str) {
    masters.stop_agents("b");
    masters
        .node("a")
        .run(restore)
        .expect_code(1)
        .expect_says("nothing was changed")
        .expect_says("majority");
    masters.start_agents("b");
    masters.agent("b").wait_for_log(&["etcd/main"]);
}

fn a_dry_run_shows_the_loss_and_changes_nothing(masters: &Masters, dry_run: &str) {
    let before = fingerprint(masters.node("a"));
    let shown = eventually("b's agent answers", || masters.node("a").run(dry_run));
    let shown = shown.expect_says("it ends at revision 2, and the cluster has reached 3");
    shown
        .expect_says("stop etcd on a, b")
        .expect_says("c will join on returning")
        .expect_says("then: ");
    assert_eq!(fingerprint(masters.node("a")), before);
}

fn a_restore_that_dies_on_one_master_is_run_on_another(masters: &Masters, restore: &str) {
    kill_restore_at(masters.node("b"), "latest", "stopping etcd");
    masters
        .agent("a")
        .wait_for_log(&["etcd/main", "the restore of backup", "begun on b"]);
    let done = masters
        .node("a")
        .run(restore)
        .expect_code(0)
        .expect_says("serves again");
    let done = done
        .expect_says("c will join on returning")
        .expect_says(" KiB)");
    assert!(
        !done.says("then: ") && !done.says("(0 KiB)") && !done.says("(0.0 KiB)"),
        "{done}"
    );
    masters.wait_for_voters("a,b");
    assert_eq!(
        ["before", "after"].map(|key| masters.etcd("b").get(key)),
        ["1", ""]
    );
    masters.etcd("b").put("restored", "3");
}

fn a_master_that_was_off_joins_the_restored_cluster(masters: &mut Masters) {
    masters.node("c").boot();
    masters.start("c");
    masters.wait_for_voters("a,b,c");
    assert_eq!(
        ["after", "restored"].map(|key| masters.etcd("c").get(key)),
        ["", "3"]
    );
    assert_eq!(old_data(masters, "c").len(), 1);
}

#[test]
fn the_runbook_replaces_a_disk_without_the_store_and_recovers_from_a_lost_quorum() {
    let mut masters = with_directory_store().three().running();
    wait_for_verified_backup(&masters);
    masters.etcd("a").put("kept", "1");
    let [dry_run, recover] = commands("Lost quorum");
    masters
        .node("a")
        .run(&recover)
        .expect_code(1)
        .expect_says("has a quorum");
    a_store_that_is_down_stops_no_repair(&mut masters);

    masters.etcd("a").put("unsaved", "2");
    masters.destroy("b");
    masters.destroy("c");
    eventually("the quorum is gone", || masters.node("a").run(&dry_run)).expect_says("revision 3");
    masters
        .node("a")
        .run(&recover.replace("--gone b,c", "--gone b"))
        .expect_code(1)
        .expect_says("nothing was changed");
    masters.node("a").run(&recover).expect_code(0);
    assert_eq!(
        ["kept", "unsaved"].map(|key| masters.etcd("a").get(key)),
        ["1", "2"]
    );
    a_backup_comes_before_a_change_of_members(&mut masters);
}

fn a_store_that_is_down_stops_no_repair(masters: &mut Masters) {
    masters
        .node("a")
        .sh("mv /share/backups /share/away; touch /share/backups");
    let processes = masters.etcd_processes("a,b");
    masters.replace_node_and_disks("c");
    masters.volume("c").disk.overwrite(0, &[0x5a; 4096]);
    masters.start("c");
    masters.agent("c").wait_for_log(&["volume/main", "blocked"]);
    let [format] = commands("A lost disk");
    masters.node("c").run(&format).expect_code(0);
    masters.wait_for_voters("a,b,c");
    masters.wait_for_log(&["going ahead without a backup"]);
    assert_eq!(masters.etcd_processes("a,b"), processes);
    masters
        .node("a")
        .sh("rm /share/backups; mv /share/away /share/backups");
}

fn a_backup_comes_before_a_change_of_members(masters: &mut Masters) {
    masters.replace_node_and_disks("b");
    masters.start("b");
    masters.wait_for_voters("a,b");
    let backups = list(masters.node("a"));
    let taken = backups
        .iter()
        .rfind(|backup| backup["details"]["occasion"] == "membership")
        .unwrap();
    assert_eq!(
        (&taken["details"]["memberCount"], &taken["details"]["keys"]),
        (&1.into(), &2.into())
    );
    assert_eq!(masters.etcd("b").get("unsaved"), "2");
}
