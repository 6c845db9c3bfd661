//! A cluster is founded once, and only when every member has said that it is blank.

use std::collections::BTreeSet;

use crate::fixtures::*;
use crate::lab::{Etcd, Fault, Writer, eventually};

/// Runs the agent again and again, and kills it as it begins its second step in `main`.
const KILLED_AT_EVERY_STEP: &str = r#"
    until [[ -L /etc/kubernetes/manifests/etcd.manifest ]]; do
      exec 3< <(exec kubeboot run 2>&1)
      agent=$! steps=0
      while ((steps < 2)) && read -r line <&3; do
        echo "$line"
        [[ $line != *' etcd/main: '*')' || $line =~ ': '(ok|waiting|blocked|failed)': ' ]] || ((++steps))
        [[ ! -L /etc/kubernetes/manifests/etcd.manifest ]] || exec cat <&3
      done
      kill -KILL $agent
      wait $agent
      echo killed
    done
    exec kubeboot run"#;

#[test]
fn three_masters_found_both_clusters_only_once_all_have_answered() {
    let mut masters = Masters::on(Platform::Metal).with_events().three();
    masters.start("c,a");
    for member in ["a", "c"] {
        let remedy = format!("kubeboot etcd found main --gone b --confirm {CLUSTER}");
        masters.agent(member).wait_for_log(&[
            "waiting",
            "a is blank",
            "b does not answer",
            "c is blank",
            &remedy,
        ]);
        assert!(!masters.node(member).exists(MAIN_LINK));
    }

    masters.start("b");
    masters.wait_for_voters("a,b,c");
    masters.wait_until_converged("a,b,c");
    let events = ["a", "b", "c"].map(|member| masters.node(member).etcd(Etcd::EVENTS).identity().0);
    assert_eq!(events, [events[0]; 3]);
    assert_ne!(events[0], masters.cluster_id("a"));

    restarting_the_agents_restarts_no_etcd_and_writes_nothing(&mut masters);
}

fn restarting_the_agents_restarts_no_etcd_and_writes_nothing(masters: &mut Masters) {
    let state = |masters: &Masters| {
        (
            masters.etcd_processes("a,b,c"),
            ["a", "b", "c"].map(|member| fingerprint(masters.node(member))),
        )
    };
    let before = state(masters);
    masters.stop_agents("a,b,c");
    let agents = ["a", "b", "c"].map(|member| masters.node(member).spawn("kubeboot run"));
    for agent in &agents {
        agent.wait_for_log(&["etcd/main: ok"]);
        agent.wait_for_log(&["etcd/events: ok"]);
    }
    assert_eq!(state(masters), before);
}

#[test]
fn any_start_order_with_a_kill_at_every_step_gives_one_cluster() {
    // Only a, which proposes, differs from the others.
    for order in ["a,b,c", "b,a,c", "c,b,a"] {
        let masters = Masters::on(Platform::Metal).three();
        let start = |member| {
            masters.write_config(member);
            masters
                .node(member)
                .write("/root/agent", KILLED_AT_EVERY_STEP);
            let agent = masters.node(member).spawn("bash /root/agent");
            agent.wait_for_log(&["etcd/main"]);
            agent
        };
        let agents: Vec<_> = order.split(',').map(start).collect();
        order
            .split(',')
            .for_each(|member| wait_for_file(masters.node(member), MAIN_LINK));

        assert!(agents.iter().all(|agent| agent.logs().contains("killed")));
        let logs: String = agents.iter().map(|agent| agent.logs()).collect();
        let started: BTreeSet<_> = logs
            .split("start cluster ")
            .skip(1)
            .filter_map(|rest| rest.split(' ').next())
            .collect();
        assert_eq!(started.len(), 1, "{logs}");
        // kubelet costs seconds, so etcd itself confirms the ID for one order only.
        if order == "c,b,a" {
            masters.start_kubelets(order);
            masters.wait_for_voters("a,b,c");
            assert!(started.contains(format!("{:x}", masters.cluster_id("b")).as_str()));
        }
    }
}

#[test]
fn masters_that_list_different_members_found_nothing_and_say_so() {
    let mut masters = Masters::on(Platform::Metal).three();
    masters.relist("b", "a,b");
    masters.start_agents("a,c");
    masters
        .agent("a")
        .wait_for_log(&["blocked", "a,b,c", "b lists a,b"]);
    masters
        .agent("b")
        .wait_for_log(&["blocked", "a lists a,b,c"]);
    assert!(
        ["a", "b", "c"]
            .iter()
            .all(|member| !masters.node(member).exists(MAIN_LINK))
    );
}

#[test]
fn a_late_third_member_joins_the_cluster_that_the_operator_founded_without_it() {
    let mut masters = Masters::on(Platform::Metal).three();
    masters.start("a,b");
    masters
        .agent("a")
        .wait_for_log(&["b is blank", "c does not answer"]);
    let found = |masters: &Masters, member, flags: &str| {
        masters.kubeboot(member, &format!("etcd found main {flags}"))
    };
    let confirm = format!("--confirm {CLUSTER}");

    found(&masters, "a", "--gone c")
        .expect_code(2)
        .expect_says("--confirm");
    assert!(!found(&masters, "a", "--gone c --confirm other.example.com").succeeded());
    found(&masters, "a", &confirm)
        .expect_code(1)
        .expect_says("c does not answer")
        .expect_says("--gone");
    found(&masters, "a", &format!("--gone b,c {confirm}"))
        .expect_code(1)
        .expect_says("b, but its agent answers");
    let before = fingerprint(masters.node("a"));
    found(&masters, "a", &format!("--gone c {confirm} --dry-run"))
        .expect_says("empty cluster with a, b");
    assert_eq!(fingerprint(masters.node("a")), before);

    found(&masters, "a", &format!("--gone c {confirm}")).expect_code(0);
    masters.wait_for_voters("a,b");
    let writer = Writer::start(masters.node("a"));
    let cluster = masters.cluster_id("a");
    // A silent agent may sit beside a healthy member.
    masters.stop_agents("a,b");
    masters.start("c");
    masters
        .agent("c")
        .wait_for_log(&["etcd/main", "waiting", "a does not answer"]);
    found(&masters, "c", &format!("--gone a,b {confirm}"))
        .expect_code(1)
        .expect_says("quorum");

    masters.start_agents("a,b");
    masters.wait_for_voters("a,b,c");
    assert_eq!(masters.cluster_id("c"), cluster);
    writer.expect_all_in(&masters.etcd("c"));
}

#[test]
fn on_aws_masters_race_for_volumes_and_the_ca_and_still_found_one_cluster() {
    let mut masters = Masters::on(Platform::Aws).with_events();
    for (member, zone) in [("a", 'a'), ("b", 'a'), ("c", 'b')] {
        masters.add_in_zone(member, "a,b,c", zone);
    }
    let cloud = masters.cloud().clone();
    // Each has seen the volumes free, and later the store empty, before any may change that.
    cloud.inject(Fault::throttle().of("AttachVolume"));
    masters.start("a,b,c");
    let tried = |action| {
        cloud
            .calls()
            .iter()
            .filter(|call| call.action == action)
            .map(|call| call.node)
            .collect::<BTreeSet<_>>()
    };
    eventually("all have tried to attach", || {
        tried("AttachVolume").len() == 3
    });
    cloud.clear_faults();
    cloud.inject(Fault::conflict().of("PutObject"));
    eventually("all have tried to store a CA", || {
        tried("PutObject").len() == 3
    });
    cloud.clear_faults();
    // Several, since the probe may meet the first.
    cloud.inject(Fault::lost_reply().of("PutObject").times(4));
    if cloud.attached_to(masters.volume("a")).unwrap().0 != masters.node("a").number {
        masters.swap_nodes("a", "b");
    }

    masters.wait_for_voters("a,b,c");
    masters.wait_until_converged("a,b,c");
    let mut objects = cloud.list_objects("state");
    objects.retain(|name| !name.ends_with("/probe"));
    let [stored] = &objects[..] else {
        panic!("{objects:?}")
    };
    let stored = String::from_utf8(cloud.get_object(&format!("state/{stored}")).unwrap()).unwrap();
    for member in ["a", "b", "c"] {
        assert!(stored.contains(&masters.node(member).read(&format!("{CA}.crt"))));
    }

    a_volumes_tag_keeps_blank_disks_from_founding_again(&mut masters);
}

fn a_volumes_tag_keeps_blank_disks_from_founding_again(masters: &mut Masters) {
    let earlier = masters.cluster_id("a");
    for member in ["a", "b", "c"] {
        masters.power_off(member);
        masters
            .volume(member)
            .disk
            .prepare(r#"mkfs.ext4 -qF "$DISK""#);
        masters.node(member).boot();
    }
    masters.start("a,b,c");
    let command = format!("etcd found main --confirm {CLUSTER}");
    for member in ["a", "b", "c"] {
        masters.agent(member).wait_for_log(&[
            "etcd/main",
            "blocked",
            "kubeboot/founded/main",
            &command,
        ]);
        assert!(!masters.node(member).exists(&masters.data_dir(member)));
    }

    masters.kubeboot("b", &command).expect_code(0);
    masters.wait_for_voters("a,b,c");
    assert_ne!(masters.cluster_id("a"), earlier);
}

#[test]
fn a_database_with_keys_stops_the_operators_founding_and_the_empty_one_of_a_failed_start_does_not()
{
    let mut masters = Masters::on(Platform::Metal);
    masters.add("a", "a");
    let mut masters = masters.running();
    let node = masters.node("a").clone();
    let database = masters.data_dir("a") + "/member/snap/db";
    masters.etcd("a").put("key", "value");
    eventually("the key is in the file", || {
        node.run(&format!("grep -qa value {database}"))
    });
    masters.power_off("a");
    masters.boot_without_log("a");
    node.sh(&format!("mv {database} /root/used"));
    masters.start_kubelets("a");
    eventually("etcd has given up", || {
        node.run("grep -r 'cannot fetch cluster info' /var/log/pods")
    });
    masters.start_agents("a");
    masters.agent("a").wait_for_log(&["a has lost its data"]);

    let found = format!("etcd found main --confirm {CLUSTER}");
    node.sh(&format!(
        "mv {database} /root/empty; cp /root/used {database}"
    ));
    masters
        .kubeboot("a", &found)
        .expect_code(1)
        .expect_says("a holds old data");
    node.sh(&format!("mv /root/empty {database}"));
    masters.kubeboot("a", &found).expect_code(0);
}
