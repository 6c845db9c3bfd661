//! Asking etcd with etcdctl.

use std::collections::BTreeMap;

use super::{Node, Output, eventually, wait::Check};

/// One entry of etcd's member list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub id: u64,
    pub learner: bool,
}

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
        let node = node.clone();
        let ca = "/etc/kubernetes/pki/etcd/ca.crt".into();
        Self { node, port, ca }
    }

    /// Trusts another CA file than kubeadm's.
    pub fn trusting(self, ca: &str) -> Self {
        let ca = ca.into();
        Self { ca, ..self }
    }

    pub fn etcdctl(&self, arguments: &str) -> Output {
        let port = self.port;
        let ca = &self.ca;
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

    /// By the last part of the first label in the peer URL, which a member has even before it
    /// starts.
    pub fn members(&self) -> Result<BTreeMap<String, Member>, String> {
        let reply = self.etcdctl("member list -w json").outcome()?.json();
        let mut members = BTreeMap::new();
        for member in reply["members"].as_array().unwrap() {
            let label = member["peerURLs"][0]
                .as_str()
                .unwrap()
                .split('.')
                .next()
                .unwrap();
            let name = label.rsplit('-').next().unwrap().to_owned();
            let entry = Member {
                id: member["ID"].as_u64().unwrap(),
                learner: member["isLearner"] == true,
            };
            assert!(
                members.insert(name, entry).is_none(),
                "a member is listed twice: {reply}"
            );
        }
        Ok(members)
    }

    /// The member's own account of itself.
    pub fn status(&self) -> Result<serde_json::Value, String> {
        Ok(self.etcdctl("endpoint status -w json").outcome()?.json()[0]["Status"].take())
    }

    /// A hash of every key and value up to `revision`.
    pub fn hash(&self, revision: u64) -> Result<u64, String> {
        let reply = self
            .etcdctl(&format!("endpoint hashkv --rev {revision} -w json"))
            .outcome()?
            .json();
        reply[0]["HashKV"]["hash"]
            .as_u64()
            .ok_or_else(|| format!("no hash in {reply}"))
    }

    pub fn is_leader(&self) -> bool {
        self.status()
            .is_ok_and(|status| status["leader"] == status["header"]["member_id"])
    }

    /// The cluster's ID and this member's.
    #[track_caller]
    pub fn identity(&self) -> (u64, u64) {
        let reply = self.etcdctl("get health -w json").expect_code(0).json();
        let id = |field: &str| reply["header"][field].as_u64().unwrap();
        (id("cluster_id"), id("member_id"))
    }
}
