//! A CA that is out of date, or that the state store must not be given.

use crate::fixtures::*;
use crate::lab::{Node, eventually};

fn remedy_for(node: &Node, detail: &str) -> String {
    eventually(&format!("a condition says {detail:?}"), || {
        let found = plan(node, "")
            .conditions
            .into_iter()
            .find(|condition| condition.detail.contains(detail));
        found.map(|condition| condition.remedy)
    })
}

fn reboot(masters: &mut Masters) {
    for member in ["a", "b", "c"] {
        masters.power_off(member);
        masters.node(member).boot();
    }
    masters.start("a,b,c");
}

#[test]
fn a_cluster_whose_ca_has_expired_comes_back_by_its_remedy() {
    let mut masters = Masters::on(Platform::Metal).three().running();
    let ids = masters.wait_for_voters("a,b,c");
    masters.etcd("a").put("kept", "yes");
    masters.stop_agents("a,b,c");
    for member in ["a", "b", "c"] {
        // As time would have left it: on the host, and in the files that etcd starts with.
        masters.node(member).sh(&format!(
            "openssl x509 -in {CA}.crt -signkey {CA}.key -days -1 -out /root/expired.crt
             tee {CA}.crt /mnt/master-main/kubeboot/etcd/main/pod/*-ca.crt </root/expired.crt; sync"
        ));
    }
    reboot(&mut masters);

    for member in ["a", "b", "c"] {
        let node = masters.node(member);
        masters
            .agent(member)
            .wait_for_log(&["pki: blocked", "expired at"]);
        let remedy = remedy_for(node, "expired at");
        node.run("kubeboot doctor")
            .expect_code(1)
            .expect_says("expired at");
        assert!(remedy.ends_with("reboot it"), "{remedy}");
        node.sh(remedy.split('`').nth(3).unwrap());
    }
    reboot(&mut masters);
    masters.wait_until_converged("a,b,c");
    assert_eq!(masters.wait_for_voters("a,b,c"), ids);
    assert_eq!(masters.etcd("c").get("kept"), "yes");
}

#[test]
fn the_state_store_gets_no_ca_until_every_volume_is_read() {
    let mut masters = Masters::on(Platform::Aws)
        .with_events()
        .with("syncInterval", "1s");
    masters.add("a", "a,b,c");
    let node = masters.node("a").clone();
    // Someone else's disk is never read, and must not be waited for.
    let mut tags = volume_tags("main", "a/a");
    tags.remove("k8s.io/etcd/main");
    masters
        .cloud()
        .attach(&masters.cloud().volume(&tags), &node, "/dev/xvdf");
    masters
        .settings
        .as_object_mut()
        .unwrap()
        .remove("stateStore");
    masters.start_agents("a");
    masters
        .agent("a")
        .wait_for_log(&["a CA that all masters share"]);
    let record = format!(
        "{}/kubeboot/etcd/main/record.yaml",
        mount_point(&masters.volume("a").id)
    );
    wait_for_mount(&node, &masters.volume("a").id);
    node.write(&record, "formatVersion: 99\n");

    masters.settings["stateStore"] = "s3://state/demo".into();
    masters.start_agents("a");
    masters
        .agent("a")
        .wait_for_log(&["record.yaml has format version 99"]);
    remedy_for(&node, "before making a CA, since it may hold one");
    assert_eq!(masters.cloud().list_objects("state").len(), 0);

    node.sh(&format!("rm {record}"));
    wait_for_file(&node, &format!("{CA}.crt"));
    assert_eq!(masters.cloud().list_objects("state"), super::STORED);
}

#[test]
fn on_aws_the_runbook_mends_a_node_that_has_another_ca() {
    let mut masters = Masters::on(Platform::Aws)
        .with("syncInterval", "2s")
        .three()
        .running();
    let ids = masters.wait_for_voters("a,b,c");
    masters.replace_node("c");
    masters
        .node("c")
        .sh("kubeboot pki init /etc/kubernetes/pki/etcd");
    masters.start("c");
    masters.wait_for_status("c", "blocked", "the volume was set up with the CA");

    let [status, export, make_directory, install, wait, members] = commands("A CA mismatch");
    let working = masters.node("a");
    let wrong = masters.node("c");
    wrong
        .run(&status)
        .expect_code(1)
        .expect_says("but the node has");
    working.sh(&format!("{export}; cp -a /root/etcd-ca /share"));
    wrong.sh(&format!(
        "cp -a /share/etcd-ca /root; {make_directory}; {install}"
    ));
    wrong.run(&wait).expect_code(0);
    wrong.run(&members).expect_code(0);
    assert_eq!(masters.wait_for_voters("a,b,c"), ids);
    masters
        .etcd("c")
        .put("the certificate of the API server", "works");
    assert_eq!(
        wrong.sh(&format!("stat -c %a {CA}.key {CA}.key.~1~")),
        "600\n600"
    );
}
