//! The names that this node needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::model::{ClusterKey, DnsName, MemberNames};

/// Longer than any cluster key may be, so that the two cannot clash.
pub const API_OWNER: &str = "kubernetes-api-server";

pub type Addresses = BTreeSet<IpAddr>;

pub struct WantedName {
    pub name: DnsName,
    pub owner: String,
    /// Empty if unknown, which keeps whatever is published.
    pub addresses: Addresses,
    /// This node keeps its record in the zone.
    pub is_ours: bool,
    /// It should resolve by now, and something depends on that.
    pub should_resolve: bool,
}

#[derive(Default)]
pub struct Wanted {
    pub names: Vec<WantedName>,
    /// The owners all of whose names are here, so that their others may be dropped.
    pub complete: BTreeSet<String>,
}

impl Wanted {
    pub fn new(
        clusters: &BTreeMap<ClusterKey, MemberNames>,
        api_name: Option<&DnsName>,
        masters: Addresses,
    ) -> Self {
        let mut wanted = Self::default();
        for (
            key,
            MemberNames {
                own: (name, address),
                peers,
                complete,
            },
        ) in clusters
        {
            let owner = key.to_string();
            let should_resolve = !peers.is_empty();
            wanted.names.push(WantedName {
                name: name.clone(),
                owner: owner.clone(),
                addresses: [*address].into(),
                is_ours: true,
                should_resolve,
            });
            wanted
                .names
                .extend(peers.iter().map(|(name, peer)| WantedName {
                    name: name.clone(),
                    owner: owner.clone(),
                    addresses: peer.address.into_iter().collect(),
                    is_ours: false,
                    should_resolve: peer.published,
                }));
            wanted.complete.extend(complete.then_some(owner));
        }
        let api = api_name.map(|name| WantedName {
            name: name.clone(),
            owner: API_OWNER.to_owned(),
            addresses: masters,
            is_ours: true,
            should_resolve: true,
        });
        wanted.names.extend(api);
        wanted.complete.insert(API_OWNER.to_owned());
        wanted
    }

    /// Those whose addresses are known.
    pub fn known(&self) -> impl Iterator<Item = &WantedName> {
        self.names.iter().filter(|name| !name.addresses.is_empty())
    }
}
