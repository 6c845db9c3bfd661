//! What one subsystem tells another. `app` carries these over watch channels.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{ClusterKey, DnsName, Image, MemberName, MemberSpec, Mount};

/// The copy of /etc/hosts that the DNS loop keeps and etcd's pods mount. A mount of /etc/hosts
/// itself would go on showing the old file once that is replaced.
pub const ETCD_HOSTS_FILE: &str = "/etc/kubernetes/etcd-hosts";

/// Of kubeadm's two kubeconfigs for administrators, the one that works before any role is bound.
pub const SUPER_ADMIN_KUBECONFIG: &str = "/etc/kubernetes/super-admin.conf";

/// This node's place in one etcd cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalMember {
    pub key: ClusterKey,
    pub mount: Mount,
    pub spec: MemberSpec,
    /// Its cluster was bootstrapped without TLS, and so needs no CA.
    pub is_plain: bool,
}

/// What the cloud, or the config file on metal, says about the masters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerAddresses {
    /// Addresses of the members of each cluster, from the cloud.
    pub addresses: BTreeMap<(ClusterKey, MemberName), IpAddr>,
    /// Addresses of members in whatever cluster: metal's `peers`.
    pub peers: BTreeMap<MemberName, IpAddr>,
    /// Signs that a cluster was bootstrapped before, in words.
    pub earlier_clusters: BTreeMap<ClusterKey, String>,
}

impl PeerAddresses {
    /// Every address that is listed for a member of the cluster `key`.
    pub fn members(&self, key: &ClusterKey) -> impl Iterator<Item = (&MemberName, IpAddr)> {
        let attached = self
            .addresses
            .iter()
            .filter(move |((of, _), _)| of == key)
            .map(|((_, member), ip)| (member, ip));
        attached
            .chain(&self.peers)
            .map(|(member, ip)| (member, *ip))
    }

    /// Adds those of these addresses whose member has none.
    pub fn add_missing<'a>(
        &mut self,
        key: &ClusterKey,
        known: impl Iterator<Item = (&'a MemberName, IpAddr)>,
    ) {
        for (member, address) in known {
            if !self.peers.contains_key(member) {
                let place = (key.clone(), member.clone());
                self.addresses.entry(place).or_insert(address);
            }
        }
    }

    /// The addresses of all masters.
    pub fn masters(&self) -> BTreeSet<IpAddr> {
        self.addresses
            .values()
            .chain(self.peers.values())
            .copied()
            .collect()
    }
}

/// The names that one etcd cluster needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberNames {
    /// This node's member, and its address.
    pub own: (DnsName, IpAddr),
    /// Our member has left the cluster, so its name is not published.
    pub is_withheld: bool,
    pub peers: BTreeMap<DnsName, PeerName>,
    /// The names of former members that this node is to delete, each with its last address.
    pub former: BTreeMap<DnsName, Option<IpAddr>>,
    /// Whether etcd has been asked who its members are. Until then, no name may be dropped.
    pub complete: bool,
}

/// What is known about the name of another member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerName {
    /// An unknown address keeps whatever is published.
    pub address: Option<IpAddr>,
    /// A name is looked up only once its member says that it exists, since resolvers cache
    /// "no such name".
    pub published: bool,
}

/// What kops' `etcd-cluster-spec` asks of one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KopsSpec {
    pub member_count: usize,
    /// `None` if the pod lacks the programs of its version.
    pub image: Option<Image>,
}
