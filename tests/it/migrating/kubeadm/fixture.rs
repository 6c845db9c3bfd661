//! Masters with kubeadm's stacked etcd.

use serde_json::Value;

use crate::{
    fixtures::{CLUSTER, CONFIG, KUBEADM_CONFIG},
    lab::{Etcd, Kubernetes, Lab, Node, Output, eventually, usual_etcd_image},
};

pub const MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
const IGNORED: &str = "--ignore-preflight-errors=all";
const CLIENT_PORT: u16 = 2379;

/// Boots a machine for kubeadm, whose API's name leads to node 1.
pub fn boot(lab: &Lab, number: u8, kubernetes: Kubernetes) -> Node {
    let node = lab.boot(number);
    node.bake(kubernetes);
    node.sh(&format!("echo '10.77.0.1 api.{CLUSTER}' >>/etc/hosts"));
    node.write(
        CONFIG,
        format!("cloud: metal\nmaster: true\nclusterId: {CLUSTER}\n"),
    );
    node
}

/// Runs `kubeadm init`, and leaves the keys for other masters in /share/pki.
pub fn init(node: &Node) {
    let image = usual_etcd_image();
    let (_, tag) = image.rsplit_once(':').unwrap();
    let local = format!(
        "{{imageTag: '{tag}', extraArgs: [{{name: quota-backend-bytes, value: '209715200'}}]}}"
    );
    node.sh(&format!(
        "version=$(kubeadm version -o short)
         sed -i \"/^kind: ClusterConfiguration/a kubernetesVersion: $version\\ncontrolPlaneEndpoint: api.{CLUSTER}\\netcd: {{local: {local}}}\" {KUBEADM_CONFIG}
         kubeadm init --config {KUBEADM_CONFIG} {IGNORED}
         mkdir -p /share/pki; cd /etc/kubernetes/pki; cp --parents ca.* sa.* front-proxy-ca.* etcd/ca.* /share/pki"
    ));
    wait_for_mirror_pod(node);
}

/// `kubeadm init` ends by restarting kubelet, which is slow to restart etcd until it has seen this.
fn wait_for_mirror_pod(node: &Node) {
    eventually("kubelet has etcd's mirror pod", || {
        node.run(
            r#"pid=$(pgrep -x kubelet)
               grep " $pid kubelet.go.*SyncLoop ADD.* source=.api.*/etcd-" /var/log/kubelet.log"#,
        )
    });
}

/// Runs `kubeadm join` for a further control plane.
pub fn join(node: &Node, first: &Node) -> Output {
    let command = first.sh("kubeadm token create --print-join-command");
    copy_keys(node);
    node.run(&format!("{command} --control-plane {IGNORED}"))
        .expect_code(0)
}

pub fn copy_keys(node: &Node) {
    node.sh("mkdir -p /etc/kubernetes/pki; cp -r /share/pki/* /etc/kubernetes/pki");
}

pub fn kubectl(node: &Node, arguments: &str) -> Output {
    let server = node.ip();
    node.run(&format!("kubectl --kubeconfig /etc/kubernetes/admin.conf --server https://{server}:6443 --request-timeout 20s {arguments}"))
}

/// The key `etcd` of kubeadm's configuration in the cluster.
pub fn configured_etcd(node: &Node) -> Value {
    let text = kubectl(
        node,
        "-n kube-system get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration}",
    )
    .text();
    serde_yaml::from_str::<Value>(&text).unwrap()["etcd"].take()
}

pub fn etcd(node: &Node) -> Etcd {
    node.etcd(CLIENT_PORT)
}

/// Each member's ID, name and URLs.
pub fn members(node: &Node) -> String {
    eventually("the members are listed", || {
        etcd(node).etcdctl("member list")
    })
    .text()
}

pub fn adopt(node: &Node) -> Output {
    node.run(&format!("kubeboot adopt kubeadm --confirm {CLUSTER}"))
}

pub fn release(node: &Node) -> Output {
    node.run(&format!("kubeboot release --confirm {CLUSTER}"))
}

pub fn is_adopted(node: &Node) -> bool {
    node.run(&format!("test -L {MANIFEST}")).succeeded()
}
