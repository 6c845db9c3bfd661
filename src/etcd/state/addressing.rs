//! The names and URLs of a cluster's members.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, SocketAddr},
};

use serde::{Deserialize, Serialize};

use super::{AddressedMember, Id};
use crate::model::{ClusterKey, DnsName, MemberName};

/// How members reach each other. It is fixed when the cluster is bootstrapped, but for `members`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Addressing {
    pub key: ClusterKey,
    pub tls: bool,
    /// The DNS domain of the members' host names.
    pub suffix: DnsName,
    pub client_port: u16,
    pub peer_port: u16,
    pub metrics_port: u16,
    /// Only in a cluster from kubeadm, whose URLs hold addresses and not host names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<MemberName, AddressedMember>,
}

impl Addressing {
    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    pub fn is_by_address(&self) -> bool {
        !self.members.is_empty()
    }

    /// Whether both can be of one cluster. Each agent learns of a new address in its own time.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let fixed = |addressing: &Self| Self {
            members: BTreeMap::new(),
            ..addressing.clone()
        };
        self.is_by_address() == other.is_by_address() && fixed(self) == fixed(other)
    }

    /// Whether this member's URLs can lead to a machine with that address.
    pub fn leads_to(&self, member: &MemberName, address: IpAddr) -> bool {
        let listed = self.members.get(member);
        !self.is_by_address() || listed.is_some_and(|listed| listed.address == address)
    }

    /// The name by which etcd knows this member.
    pub fn etcd_name(&self, member: &MemberName) -> String {
        match self.members.get(member) {
            Some(addressed) => addressed.name.clone(),
            None => self.key.etcd_name(member),
        }
    }

    /// The name in this member's certificates, by which agents ask for it.
    pub fn host(&self, member: &MemberName) -> String {
        format!("{}.{}", self.key.etcd_name(member), self.suffix)
    }

    /// The host in this member's URLs, which its etcd has a certificate for, whoever runs that.
    pub fn url_host(&self, member: &MemberName) -> String {
        match self.members.get(member) {
            Some(addressed) => addressed.address.to_string(),
            None => self.host(member),
        }
    }

    /// `None` where no URL needs a name to be published.
    pub fn dns_name(&self, member: &MemberName) -> Option<DnsName> {
        if self.is_by_address() {
            return None;
        }
        self.host(member).parse().ok()
    }

    fn url(&self, member: &MemberName, port: u16) -> String {
        let scheme = self.scheme();
        match self.members.get(member) {
            Some(addressed) => format!("{scheme}://{}", SocketAddr::new(addressed.address, port)),
            None => format!("{scheme}://{}:{port}", self.host(member)),
        }
    }

    pub fn peer_url(&self, member: &MemberName) -> String {
        self.url(member, self.peer_port)
    }

    pub fn client_url(&self, member: &MemberName) -> String {
        self.url(member, self.client_port)
    }

    /// The inverse of `peer_url`.
    pub fn member_at(&self, url: &str) -> Option<MemberName> {
        if self.is_by_address() {
            let mut members = self.members.keys();
            return members.find(|it| self.peer_url(it) == url).cloned();
        }
        let label = url.split_once("://")?.1.split_once('.')?.0;
        let member = self.key.member_named(label)?;
        (self.peer_url(&member) == url).then_some(member)
    }

    /// The ID that etcd derives for a founder.
    pub fn founder_id(&self, member: &MemberName, token: &str) -> Id {
        Id::hash(format!("{}{token}", self.peer_url(member)).as_bytes())
    }

    /// The ID that etcd derives for a cluster with these founders.
    pub fn cluster_id(&self, founders: &BTreeSet<MemberName>, token: &str) -> Id {
        let ids: BTreeSet<_> = founders
            .iter()
            .map(|member| self.founder_id(member, token))
            .collect();
        let bytes: Vec<u8> = ids.iter().flat_map(|id| id.0.to_be_bytes()).collect();
        Id::hash(&bytes)
    }
}

impl fmt::Display for Addressing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            suffix,
            client_port,
            peer_port,
            metrics_port,
            ..
        } = self;
        let hosts = if self.is_by_address() {
            "<address>".to_owned()
        } else {
            format!("*.{suffix}")
        };
        write!(
            f,
            "{}://{hosts} on ports {client_port}, {peer_port} and {metrics_port}",
            self.scheme()
        )
    }
}
