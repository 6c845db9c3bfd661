//! Three kubeadm masters, of which at most one may ever be away.

use std::thread;

use super::fixture::*;
use crate::{
    fixtures::{ApiWriter, CONFIG, wait_for_status},
    lab::{Kubernetes, Lab, eventually},
};

#[test]
#[ignore = "slow"]
fn slow_three_are_adopted_in_turn_take_in_a_blank_replacement_and_are_released() {
    let lab = Lab::new();
    let nodes = [1, 2, 3].map(|number| boot(&lab, number, Kubernetes::Current));
    let [one, two, three] = &nodes;
    init(one);
    join(two, one);
    join(three, one);
    let (before, local) = (members(one), configured_etcd(one));

    three.sh("pkill -STOP -x etcd");
    adopt(one).expect_code(1).expect_says("nothing was changed");
    three.sh("pkill -CONT -x etcd");
    for node in &nodes {
        eventually("all are well", || {
            node.run("kubeboot adopt kubeadm --dry-run")
        });
    }

    // Two operators begin at once, and each tries again until it is their turn.
    let writer = ApiWriter::start(&lab, &[one, two, three]);
    let mut agents = Vec::from_iter(nodes.iter().map(|node| node.spawn("kubeboot run")));
    thread::scope(|scope| {
        for node in [one, two] {
            scope.spawn(|| eventually("it is adopted", || adopt(node)));
        }
    });
    adopt(three).expect_code(0);
    assert_eq!(writer.stop("three masters, adopting")["twoAwayMs"], 0);
    for node in &nodes {
        wait_for_status(node, "etcd/main", "ok", "voters: n1, n2, n3");
    }
    assert_eq!(members(one), before);
    kubectl(one, "create configmap kept").expect_code(0);

    agents.pop();
    three.destroy();
    kubectl(one, "delete node n3").expect_code(0);
    let four = &boot(&lab, 4, Kubernetes::Current);
    let peers = "peers: {n1: 10.77.0.1, n2: 10.77.0.2, n3: 10.77.0.4}\n";
    for (node, agent) in [one, two].into_iter().zip(&mut agents) {
        agent.terminate();
        node.write(CONFIG, node.read(CONFIG) + peers);
        *agent = node.spawn("kubeboot run");
    }
    lab.disk("main").plug(four, "/dev/main");
    let volumes =
        "volumes: [{id: main, device: /dev/main, tags: {k8s.io/etcd/main: 'n3/n1,n2,n3'}}]\n";
    four.write(CONFIG, four.read(CONFIG) + peers + volumes);
    copy_keys(four);
    four.start_kubelet();
    let _agent = four.spawn("kubeboot run");
    wait_for_status(four, "etcd/main", "ok", "voters: n1, n2, n3");
    assert!(members(one).contains("https://10.77.0.4:2380"));
    four.sh("pkill -x kubelet");
    // The manual names this check.
    join(four, one).expect_says("FileAvailable--etc-kubernetes-manifests-etcd.yaml");
    eventually("its API server has the data", || {
        kubectl(four, "get configmap kept")
    });

    let replaced = members(one);
    eventually("all are well", || four.run("kubeboot release --dry-run"));
    let writer = ApiWriter::start(&lab, &[one, two, four]);
    for node in [four, two, one] {
        assert!(configured_etcd(one)["local"].is_null());
        release(node).expect_code(0);
        assert!(!is_adopted(node));
    }
    assert_eq!(writer.stop("three masters, releasing")["twoAwayMs"], 0);
    assert_eq!((members(one), configured_etcd(one)), (replaced, local));
}
