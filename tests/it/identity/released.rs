//! A roll from the last release: its agents work beside this one's, and can take a volume back.

use super::*;
use crate::backups::{IDENTITY, new_identity, wait_until_stored};

/// Makes the master's next agent the released one.
fn install_released(masters: &Masters, member: &str) {
    masters
        .node(member)
        .sh("ln -sf /share/released /root/bin/kubeboot");
}

#[test]
#[ignore = "needs the released agent in KUBEBOOT_RELEASED_AGENT: run `make test-upgrade`"]
fn agents_of_the_last_release_work_beside_new_ones() {
    let mut masters =
        three_masters(Platform::Metal).with("etcdBackupStore", "file:///share/backups");
    masters.lab.share_copy(
        std::env::var("KUBEBOOT_RELEASED_AGENT").unwrap(),
        "released",
    );
    ["a", "b", "c"]
        .iter()
        .for_each(|member| install_released(&masters, member));
    masters = masters.running();
    let writer = Writer::start(masters.node("a"));
    let processes = masters.etcd_processes("a,b,c");

    masters.node("a").sh("rm /root/bin/kubeboot");
    masters.start_agents("a");
    masters.wait_until_converged("a,b,c");
    assert_eq!(masters.etcd_processes("a,b,c"), processes);

    // The old agents lack the requests for a status, and refuse a reader.
    let view = masters.kubeboot("a", "status --cluster");
    assert!(!view.expect_says("too old to ask").succeeded());
    let reader = "/root/reader.pem";
    masters
        .kubeboot("a", &format!("pki reader {reader}"))
        .text();
    let name = host_name("b");
    let report = masters.node("a").run(&format!(
        "curl -sS -m 20 -X POST --cacert {reader} --cert {reader} https://{name}:3984/v1/report/main"
    ));
    assert!(!report.succeeded(), "{report}");

    // An old leader's agent replaces a member for a new one, and the other way round.
    for (leader, is_released) in [("b", false), ("a", true)] {
        masters.make_leader(leader, "a,b,c");
        masters.replace_node_and_disks("c");
        if is_released {
            install_released(&masters, "c");
        }
        masters.start("c");
        masters.wait_for_status("c", "ok", "voters: a, b, c");
    }

    // An old leader's agent would believe whoever called under a member's name.
    masters.make_leader("b", "a,b,c");
    let ids = masters.wait_for_voters("a,b,c");
    let mut copy = masters.boot_copy("c");
    copy.start();
    copy.wait_for_status("blocked", "this node serves nothing");
    expect_no_etcd(&copy.node);
    assert_eq!(masters.wait_for_voters("a,b,c"), ids);
    copy.node.power_off();

    masters.kubeboot("a", "backup create main").expect_code(0);
    masters.kubeboot("b", "backup verify main").expect_code(0);
    wait_until_stored(masters.node("a"));
    masters.kubeboot("b", "backup list main").expect_code(0);

    // It must not overlook an encrypted backup, and take an older one for the latest.
    let recipient = new_identity(masters.node("a"), IDENTITY);
    let create = format!("backup create main --etcd-backup-recipients {recipient}");
    masters.kubeboot("a", &create).expect_code(0);
    let restore = masters.kubeboot("b", "backup restore main latest --dry-run");
    restore.expect_code(1).expect_says("has format version 2");
    let process = masters.etcd_processes("a");
    install_released(&masters, "a");
    masters.start_agents("a");
    expect_whole(&masters, &writer);
    assert_eq!(masters.etcd_processes("a"), process);
}
