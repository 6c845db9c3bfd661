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
        [MAIN_NAME, EVENTS_NAME]
            .iter()
            .all(|name| node.read("/etc/hosts").contains(name))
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
    node.sh(&format!(
        "cmp -n {} /root/original /srv/hosts; [[ /etc/hosts -ef /srv/hosts ]]",
        original.len()
    ));
    for (name, address) in [
        (MAIN_NAME, node.ip().as_str()),
        ("no-final-newline", "10.0.0.1"),
    ] {
        assert!(
            node.sh(&format!("getent ahostsv4 {name}"))
                .starts_with(address)
        );
    }
}

#[test]
fn a_damaged_hosts_block_costs_no_line_of_anyone_else() {
    let node = Site::metal().boot_master(1);
    let intact = hosts_after_a_run(&node);
    let markers: Vec<_> = intact
        .lines()
        .filter(|line| line.starts_with('#'))
        .collect();
    let [begin, end] = markers[..] else {
        panic!("{intact}")
    };
    let before = "10.0.0.1 before\n";
    let after = "10.0.0.2 after\n";

    for damaged in [
        format!("{before}{begin}\n{after}"),
        format!("{before}{end}\n{after}"),
        format!("{end}\n{before}{begin}\n{after}"),
        format!("{begin}\n{before}{begin}\n{end}\n{after}"),
        format!("{begin}\n{end}\n{before}{begin}\n{end}\n{after}"),
    ] {
        node.write("/etc/hosts", &damaged);
        let repaired = hosts_after_a_run(&node);
        assert!(
            repaired.contains(before) && repaired.contains(after),
            "{damaged}\nbecame\n{repaired}"
        );
        assert_eq!(repaired.matches(MAIN_NAME).count(), 1, "{repaired}");
        assert_eq!(hosts_after_a_run(&node), repaired);
    }
}

#[test]
fn an_older_tools_entry_that_shadows_ours_is_reported_with_its_line() {
    let node = Site::metal().boot_master(1);
    let theirs = format!(
        "127.0.0.1 localhost\n# Begin host entries managed by kops\n10.77.0.99 {MAIN_NAME}\n"
    );
    node.write("/etc/hosts", &theirs);
    let agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["dns", "line 3 of /etc/hosts", MAIN_NAME, "10.77.0.99"]);
    assert!(node.read("/etc/hosts").starts_with(&theirs));

    node.sh("sed -i 3d /etc/hosts");
    agent.wait_for_log(&["dns: ok"]);
    wait_until_resolving(&node, MAIN_NAME, &[node.ip()]);
}

#[test]
fn a_replaced_hosts_file_reaches_a_running_etcd_and_an_older_pod_that_misses_it_is_reported() {
    let mut masters = Masters::on(Platform::Metal)
        .with("syncInterval", "2s")
        .three();
    masters.start("a,b");
    masters.start_agents("c");
    let a = masters.node("a").clone();
    let c = masters.node("c").clone();
    wait_for_file(&c, MAIN_LINK);
    // As the first release wrote it.
    c.sh(&format!("sed -i --follow-symlinks 's|: v2-|: v1-|; s|/etc/kubernetes/etcd-hosts|/etc/hosts|' {MAIN_LINK}"));
    let older_pod = c.read(MAIN_LINK);
    masters.start_kubelets("c");
    masters.wait_for_voters("a,b,c");
    masters.wait_until_converged("c");
    let processes = masters.etcd_processes("a,b,c");
    let etcd_sees_the_new_file =
        |node: &Node| node.run("grep newcomer /proc/$(pgrep -x etcd)/root/etc/hosts");

    for node in [&a, &c] {
        node.sh("sed -i '/kubeboot/d; 1i 10.0.0.9 newcomer' /etc/hosts");
    }
    eventually("a's etcd sees the new file", || etcd_sees_the_new_file(&a));
    a.sh(&format!(
        "grep {} /proc/{}/root/etc/hosts",
        host_name("b"),
        processes[0]
    ));
    masters.wait_until_converged("a");
    masters
        .agent("c")
        .wait_for_log(&["dns: blocked", "replaced under the running etcd of main"]);
    assert_eq!(masters.etcd_processes("a,b,c"), processes);

    let remedy = eventually("the remedy is given", || {
        plan(&c, "")
            .conditions
            .into_iter()
            .find(|found| found.subject == "dns")
            .map(|found| found.remedy)
    });
    c.sh(remedy.split('`').nth(1).unwrap());
    eventually("c's etcd sees the new file", || etcd_sees_the_new_file(&c));
    masters.wait_until_converged("c");
    assert_eq!(c.read(MAIN_LINK), older_pod);
}

#[test]
fn a_worker_on_aws_keeps_the_api_name_pointing_at_the_current_masters() {
    let mut masters = Masters::on(Platform::Aws)
        .with("dnsApiName", API_NAME)
        .with("syncInterval", "1s");
    masters.add("a,b", "a,b");
    masters.start_agents("a,b");
    let worker = aws_master(masters.cloud(), 9, InstanceOptions::default());
    let _agent = worker.spawn(&format!(
        "kubeboot run --master=false --dns-api-name {API_NAME} --sync-interval 1s"
    ));
    for node in [&worker, masters.node("a")] {
        wait_until_resolving(
            node,
            API_NAME,
            &[masters.node("a").ip(), masters.node("b").ip()],
        );
    }

    masters.replace_node("b");
    masters.start_agents("b");
    wait_until_resolving(
        &worker,
        API_NAME,
        &[masters.node("a").ip(), masters.node("b").ip()],
    );
    assert!(
        masters
            .cloud()
            .writes()
            .iter()
            .all(|call| call.node != worker.number)
    );
}

#[test]
fn a_worker_on_metal_takes_the_masters_from_its_peers() {
    let node = Lab::new().boot(1);
    node.write(
        CONFIG,
        format!("cloud: metal\nclusterId: {CLUSTER}\ndnsApiName: {API_NAME}\npeers: {{a: 10.77.0.7, b: 'fd77::8'}}\n"),
    );
    node.run("kubeboot run --once --kubeconfig none")
        .expect_code(0);
    wait_until_resolving(&node, API_NAME, &["10.77.0.7".into(), "fd77::8".into()]);
}
