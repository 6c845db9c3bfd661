//! Names in /etc/hosts.

use super::{API_NAME, wait_until_resolving};
use crate::fixtures::*;
use crate::lab::{InstanceOptions, Lab, Node, eventually};

const MAIN_NAME: &str = "etcd-a.internal.demo.example.com";
const EVENTS_NAME: &str = "etcd-events-a.internal.demo.example.com";

/// Runs the agent until both names are in /etc/hosts, and returns that file.
fn hosts_after_a_run(node: &Node) -> String {
    let mut agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["dns: ok"]);
    eventually("the names are there", || {
        [MAIN_NAME, EVENTS_NAME].iter().all(|name| node.read("/etc/hosts").contains(name))
    });
    agent.terminate();
    node.read("/etc/hosts")
}

#[test]
fn a_bind_mounted_hosts_file_keeps_its_inode_and_every_other_byte() {
    let node = Site::metal().boot_master(1);
    let original = b"127.0.0.1\tlocalhost  \r\n# caf\xe9\n\n10.0.0.1 no-final-newline";
    node.write("/srv/hosts", original);
    node.write("/root/original", original);
    node.sh("mount --bind /srv/hosts /etc/hosts");

    hosts_after_a_run(&node);
    node.sh(&format!("cmp -n {} /root/original /srv/hosts; [[ /etc/hosts -ef /srv/hosts ]]", original.len()));
    for (name, address) in [(MAIN_NAME, node.ip().as_str()), ("no-final-newline", "10.0.0.1")] {
        assert!(node.sh(&format!("getent ahostsv4 {name}")).starts_with(address));
    }
}

#[test]
fn a_damaged_hosts_block_costs_no_line_of_anyone_else() {
    let node = Site::metal().boot_master(1);
    let intact = hosts_after_a_run(&node);
    let markers: Vec<_> = intact.lines().filter(|line| line.starts_with('#')).collect();
    let [begin, end] = markers[..] else { panic!("{intact}") };
    let (before, after) = ("10.0.0.1 before\n", "10.0.0.2 after\n");

    for damaged in [
        format!("{before}{begin}\n{after}"),
        format!("{before}{end}\n{after}"),
        format!("{end}\n{before}{begin}\n{after}"),
        format!("{begin}\n{before}{begin}\n{end}\n{after}"),
        format!("{begin}\n{end}\n{before}{begin}\n{end}\n{after}"),
    ] {
        node.write("/etc/hosts", &damaged);
        let repaired = hosts_after_a_run(&node);
        assert!(repaired.contains(before) && repaired.contains(after), "{damaged}\nbecame\n{repaired}");
        assert_eq!(repaired.matches(MAIN_NAME).count(), 1, "{repaired}");
        assert_eq!(hosts_after_a_run(&node), repaired);
    }
}

#[test]
fn an_older_tools_entry_that_shadows_ours_is_reported_with_its_line() {
    let node = Site::metal().boot_master(1);
    let theirs = format!("127.0.0.1 localhost\n# Begin host entries managed by kops\n10.77.0.99 {MAIN_NAME}\n");
    node.write("/etc/hosts", &theirs);
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["dns", "line 3 of /etc/hosts", MAIN_NAME, "10.77.0.99"]);
    assert!(node.read("/etc/hosts").starts_with(&theirs));

    node.sh("sed -i 3d /etc/hosts");
    agent.wait_for_log(&["dns: ok"]);
    wait_until_resolving(&node, MAIN_NAME, &[node.ip()]);
}

#[test]
fn a_worker_on_aws_keeps_the_api_name_pointing_at_the_current_masters() {
    let mut masters = Masters::on(Platform::Aws).with("dnsApiName", API_NAME).with("syncInterval", "1s");
    masters.add("a,b", "a,b");
    masters.start_agents("a,b");
    let worker = aws_master(masters.cloud(), 9, InstanceOptions::default());
    let _agent = worker.spawn(&format!("kubeboot run --master=false --dns-api-name {API_NAME} --sync-interval 1s"));
    for node in [&worker, masters.node("a")] {
        wait_until_resolving(node, API_NAME, &[masters.node("a").ip(), masters.node("b").ip()]);
    }

    masters.replace_node("b");
    masters.start_agents("b");
    wait_until_resolving(&worker, API_NAME, &[masters.node("a").ip(), masters.node("b").ip()]);
    assert!(masters.cloud().writes().iter().all(|call| call.node != worker.number));
}

#[test]
fn a_worker_on_metal_takes_the_masters_from_its_peers() {
    let node = Lab::new().boot(1);
    node.write(
        CONFIG,
        format!("cloud: metal\nclusterId: {CLUSTER}\ndnsApiName: {API_NAME}\npeers: {{a: 10.77.0.7, b: 'fd77::8'}}\n"),
    );
    node.run("kubeboot run --once --kubeconfig none").expect_code(0);
    wait_until_resolving(&node, API_NAME, &["10.77.0.7".into(), "fd77::8".into()]);
}
