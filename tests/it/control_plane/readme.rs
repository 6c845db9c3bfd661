//! The README's first example, as it is printed.

use crate::fixtures::*;
use crate::lab::{Kubernetes, Lab, Node, etcd_image, eventually};

const README: &str = include_str!("../../../README.md");

/// The lab's own settings for kubelet, which the example has no `kubeadmConfig` to carry.
const KUBELET_FLAGS: &str = "--cgroup-driver=cgroupfs --cgroups-per-qos=false \
    --enforce-node-allocatable= --protect-kernel-defaults --oom-score-adj=0 \
    --make-iptables-util-chains=false --fail-swap-on=false \
    --eviction-hard=memory.available<1Mi --image-gc-high-threshold=100";

/// The node has no registry, so the lab's images take the default names.
fn give_images_their_default_names(node: &Node) {
    node.sh(&format!(
        "tag() {{ ctr -n k8s.io images tag $1 $2; }}
         tag {} gcr.io/etcd-development/etcd:v3.5.33
         for image in kube-{{apiserver,controller-manager,scheduler}}:$(kubeadm version -o short); do
           tag lab.invalid/$image registry.k8s.io/$image
         done",
        etcd_image("3.5")
    ));
}

fn first_example() -> &'static str {
    let (_, rest) = README.split_once("```yaml\n").unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn the_first_example_gives_a_cluster_that_kubectl_can_use() {
    let lab = Lab::new();
    let node = lab.boot(1);
    lab.disk("main").plug(&node, "/dev/xvdu");
    lab.disk("events").plug(&node, "/dev/xvdv");
    node.bake(Kubernetes::Current);
    give_images_their_default_names(&node);
    let flags = format!("KUBELET_EXTRA_ARGS='{KUBELET_FLAGS}'\n");
    node.write("/etc/default/kubelet", flags);
    // A real host has /srv, and lets kubelet make the controller manager's directory in /usr.
    node.sh("mkdir /srv; mount -t tmpfs libexec /usr/libexec");
    node.write(CONFIG, first_example());

    node.run("kubeboot plan").expect_says("format");
    let _agent = node.spawn("kubeboot run");
    node.run("kubeboot status --wait").expect_code(0);
    let kubectl = README.lines().find(|line| line.contains("  kubectl "));
    let get_nodes = kubectl.unwrap().trim();
    node.run(get_nodes).expect_code(0).expect_says(&node.name());
    eventually("the Node is Ready", || node.run(get_nodes).says(" Ready "));
}
