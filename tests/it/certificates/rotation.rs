//! `kubeboot pki rotate`. The test of it under a whole control plane is in `control_plane::slow`.

use std::time::Duration;

use serde_json::Value;

use super::STORED;
use crate::fixtures::*;
use crate::lab::{Etcd, Node, Output, eventually, eventually_within};

const CLIENT: &str = "/etc/kubernetes/pki/apiserver-etcd-client";

fn rotate() -> String {
    format!("pki rotate --confirm {CLUSTER}")
}

/// As the state store and the volumes hold it.
fn host_ca(node: &Node) -> String {
    node.sh(&format!("cat {CA}.crt {CA}.key"))
}

fn stored_ca(masters: &Masters) -> String {
    let object = masters.cloud().get_object(&format!("state/{}", STORED[0]));
    String::from_utf8(object.unwrap()).unwrap().trim().into()
}

#[test]
fn the_ca_is_replaced_although_the_command_is_killed_and_a_master_is_lost() {
    let masters = Masters::on(Platform::Aws).with_events().three();
    let a = masters.node("a").clone();
    let recipient = a.sh("age-keygen 2>/dev/null | age-keygen -y");
    let mut masters = masters
        .with("etcdBackupStore", "file:///share/backups")
        .with("etcdBackupRecipients", [recipient])
        .running();
    masters.wait_until_converged("a,b,c");
    masters.etcd("a").put("before", "kept");
    a.sh(&format!(
        "mkdir /share/old; cp {CA}.* {CLIENT}.* /share/old"
    ));
    let old = host_ca(&a);
    a.sh("kubeboot pki reader /share/old/reader.pem");
    eventually("the reader is heard", || {
        list_members_as(&masters, "/share/old/reader.pem")
    });

    let watcher = a.spawn("kubeboot status --cluster --watch -o json");
    nothing_begins_unconfirmed_or_without_a_master(&mut masters);
    let backup = a.sh("kubeboot backup create main");
    nothing_is_signed_until_every_api_server_trusts_the_new_ca(&masters);
    a_master_that_is_off_is_waited_for(&mut masters);

    let new = host_ca(&a);
    assert_eq!(new.matches("BEGIN CERTIFICATE").count(), 1);
    assert!(!new.contains(old.lines().nth(1).unwrap()));
    assert_eq!(stored_ca(&masters), new);
    for member in ["a", "b", "c"] {
        let node = masters.node(member);
        assert_eq!(host_ca(node), new);
        let read = masters.etcd(member).etcdctl("get before");
        read.expect_says("kept");
        for port in [Etcd::MAIN, Etcd::EVENTS] {
            assert!(node.etcd(port).is_serving());
            assert!(!is_old_client_heard(node, port), "{member}:{port}");
        }
    }
    let verify = format!("backup verify main {backup}");
    masters.kubeboot("c", &verify).expect_code(0);
    eventually("a watch from before the rotation is heard", || {
        let lines = watcher.logs();
        let latest = lines.lines().last().unwrap_or_default();
        serde_json::from_str::<Value>(latest).is_ok_and(|view| view["result"] == "converged")
    });
    a_reader_needs_a_new_certificate(&masters);
    a_node_image_with_the_old_ca_is_corrected(&mut masters, &new);
}

#[test]
fn a_master_that_was_retired_during_a_rotation_does_not_take_the_others_for_gone() {
    let mut masters = Masters::on(Platform::Metal).three().running();
    masters.wait_until_converged("a,b,c");
    let begin = format!("{} --timeout 1s", rotate());
    masters.kubeboot("a", &begin).expect_code(1);
    let view = masters.kubeboot("a", "status --cluster --wait");
    view.expect_says("the CA is being rotated");

    masters.power_off("c");
    let retire = format!("retire c --confirm {CLUSTER}");
    eventually("c is retired", || masters.kubeboot("a", &retire));
    rotate_ca(masters.node("a"));
    masters.node("c").boot();
    masters.start("c");
    masters.wait_for_status("c", "waiting", "it is alive, but a certificate");
    let recover = format!("etcd recover main --gone a,b --confirm {CLUSTER}");
    let refusal = masters.kubeboot("c", &recover).expect_code(1);
    refusal.expect_says("which may be serving");
}

fn nothing_begins_unconfirmed_or_without_a_master(masters: &mut Masters) {
    let before = stored_ca(masters);
    masters.kubeboot("a", "pki rotate").expect_code(2);
    masters
        .kubeboot("a", "pki rotate --dry-run")
        .expect_code(0)
        .expect_says("would: have every master sign with the new CA");
    masters.stop_agents("c");
    masters
        .kubeboot("a", &rotate())
        .expect_code(1)
        .expect_says("nothing was changed")
        .expect_says("c: its agent does not answer");
    assert_eq!(stored_ca(masters), before);
    assert_eq!(host_ca(masters.node("a")), before);
    masters.start_agents("c");
    masters.wait_until_converged("a,b,c");
}

fn nothing_is_signed_until_every_api_server_trusts_the_new_ca(masters: &Masters) {
    let a = masters.node("a");
    masters.node("c").start_api_server();
    let mut command = a.spawn(&format!("kubeboot {}", rotate()));
    eventually_within(Duration::from_secs(300), "c's etcds have restarted", || {
        command.logs().contains("c: its API server has not read")
    });
    masters.agent("b").wait_for_log(&["is being rotated"]);
    command.kill();
    assert_eq!(stored_ca(masters), host_ca(a));
    assert_eq!(a.read(&format!("{CA}.key")), a.read("/share/old/ca.key"));
    eventually("the old CA is still trusted", || {
        is_old_client_heard(a, Etcd::MAIN)
    });
    a_client_of_etcd_is_given_no_key(a);
}

fn a_client_of_etcd_is_given_no_key(a: &Node) {
    a.sh("kubeboot pki init /root/other");
    let other = a.sh("cat /root/other/ca.crt /root/other/ca.key");
    let ask = format!(
        "curl -sm 20 --cacert {CA}.crt --cert {CLIENT}.crt --key {CLIENT}.key --data-binary @- \
         https://{}:3984/v1/ca-rotation/main",
        host_name("a")
    );
    let answer = a.run_with_input(&ask, serde_json::json!({"ca": other}).to_string());
    assert_eq!(answer.text(), "the caller does not hold this master's CA");
}

fn a_master_that_is_off_is_waited_for(masters: &mut Masters) {
    masters.power_off("c");
    masters
        .kubeboot("b", &format!("{} --timeout 1s", rotate()))
        .expect_code(1)
        .expect_says("c: its agent does not answer")
        .expect_says("run this again");
    masters.replace_node("c");
    masters.start("c");
    rotate_ca(masters.node("b"));
}

/// Asks b's agent from a, with a reader's file.
fn list_members_as(masters: &Masters, reader: &str) -> Output {
    let peer = masters.node("b").ip();
    let command = format!("etcd members main --peers {peer} --reader-cert {reader}");
    masters.kubeboot("a", &command)
}

fn a_reader_needs_a_new_certificate(masters: &Masters) {
    list_members_as(masters, "/share/old/reader.pem")
        .expect_code(1)
        .expect_says("from before the CA was replaced, must be issued again");
    masters.node("a").sh("kubeboot pki reader /root/reader.pem");
    eventually("the new reader is heard", || {
        list_members_as(masters, "/root/reader.pem")
    })
    .expect_says(" leader ");
}

fn a_node_image_with_the_old_ca_is_corrected(masters: &mut Masters, new: &str) {
    masters.stop_agents("b");
    let processes = masters.etcd_processes("a,b,c");
    let b = masters.node("b").clone();
    b.sh(&format!("cp /share/old/ca.* $(dirname {CA})"));
    masters.start_agents("b");
    masters.agent("b").wait_for_log(&["etcd/main: ok"]);
    eventually("the host has the new CA", || host_ca(&b) == new);
    assert_eq!(masters.etcd_processes("a,b,c"), processes);
}

/// The client trusts the present CA, and shows a certificate from the old one.
fn is_old_client_heard(node: &Node, port: u16) -> bool {
    let client = "/share/old/apiserver-etcd-client";
    let ask = format!(
        "curl -fsm 20 --cacert {CA}.crt --cert {client}.crt --key {client}.key \
         https://127.0.0.1:{port}/version"
    );
    node.run(&ask).succeeded()
}
