use super::{Node, Output, eventually};

/// etcdctl on a node, speaking to the member there.
pub struct Etcd {
    node: Node,
    port: u16,
    ca: String,
}

impl Etcd {
    pub const MAIN: u16 = 4001;
    pub const EVENTS: u16 = 4002;

    pub(super) fn new(node: &Node, port: u16) -> Self {
        let (node, ca) = (node.clone(), "/etc/kubernetes/pki/etcd/ca.crt".into());
        Self { node, port, ca }
    }

    /// Trusts another CA file than kubeadm's.
    pub fn trusting(self, ca: &str) -> Self {
        let ca = ca.into();
        Self { ca, ..self }
    }

    pub fn etcdctl(&self, arguments: &str) -> Output {
        let (port, ca) = (self.port, &self.ca);
        let client = "/etc/kubernetes/pki/apiserver-etcd-client";
        self.node.run(&format!(
            // Without a listener etcdctl would wait out its timeout.
            ": </dev/tcp/127.0.0.1/{port}
             etcdctl --endpoints https://127.0.0.1:{port} --cacert {ca} \
               --cert {client}.crt --key {client}.key {arguments}"
        ))
    }

    /// Whether it answers a linearizable read.
    pub fn is_serving(&self) -> bool {
        self.etcdctl("get health").succeeded()
    }

    #[track_caller]
    pub fn wait_until_serving(&self) {
        let what = format!("etcd serves on {}:{}", self.node.name(), self.port);
        eventually(&what, || self.etcdctl("get health"));
    }

    #[track_caller]
    pub fn put(&self, key: &str, value: &str) {
        self.etcdctl(&format!("put '{key}' '{value}'")).text();
    }

    /// Empty if there is no such key.
    #[track_caller]
    pub fn get(&self, key: &str) -> String {
        let arguments = format!("get '{key}' --print-value-only");
        self.etcdctl(&arguments).text()
    }

    /// The cluster's ID and this member's.
    #[track_caller]
    pub fn identity(&self) -> (u64, u64) {
        let reply = self.etcdctl("get health -w json").expect_code(0).json();
        let id = |field: &str| reply["header"][field].as_u64().unwrap();
        (id("cluster_id"), id("member_id"))
    }
}
