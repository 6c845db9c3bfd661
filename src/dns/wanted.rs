//! The names that this node needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::model::{ClusterKey, DnsName, MemberNames};

/// Longer than any cluster key may be, so that the two cannot clash.
pub const API_OWNER: &str = "kubernetes-api-server";

/// All the addresses of one name.
pub type Addresses = BTreeSet<IpAddr>;

/// A name, and the addresses that it should have.
pub struct WantedName {
    pub name: DnsName,
    /// An etcd cluster's key, or [`API_OWNER`].
    pub owner: String,
    /// Empty if unknown, which keeps whatever is published.
    pub addresses: Addresses,
    /// This node keeps its record in the zone.
    pub is_ours: bool,
    /// It should resolve by now, and something depends on that.
    pub should_resolve: bool,
}

/// The members' names of every etcd cluster here, and the API's.
#[derive(Default)]
pub struct Wanted {
    pub names: Vec<WantedName>,
    /// The owners all of whose names are here, so that their others may be dropped.
    pub complete: BTreeSet<String>,
    /// The names to delete from a zone, each with its member's last address.
    pub former: BTreeMap<DnsName, Option<IpAddr>>,
}

impl Wanted {
    pub fn new(
        clusters: &BTreeMap<ClusterKey, MemberNames>,
        api_name: Option<&DnsName>,
        masters: Addresses,
    ) -> Self {
        let mut wanted = Self::default();
        for (key, names) in clusters {
            wanted.add_cluster(key, names);
        }
        if let Some(name) = api_name {
            wanted.names.push(WantedName {
                name: name.clone(),
                owner: API_OWNER.to_owned(),
                addresses: masters,
                is_ours: true,
                should_resolve: true,
            });
        }
        wanted.complete.insert(API_OWNER.to_owned());
        wanted
    }

    fn add_cluster(&mut self, key: &ClusterKey, names: &MemberNames) {
        let (own_name, own_address) = &names.own;
        if !names.is_withheld {
            self.names.push(WantedName {
                name: own_name.clone(),
                owner: key.to_string(),
                addresses: [*own_address].into(),
                is_ours: true,
                should_resolve: !names.peers.is_empty(),
            });
        }
        self.former.extend(names.former.clone());
        for (name, peer) in &names.peers {
            self.names.push(WantedName {
                name: name.clone(),
                owner: key.to_string(),
                addresses: peer.address.into_iter().collect(),
                is_ours: false,
                should_resolve: peer.published,
            });
        }
        if names.complete {
            self.complete.insert(key.to_string());
        }
    }

    /// Those whose addresses are not known.
    pub fn unknown(&self) -> impl Iterator<Item = &WantedName> {
        self.names.iter().filter(|name| name.addresses.is_empty())
    }

    /// Those whose addresses are known.
    pub fn known(&self) -> impl Iterator<Item = &WantedName> {
        self.names.iter().filter(|name| !name.addresses.is_empty())
    }
}
