//! A live kops cluster on the simulated AWS, rolled onto our image and back.

use std::time::Duration;

use super::{fixture::Kops, manifest::EntryPoint};
use crate::{
    fixtures::{CLUSTER, CONFIG, Masters, Platform, plan, wait_for_status},
    lab::{Writer, eventually, throughout, usual_etcd_image},
};

const ALL: &str = "a,b,c";

#[test]
fn three_members_are_adopted_replaced_restored_and_upgraded_and_each_volume_can_be_handed_back() {
    let mut kops = Kops::new(Masters::on(Platform::Aws), ALL, "3.5.16");
    let mut plain = kops.found_as_etcd_manager(ALL);
    let ids = kops.masters.wait_for_voters(ALL);
    let writer = Writer::start_brisk(kops.masters.node("a"));

    // kops asks for another version in the middle of the roll.
    kops.set_spec("main", 3, "3.5.17");
    kops.masters.make_leader("c", ALL);
    plain[0].kill();
    kops.start_kubeboot("a", "main", EntryPoint::Shell);
    kops.wait_for_status("a", "for etcd-manager to leave b, c");
    eventually("a has taken the leadership", || {
        kops.masters.etcd("a").is_leader()
    });
    kops.exec(
        "a",
        "main",
        &format!("backup restore main latest --confirm {CLUSTER}"),
    )
    .expect_code(1)
    .expect_says("etcd-manager still runs b, c");
    plain[1].kill();
    kops.start_kubeboot("b", "main", EntryPoint::ShellKoApp);
    kops.wait_for_status("b", "for etcd-manager to leave c");
    assert_eq!(
        [kops.state("a").version, kops.state("b").version],
        ["3.5.16"; 2]
    );
    plain[2].kill();
    kops.start_kubeboot("c", "main", EntryPoint::GoRunner);
    for member in ALL.split(',') {
        eventually("the version has changed", || {
            kops.state(member).version == "3.5.17"
        });
        assert!(
            kops.masters
                .node(member)
                .read("/var/log/etcd.log")
                .contains("etcd/main")
        );
    }
    kops.wait_until_converged(ALL, "main");
    assert_eq!(kops.masters.wait_for_voters(ALL), ids);
    kops.exec("b", "main", "plan").expect_code(0);
    kops.exec("b", "main", "etcd members")
        .expect_code(0)
        .expect_says("/200 MiB");

    kops.masters.replace_node_and_disks("c");
    kops.prepare("c");
    kops.start_kubeboot("c", "main", EntryPoint::GoRunner);
    assert_ne!(kops.masters.wait_for_voters(ALL)["c"], ids["c"]);
    writer.expect_all_in(&kops.masters.etcd("c"));
    drop(writer);

    restore_what_is_queued(&kops);

    let writer = Writer::start_brisk(kops.masters.node("a"));
    let ids = kops.masters.wait_for_voters(ALL);
    kops.masters.make_leader("c", ALL);
    let mut plain = Vec::new();
    for member in ["c", "b", "a"] {
        kops.stop_pod(member);
        plain.push(kops.start_as_etcd_manager(member, ALL));
        assert_eq!(kops.masters.wait_for_voters(ALL), ids);
    }
    writer.expect_all_in(&kops.masters.etcd("a"));
    assert!(
        kops.masters
            .node("c")
            .read("/var/log/etcd.log")
            .contains("moved the leadership to")
    );
    assert_eq!(kops.masters.cloud().count("CreateTags"), 0);
    assert!(!kops.masters.node("a").read("/etc/hosts").contains("etcd-"));
}

fn restore_what_is_queued(kops: &Kops) {
    let etcd = kops.masters.etcd("b");
    etcd.put("kept", "yes");
    let created = kops
        .exec("b", "main", "backup create main -o json")
        .expect_code(0)
        .json();
    let name = created["name"].as_str().unwrap();
    etcd.put("later", "yes");
    let command = "main/control/2027-01-01T00:00:00Z-000000/_command.json";
    kops.put(
        command,
        &format!(r#"{{"timestamp": "1", "restoreBackup": {{"backup": "{name}"}}}}"#),
    );
    let restore = format!("backup restore main {name} --confirm {CLUSTER}");
    kops.wait_for_status("b", &restore).expect_code(1);
    assert_eq!(etcd.get("later"), "yes");

    let token = |member| kops.state(member).cluster.map(|cluster| cluster.token);
    let old_token = token("a");
    kops.exec("b", "main", &restore).expect_code(0);
    kops.masters
        .cloud()
        .delete_object(&format!("state/backups/etcd/{command}"));
    kops.wait_until_converged(ALL, "main");
    assert_eq!([etcd.get("kept"), etcd.get("later")], ["yes", ""]);
    for member in ALL.split(',') {
        assert!(token(member) == token("b") && token(member) != old_token);
        let data = kops
            .masters
            .node(member)
            .sh(&format!("ls {}/data", kops.volume(member)));
        assert_eq!(Some(data), token(member));
    }
}

#[test]
fn on_a_master_that_is_still_etcd_managers_the_ordinary_agent_says_what_it_would_do_and_changes_nothing()
 {
    let kops = Kops::new(Masters::on(Platform::Aws), "a", "3.5.16");
    let mut plain = kops.found_as_etcd_manager("a");
    kops.masters.etcd("a").wait_until_serving();
    let node = kops.masters.node("a");
    let volume = kops.volume("a");
    let (store, image) = (kops.store(), usual_etcd_image());
    node.write(
        CONFIG,
        format!("cloud: aws\nmaster: true\netcdImage: {image}\netcdBackupStore: {store}\n"),
    );
    let files = || {
        node.sh(&format!(
            "find {volume} /etc -path '*/data/*' -prune -o -type f -printf '%p %C@\\n' | sort"
        ))
    };
    let before = files();

    let report = plan(node, "");
    assert!(report.actions.is_empty(), "{report:#?}");
    let offer = report.expect_idle(
        "adoption",
        "skipped",
        "etcd-manager runs member a of etcd/main",
    );
    assert!(offer.remedy.contains("manager.image"));
    let agent = node.spawn("kubeboot run");
    let blocked = wait_for_status(node, "etcd/main", "blocked", "etcd-manager's files");
    assert!(!blocked.remedy.contains("mv "), "{blocked:?}");
    node.run("kubeboot backup create main").expect_code(0);
    let objects = kops.masters.cloud().list_objects("state");
    node.run("kubeboot backup verify main")
        .expect_code(0)
        .expect_says("verified: it serves");
    assert_eq!(kops.masters.cloud().list_objects("state"), objects);
    node.run(&format!(
        "kubeboot backup list main --etcd-backup-store {store}/main"
    ))
    .expect_code(1)
    .expect_says("leave /main out");
    assert_eq!(files(), before);
    assert_eq!(kops.masters.cloud().count("CreateTags"), 0);
    drop(agent);

    // Not even our own pod takes a member over in the middle of etcd-manager's restore.
    plain[0].kill();
    let mut state = kops.state("a");
    state.is_quarantined = true;
    kops.write_state("a", &state);
    kops.start_kubeboot("a", "main", EntryPoint::GoRunner);
    kops.wait_for_status("a", "in the middle of a restore");
    throughout(Duration::from_secs(1), "nothing is written", || {
        !node.exists(&format!("{volume}/kubeboot"))
    });
}

#[test]
fn a_blank_volume_is_left_to_the_etcd_manager_whose_pod_is_on_the_master() {
    let kops = Kops::new(Masters::on(Platform::Aws), "a", "3.5.16");
    let node = kops.masters.node("a");
    // The node lacks that image, so the pod stays pending.
    kops.start_real_manager("a");
    node.write(CONFIG, "cloud: aws\nmaster: true\n");
    let hosts = node.read("/etc/hosts");
    let _agent = node.spawn("kubeboot run");
    wait_for_status(node, "etcd/main", "blocked", "etcd-main.manifest");
    throughout(Duration::from_secs(2), "nothing is formatted", || {
        !node.exists(&kops.volume("a"))
    });
    assert_eq!(node.read("/etc/hosts"), hosts);
    assert_eq!(kops.masters.cloud().count("CreateTags"), 0);
}
