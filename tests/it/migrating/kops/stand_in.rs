//! What etcd-manager does with a volume, without that program: it reads `state`, and runs a plain
//! etcd on the data directory, under the name and in the version that it finds there.

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;

use super::fixture::{KEYS, Kops, issue};
use crate::{
    fixtures::host_name,
    lab::{Process, eventually},
};

/// Tokens are base64, and so can start as a flag does.
const TOKEN: &str = "-ZKQu2GtRSkS_Vbdmm4XSA";

#[derive(Message)]
pub struct State {
    #[prost(bool, tag = "1")]
    is_new: bool,
    #[prost(message, optional, tag = "2")]
    pub cluster: Option<Cluster>,
    #[prost(string, tag = "3")]
    pub version: String,
    #[prost(bool, tag = "4")]
    pub is_quarantined: bool,
}

#[derive(Message)]
pub struct Cluster {
    #[prost(string, tag = "5")]
    pub token: String,
    #[prost(message, repeated, tag = "7")]
    nodes: Vec<Node>,
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    peer_url: String,
    #[prost(string, tag = "3")]
    client_url: String,
    #[prost(string, tag = "4")]
    quarantine_url: String,
    #[prost(bool, tag = "5")]
    tls: bool,
}

impl Kops {
    pub fn state(&self, member: &str) -> State {
        let text = self
            .masters
            .node(member)
            .sh(&format!("base64 -w0 {}/state", self.volume(member)));
        State::decode(&BASE64_STANDARD.decode(text).unwrap()[..]).unwrap()
    }

    pub fn write_state(&self, member: &str, state: &State) {
        self.masters.node(member).write(
            &format!("{}/state", self.volume(member)),
            state.encode_to_vec(),
        );
    }

    /// Leaves these members' volumes on AWS as etcd-manager does, with its etcd running on each.
    pub fn found_as_etcd_manager(&self, members: &str) -> Vec<Process> {
        let node = |member: &str| {
            let url = |port: u16| format!("https://{}:{port}", host_name(member));
            Node {
                name: format!("etcd-{member}"),
                peer_url: url(2380),
                client_url: url(4001),
                quarantine_url: url(3994),
                tls: true,
            }
        };
        let cluster = Cluster {
            token: TOKEN.to_owned(),
            nodes: members.split(',').map(node).collect(),
        };
        let state = State {
            cluster: Some(cluster),
            version: "3.5.16".to_owned(),
            ..State::default()
        };
        self.put("main/control/etcd-cluster-created", "{}");
        let start = |member| {
            let machine = self.masters.node(member);
            self.masters
                .cloud()
                .attach(self.masters.volume(member), machine, "/dev/xvdu");
            let device = eventually("the device is there", || machine.run("ls /dev/nvme*")).text();
            self.mount(member, &device);
            self.write_state(member, &state);
            self.run_plain_etcd(member, members, "new")
        };
        members.split(',').map(start).collect()
    }

    /// Starts the member that the volume describes. `members` get their addresses in its hosts file.
    pub fn start_as_etcd_manager(&self, member: &str, members: &str) -> Process {
        self.run_plain_etcd(member, members, "existing")
    }

    fn run_plain_etcd(&self, member: &str, members: &str, cluster_state: &str) -> Process {
        let state = self.state(member);
        assert!(!state.is_new && !state.is_quarantined, "{state:?}");
        let Cluster { token, nodes } = state.cluster.expect("etcd-manager would wait to be added");
        let own = nodes
            .iter()
            .find(|node| node.name == format!("etcd-{member}"))
            .unwrap();
        assert!(own.tls && own.quarantine_url.ends_with(":3994"), "{own:?}");
        let Node {
            name,
            peer_url,
            client_url,
            ..
        } = own;
        let (line, _) = state.version.rsplit_once('.').unwrap();
        let initial = Vec::from_iter(
            nodes
                .iter()
                .map(|node| format!("{}={}", node.name, node.peer_url)),
        )
        .join(",");

        let machine = self.masters.node(member);
        let names = format!("DNS:{},IP:127.0.0.1,IP:{}", host_name(member), machine.ip());
        issue(machine, "clients", "/root/server", &names);
        issue(machine, "peers", "/root/peer", &names);
        let line_of =
            |member| format!("{} {}\n", self.masters.node(member).ip(), host_name(member));
        machine.write(
            "/root/hosts",
            String::from_iter(members.split(',').map(line_of)),
        );
        let etcd = format!(
            "/opt/tools/etcd-{line}/etcd --name={name} --data-dir={}/data/{token} --initial-cluster={initial} \
             --initial-cluster-token={token} --initial-cluster-state={cluster_state} \
             --listen-client-urls=https://0.0.0.0:4001 --advertise-client-urls={client_url} \
             --listen-peer-urls=https://0.0.0.0:2380 --initial-advertise-peer-urls={peer_url} \
             --client-cert-auth --trusted-ca-file={KEYS}/etcd-clients-ca.crt --cert-file=/root/server.crt --key-file=/root/server.key \
             --peer-client-cert-auth --peer-trusted-ca-file={KEYS}/etcd-peers-ca.crt --peer-cert-file=/root/peer.crt --peer-key-file=/root/peer.key",
            self.volume(member)
        );
        machine.spawn(&format!(
            "unshare --mount sh -c 'mount --bind /root/hosts /etc/hosts; exec {etcd}'"
        ))
    }
}
