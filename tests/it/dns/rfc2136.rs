//! Dynamic updates, against BIND.

use serde_json::json;

use super::{API_NAME, wait_until_resolving};
use crate::fixtures::*;
use crate::lab::{Lab, Node};

const SERVER: u8 = 20;

/// The server, and the path of its key.
fn name_server(lab: &Lab) -> (Node, &'static str) {
    let server = lab.boot(SERVER);
    let key = server.start_name_server("example.com");
    (server, key)
}

pub fn ask(server: &Node, node: &Node) {
    node.write("/etc/resolv.conf", format!("nameserver {}\n", server.ip()));
}

/// How many update requests BIND has logged, those that changed nothing included.
fn updates(server: &Node) -> String {
    server.sh("grep -c 'updating zone' /var/log/named.log || true")
}

/// Boots three masters that keep their names and the API's in BIND, and that server.
pub fn three_with_bind(masters: Masters) -> (Masters, Node) {
    let mut masters = masters
        .with("dns", "rfc2136")
        .with("dnsApiName", API_NAME)
        .three();
    let (server, key) = name_server(&masters.lab);
    (
        masters.settings["dnsServer"],
        masters.settings["dnsTsigKeyFile"],
    ) = (json!(server.ip()), json!(key));
    ["a", "b", "c"]
        .iter()
        .for_each(|member| ask(&server, masters.node(member)));
    (masters, server)
}

#[test]
fn three_masters_find_each_other_through_bind_and_follow_a_new_address() {
    let (masters, server) = three_with_bind(Masters::on(Platform::Metal));
    let mut masters = masters.running();
    let ids = masters.wait_for_voters("a,b,c");
    assert!(
        !masters
            .node("a")
            .read("/etc/hosts")
            .contains(&host_name("b"))
    );

    masters.replace_node("c");
    ask(&server, masters.node("c"));
    masters.start_kubelets("c");
    masters.start_agents("a,b,c");
    assert_eq!(masters.wait_for_voters("a,b,c"), ids);
    wait_until_resolving(
        masters.node("a"),
        &host_name("c"),
        &[masters.node("c").ip()],
    );
    wait_until_resolving(
        masters.node("a"),
        API_NAME,
        &["a", "b", "c"].map(|member| masters.node(member).ip()),
    );
    masters.wait_until_converged("a,b,c");

    let before = updates(&server);
    masters.start_agents("a");
    masters.agent("a").wait_for_log(&["dns: ok"]);
    assert_eq!(updates(&server), before);
    assert!(!server.read("/var/log/named.log").contains("XFR"));
}

#[test]
fn three_masters_form_a_cluster_over_ipv6() {
    let masters = Masters::on(Platform::Metal).with("dns", "rfc2136").three();
    let (server, key) = name_server(&masters.lab);
    let _agents = ["a", "b", "c"].map(|member| {
        let node = masters.node(member);
        masters.write_config(member);
        node.sh(&format!("sed -i s/10.77.0./fd77::/ {CONFIG}"));
        ask(&server, node);
        node.start_kubelet();
        node.spawn(&format!(
            "kubeboot run --dns-server [{}]:53 --dns-tsig-key-file {key}",
            server.ipv6()
        ))
    });
    masters.wait_for_voters("a,b,c");
    wait_until_resolving(
        masters.node("a"),
        &host_name("b"),
        &[masters.node("b").ipv6()],
    );
}

#[test]
fn a_wrong_key_and_a_shadowing_hosts_entry_are_each_reported() {
    let site = Site::metal();
    let (server, key) = name_server(&site.lab);
    let node = site.boot_master(1);
    ask(&server, &node);
    node.sh(&format!(
        r#"sed 's|secret ".*"|secret "'$(openssl rand -base64 32)'"|' {key} >/root/key"#
    ));
    let agent = node.spawn(&format!(
        "kubeboot run --dns rfc2136 --dns-server {} --dns-tsig-key-file /root/key",
        server.ip()
    ));
    agent.wait_for_log(&["dns", "failed", &server.ip(), "key"]);

    node.sh(&format!(
        "echo 10.77.0.99 {} >>/etc/hosts; cp {key} /root/key",
        host_name("a")
    ));
    wait_until_resolving(&node, &host_name("events-a"), &[node.ip()]);
    agent.wait_for_log(&["dns", "line 3 of /etc/hosts", "10.77.0.99"]);
    let secret = node.sh(&format!(r#"sed -n 's|.*secret "\(.*\)";|\1|p' {key}"#));
    assert!(!agent.logs().contains(&secret));
}
