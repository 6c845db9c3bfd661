//! Machines that come back, and copies of disks.

use super::*;

#[test]
fn a_returning_machine_and_a_copied_disk_leave_the_live_cluster_untouched() {
    let mut masters = three_masters(Platform::Metal).running();
    let writer = Writer::start(masters.node("a"));
    let stale_config = masters.node("a").read(CONFIG);
    let mut old = masters.replace_and_keep_the_old("c");
    masters.start_agents("a,b");
    masters.start("c");
    masters.wait_for_status("c", "ok", "voters: a, b, c");
    masters.make_leader("a", "a,b,c");
    let before = (
        masters.wait_for_voters("a,b,c"),
        masters.etcd_processes("a,b,c"),
    );

    old.node.boot();
    old.start();
    old.wait_for_status(
        "blocked",
        &format!("the machine at {} is member c", masters.node("c").ip()),
    );
    expect_no_etcd(&old.node);
    masters.expect_membership_to_stay("a");
    an_agent_that_finds_only_the_old_machine_removes_nobody(&mut masters, &mut old, &stale_config);
    old.node.power_off();

    let mut copy = masters.boot_copy("c");
    copy.start();
    let blocked = copy.wait_for_status(
        "blocked",
        &format!("the machine at {} is member c", masters.node("c").ip()),
    );
    expect_no_etcd(&copy.node);
    masters.wait_for_status(
        "a",
        "skipped",
        &format!("{} also answers as member c", copy.node.ip()),
    );
    a_copy_that_cannot_reach_the_original_hears_of_it_from_etcd(&masters, &copy);

    assert!(
        blocked.remedy.starts_with("power this node off"),
        "{blocked:?}"
    );
    copy.node.power_off();
    assert_eq!(
        (
            masters.wait_for_voters("a,b,c"),
            masters.etcd_processes("a,b,c")
        ),
        before
    );
    expect_whole(&masters, &writer);
}

/// Nothing tells the leader's agent where c is now, but etcd is connected to it.
fn an_agent_that_finds_only_the_old_machine_removes_nobody(
    masters: &mut Masters,
    old: &mut Stray,
    stale_config: &str,
) {
    masters.stop_agents("a,b,c");
    old.node.power_off();
    old.node.boot();
    old.start();
    old.wait_for_status("waiting", "the etcd that still runs as member c");
    let node = masters.node("a");
    node.write("/root/stale.yaml", stale_config);
    let agent = node.spawn("kubeboot run --config /root/stale.yaml");
    agent.wait_for_log(&["etcd/main", "the etcd that still runs as member c"]);
    masters.expect_membership_to_stay("a");
    assert!(node.read("/etc/hosts").contains(&format!(
        "{} {}",
        masters.node("c").ip(),
        host_name("c")
    )));
    drop(agent);
    masters.start_agents("a,b,c");
}

fn a_copy_that_cannot_reach_the_original_hears_of_it_from_etcd(masters: &Masters, copy: &Stray) {
    copy.node.partition_from(masters.node("c"));
    copy.wait_for_status("waiting", "the etcd that still runs as member c");
    expect_no_etcd(&copy.node);
}

#[test]
fn copies_of_every_disk_serve_nothing_or_else_show_as_a_split_on_every_master() {
    let mut masters = three_masters(Platform::Metal).running();
    masters.etcd("a").put("side", "both");
    let mut copies = ["a", "b", "c"].map(|member| masters.boot_copy(member));
    for copy in &copies {
        for (member, other) in ["a", "b", "c"].iter().zip(&copies) {
            copy.readdress(masters.node(member), &other.node);
        }
    }
    let before = (
        masters.wait_for_voters("a,b,c"),
        masters.etcd_processes("a,b,c"),
    );
    masters.etcd("a").put("side", "original");

    copies.iter_mut().for_each(Stray::start);
    for copy in &copies {
        copy.wait_for_status("blocked", "this node serves nothing");
    }
    expect_no_etcd(&copies[0].node);

    // To copies that are cut off, the originals are as good as gone.
    for copy in &copies {
        ["a", "b", "c"]
            .iter()
            .for_each(|member| copy.node.partition_from(masters.node(member)));
    }
    copies[0].wait_for_status("ok", "voters: a, b, c");
    copies.iter().for_each(|copy| copy.node.heal());
    for node in ["a", "b", "c"]
        .map(|member| masters.node(member))
        .into_iter()
        .chain(copies.iter().map(|copy| &copy.node))
    {
        let split = wait_for_status(node, "etcd/main", "blocked", "more than one side serves");
        assert!(split.remedy.contains("power off any copies"), "{split:?}");
        node.run("kubeboot status").expect_code(1);
    }
    masters
        .kubeboot("a", "etcd members")
        .expect_code(1)
        .expect_says("split");
    masters.kubeboot("a", "etcd safe-to-stop").expect_code(1);

    copies.iter().for_each(|copy| copy.node.power_off());
    masters.wait_until_converged("a,b,c");
    assert_eq!(
        (
            masters.wait_for_voters("a,b,c"),
            masters.etcd_processes("a,b,c")
        ),
        before
    );
    assert_eq!(masters.etcd("c").get("side"), "original");
}
