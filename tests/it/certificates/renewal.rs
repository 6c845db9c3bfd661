//! Certificates that run out.

use std::thread::sleep;
use std::time::Duration;

use crate::fixtures::*;
use crate::lab::{Etcd, eventually, throughout};

/// The last third, in which a certificate is renewed, must outlast a slow pass: one that waits for
/// a dead peer.
const LIFETIME: Duration = Duration::from_secs(45);
const CLIENT: &str = "/etc/kubernetes/pki/apiserver-etcd-client.crt";

#[test]
fn certificates_renew_under_a_running_etcd_and_expired_ones_are_reissued_at_boot() {
    let lifetime = format!("{}s", LIFETIME.as_secs());
    let mut masters = Masters::on(Platform::Metal)
        .with("certificateLifetime", lifetime)
        .three()
        .running();
    let certificates = |masters: &Masters, member| {
        let node = masters.node(member);
        let served = |port| served_certificate(node, port, &format!("{CA}.crt"));
        [served(Etcd::MAIN), served(2380), node.read(CLIENT)]
    };
    let first = certificates(&masters, "a");
    let processes = masters.etcd_processes("a,b");
    masters.make_leader("a", "a,b,c");
    masters.power_off("c");

    // Each check is a new handshake, and needs both members.
    throughout(LIFETIME, "the cluster serves", || {
        sleep(Duration::from_secs(1));
        masters.etcd("a").etcdctl("get health")
    });
    for (old, new) in first.iter().zip(certificates(&masters, "a")) {
        assert_ne!(*old, new);
    }
    assert_eq!(masters.etcd_processes("a,b"), processes);

    let c = masters.node("c").clone();
    c.boot();
    c.run(&format!("openssl x509 -checkend 0 -in {CLIENT}"))
        .expect_code(1);
    for other in ["a", "b"] {
        c.partition_from(masters.node(other));
    }
    masters.start("c");
    eventually("c has new certificates without any peer", || {
        c.run(&format!("openssl x509 -checkend 0 -in {CLIENT}"))
    });
    masters.agent("c").wait_for_log(&["etcd/main", "expired"]);
    c.heal();
    masters.wait_for_voters("a,b,c");
    masters.agent("c").wait_for_log(&["etcd/main: ok"]);
}
