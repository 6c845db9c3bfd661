//! Rolling a changed pod through the members.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::json;

use crate::fixtures::*;
use crate::lab::{Etcd, Writer, etcd_image, eventually};

const MEMBERS: [&str; 3] = ["a", "b", "c"];
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// Holds a connection to a member from one look to the next, since a restart can fit between two looks.
struct Probe {
    member: &'static str,
    address: SocketAddr,
    held: Option<TcpStream>,
}

impl Probe {
    fn has_been_down(&mut self) -> bool {
        let fresh = TcpStream::connect(self.address).ok();
        let earlier = std::mem::replace(&mut self.held, fresh);
        self.held.is_none() || earlier.is_some_and(is_closed)
    }
}

/// etcd sends nothing before the client's hello, so an open connection has nothing to read.
fn is_closed(connection: TcpStream) -> bool {
    connection.set_nonblocking(true).unwrap();
    let read = connection.peek(&mut [0]);
    !read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Does `work`, and returns each set of members that was down at once, in order.
fn outages_during(masters: &mut Masters, work: impl FnOnce(&mut Masters)) -> Vec<String> {
    let mut probes = MEMBERS.map(|member| Probe {
        member,
        address: SocketAddr::new(masters.node(member).ip().parse().unwrap(), Etcd::MAIN),
        held: None,
    });
    let (working, done) = mpsc::channel::<()>();
    let watcher = masters.lab.spawn_on_network(move || {
        let mut outages = Vec::new();
        let mut last_look = false;
        while !last_look {
            last_look = done.recv_timeout(LOOK_INTERVAL) != Err(RecvTimeoutError::Timeout);
            let mut down = String::new();
            for probe in &mut probes {
                if probe.has_been_down() {
                    down.push_str(probe.member);
                }
            }
            outages.push(down);
        }
        outages.retain(|down| !down.is_empty());
        outages.dedup();
        outages
    });
    work(masters);
    drop(working);
    watcher.join().unwrap()
}

fn set_image(masters: &mut Masters, image: &str) {
    masters.settings["etcdImage"] = json!(image);
    masters.start_agents("a,b,c");
}

fn runs(masters: &Masters, member: &str, line: &str) -> bool {
    masters
        .etcd(member)
        .status()
        .is_ok_and(|status| status["version"].as_str().unwrap().starts_with(line))
}

#[test]
fn on_metal_etcd_rolls_from_3_4_to_3_5_and_no_further() {
    let mut masters = on_etcd_3_4(Platform::Metal);
    is_refused(
        &mut masters,
        "lab.invalid/etcd:3.6.5",
        &["skip a minor", "to 3.5 first"],
    );
    rolls_one_at_a_time_with_the_leader_last(&mut masters);
    is_refused(&mut masters, &etcd_image("3.4"), &["downgrade"]);
    is_refused(
        &mut masters,
        "lab.invalid/etcd:3.6.5",
        &["3.5.32 or later first"],
    );
}

#[test]
fn on_aws_etcd_rolls_from_3_4_to_3_5() {
    rolls_one_at_a_time_with_the_leader_last(&mut on_etcd_3_4(Platform::Aws));
}

fn on_etcd_3_4(platform: Platform) -> Masters {
    Masters::on(platform)
        .with("etcdImage", etcd_image("3.4"))
        .three()
        .running()
}

fn rolls_one_at_a_time_with_the_leader_last(masters: &mut Masters) {
    let writer = Writer::start(masters.node("a"));
    let ids = masters.wait_for_voters("a,b,c");
    // Going by name alone would restart it first.
    masters.make_leader("a", "a,b,c");
    let outages = outages_during(masters, |masters| {
        set_image(masters, &etcd_image("3.5"));
        for member in ["b", "c", "a"] {
            eventually(&format!("{member} runs 3.5"), || {
                runs(masters, member, "3.5.")
            });
        }
    });
    assert_eq!(outages, ["b", "c", "a"]);
    masters
        .agent("a")
        .wait_for_log(&["move the leadership from a"]);
    assert_eq!(masters.wait_for_voters("a,b,c"), ids);
    masters.wait_until_converged("a,b,c");
    MEMBERS
        .iter()
        .for_each(|member| writer.expect_all_in(&masters.etcd(member)));
}

#[test]
fn the_turn_stays_with_a_member_that_kubelet_has_started_from_the_earlier_manifest() {
    let mut masters = on_etcd_3_4(Platform::Metal);
    masters.make_leader("c", "a,b,c");
    masters.settings["etcdImage"] = json!(etcd_image("3.5"));
    masters.stop_agents("b");
    masters.start_agents("a,c");
    masters.agent("a").wait_for_log(&["the trial is over"]);
    masters.agent("a").wait_for_log(&["the agent of b answers"]);

    // With no new link to prompt it, kubelet reads the manifest only at its next scan.
    let node = masters.node("a").clone();
    node.sh("mount -o bind,ro /etc/kubernetes/manifests /etc/kubernetes/manifests");
    let outages = outages_during(&mut masters, |masters| {
        masters.start_agents("b");
        masters.agent("a").wait_for_log(&["let the next member"]);
        assert!(runs(masters, "a", "3.5."));
        node.sh("umount /etc/kubernetes/manifests");
        eventually("c runs 3.5", || runs(masters, "c", "3.5."));
    });
    assert_eq!(outages, ["a", "b", "c"]);
}

fn is_refused(masters: &mut Masters, image: &str, why: &[&str]) {
    let before = masters.etcd_processes("a,b,c");
    set_image(masters, image);
    for member in MEMBERS {
        masters
            .agent(member)
            .wait_for_log(&[&["etcd/main", "blocked"], why].concat());
        assert!(!masters.node(member).read(MAIN_LINK).contains(image));
    }
    assert_eq!(masters.etcd_processes("a,b,c"), before);
}

#[test]
fn a_pod_that_does_not_come_up_is_taken_back_and_the_roll_stops() {
    let mut masters = Masters::on(Platform::Metal)
        .with("etcdRestartTimeout", "12s")
        .three()
        .running();
    let writer = Writer::start(masters.node("a"));
    masters.make_leader("c", "a,b,c");
    let outages = outages_during(&mut masters, |masters| {
        // The trial has no TLS, so it passes. No handshake works with these keys.
        let keys = json!({"tls-max-version": "TLS1.2", "cipher-suites": ["TLS_RSA_WITH_AES_128_GCM_SHA256"]});
        masters.settings["etcdClusters"] = json!({"main": {"extraConfig": keys}});
        masters.start_agents("a,b,c");
        masters
            .agent("a")
            .wait_for_log(&["blocked", "the roll is stopped"]);
        masters
            .agent("b")
            .wait_for_log(&["waiting", "the failed restart of a"]);
        masters.wait_for_voters("a,b,c");

        masters.settings["etcdClusters"] = json!({});
        masters.start_agents("a,b,c");
        masters.wait_until_converged("a,b,c");
    });
    assert_eq!(outages, ["a"]);
    writer.expect_all_in(&masters.etcd("a"));
}

#[test]
fn a_pod_of_the_first_release_stays_through_restarts_that_follow_each_other_closely() {
    let mut masters = Masters::on(Platform::Metal);
    masters.add("a", "a");
    let node = masters.node("a").clone();
    masters.start_agents("a");
    wait_for_file(&node, MAIN_LINK);
    let as_released =
        "s|: v2-|: v1-|; s|/etc/kubernetes/etcd-hosts|/etc/hosts|; s|etcd-hosts|hosts|";
    node.sh(&format!(
        "sed -i --follow-symlinks '{as_released}' {MAIN_LINK}"
    ));
    masters.start_kubelets("a");
    masters.wait_for_status("a", "ok", "voters: a");
    let pod = pod_uids(&node, "etcd");

    for quota in [1_000_000_001, 1_000_000_002, 1_000_000_003] {
        masters.settings["etcdClusters"] = json!({"main": {"quotaBytes": quota}});
        masters.start_agents("a");
        masters.agent("a").wait_for_log(&["let the next member"]);
        let metrics = node.fetch(3980, "/metrics").unwrap();
        let in_use = format!("etcd_server_quota_backend_bytes {:e}", quota as f64);
        assert!(metrics.contains(&in_use.replace("e9", "e+09")), "{in_use}");
    }
    assert_eq!(pod_uids(&node, "etcd"), pod);
    node.sh("grep etcd-hosts /proc/$(pgrep -x etcd)/mountinfo");
}

#[test]
fn etcd_is_not_stopped_while_no_kubelet_could_start_it_again() {
    let mut masters = Masters::on(Platform::Metal);
    masters.add("a", "a");
    let mut masters = masters.running();
    let process = masters.etcd_processes("a");
    masters.node("a").sh("kill -KILL $(pgrep -x kubelet)");
    masters.settings["etcdClusters"] = json!({"main": {"quotaBytes": 1 << 30}});
    masters.start_agents("a");
    masters.agent("a").wait_for_log(&["is kubelet running?"]);
    assert_eq!(masters.etcd_processes("a"), process);
}

#[test]
fn without_the_runtimes_socket_a_restart_replaces_the_pod() {
    let mut masters = Masters::on(Platform::Metal);
    masters.add("a", "a");
    let mut masters = masters.running();
    masters.etcd("a").put("kept", "yes");
    // kubelet keeps the connection that it has.
    masters
        .node("a")
        .sh("mv /run/containerd/containerd.sock{,.moved}");
    masters.settings["etcdClusters"] = json!({"main": {"quotaBytes": 1 << 30}});
    masters.start_agents("a");
    masters.agent("a").wait_for_log(&["the pod cannot stay"]);
    masters.agent("a").wait_for_log(&["let the next member"]);
    assert_eq!(masters.etcd("a").get("kept"), "yes");
}

#[test]
fn a_single_master_goes_to_a_lower_patch_with_etcds_checks_on_and_its_exit_is_read_from_any_log_directory()
 {
    let mut masters = Masters::on(Platform::Metal).with("etcdImage", etcd_image("3.5"));
    masters.add("a", "a");
    let node = masters.node("a").clone();
    node.sh("mkdir -p /srv/pod-logs; echo 'podLogsDir: /srv/pod-logs' >>/etc/kubelet.yaml");
    let mut masters = masters.running();
    masters.etcd("a").put("kept", "yes");

    let lower = "lab.invalid/etcd:3.5.10";
    node.sh(&format!(
        "ctr -n k8s.io images tag {} {lower}",
        etcd_image("3.5")
    ));
    masters.settings["etcdImage"] = json!(lower);
    masters.start_agents("a");
    masters
        .agent("a")
        .wait_for_log(&["let the next member restart"]);
    assert!(node.read(MAIN_LINK).contains(lower));
    assert_eq!(masters.etcd("a").get("kept"), "yes");
    let log = node.sh("cat /srv/pod-logs/*/etcd/*.log");
    for sign in [
        "initial corruption checking passed",
        r#""compact-check-time-enabled":true"#,
    ] {
        assert!(log.contains(sign), "no {sign} in {log}");
    }

    // etcd refuses a data directory that has this name in it.
    node.sh(&format!(
        "touch {}/proxy; kill -KILL $(pgrep -x etcd)",
        masters.data_dir("a")
    ));
    masters
        .agent("a")
        .wait_for_log(&["etcd/main", "invalid datadir"]);
}
