//! Where the members of one cluster are, and where else something may answer under their names.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::{
    etcd::state::{AddressSource, Placement},
    model::{ClusterKey, MemberName, PeerAddresses},
};

/// Far more than a cluster has members, so only a peer that is at fault reaches it.
const MAX_HEARSAY: usize = 32;

/// Every address that is known or rumoured for the members of one cluster.
#[derive(Default)]
pub struct AddressBook {
    /// What the cloud or the config file last said of each member. One that is leaving may be
    /// missing there.
    listed: BTreeMap<MemberName, IpAddr>,
    /// Where members that kept their disks were found instead.
    accepted: BTreeMap<MemberName, IpAddr>,
    claims: BTreeSet<(MemberName, IpAddr)>,
    hearsay: BTreeSet<(MemberName, IpAddr)>,
}

impl AddressBook {
    /// Takes in what the cloud or the config file says.
    pub fn consult(&mut self, addresses: &PeerAddresses, key: &ClusterKey) {
        for (member, address) in addresses.members(key) {
            // The new address may be that of a copy, so the member is still asked for where it was.
            if let Some(earlier) = self
                .listed
                .insert(member.clone(), address)
                .filter(|earlier| *earlier != address)
            {
                self.accepted.entry(member.clone()).or_insert(earlier);
            }
        }
        self.accepted
            .retain(|member, address| self.listed.get(member) != Some(address));
    }

    /// Replaces the addresses from which agents have called as members.
    pub fn set_claims(&mut self, claims: BTreeSet<(MemberName, IpAddr)>) {
        self.claims = claims;
    }

    /// Replaces what other agents said before.
    pub fn set_hearsay(&mut self, hearsay: BTreeSet<(MemberName, IpAddr)>) {
        self.hearsay = hearsay.into_iter().take(MAX_HEARSAY).collect();
    }

    /// Every address at which to ask for `member`, with the best reason for each.
    pub fn sources(&self, member: &MemberName) -> BTreeMap<IpAddr, AddressSource> {
        let mut sources = BTreeMap::new();
        for (known, source) in [
            (&self.hearsay, AddressSource::Hearsay),
            (&self.claims, AddressSource::Claimed),
        ] {
            sources.extend(
                known
                    .iter()
                    .filter(|(name, _)| name == member)
                    .map(|(_, address)| (*address, source)),
            );
        }
        sources.extend(
            self.listed
                .get(member)
                .map(|address| (*address, AddressSource::Listed)),
        );
        sources.extend(
            self.accepted
                .get(member)
                .map(|address| (*address, AddressSource::Accepted)),
        );
        sources
    }

    /// Remembers where the members were found.
    pub fn accept(&mut self, placement: &Placement) {
        self.accepted.clear();
        for site in placement
            .speakers
            .iter()
            .filter(|site| !matches!(site.source, AddressSource::Local | AddressSource::Listed))
        {
            self.accepted.insert(site.member.clone(), site.address);
        }
    }

    pub fn use_listed_addresses(&mut self) {
        self.accepted.clear();
    }

    /// Where the member is expected.
    pub fn get(&self, member: &MemberName) -> Option<IpAddr> {
        self.accepted
            .get(member)
            .or(self.listed.get(member))
            .copied()
    }

    pub fn all(&self) -> BTreeMap<MemberName, IpAddr> {
        self.listed
            .clone()
            .into_iter()
            .chain(self.accepted.clone())
            .collect()
    }

    /// Each member that was found elsewhere than it is listed, with both addresses.
    pub fn moved(&self) -> impl Iterator<Item = (&MemberName, IpAddr, IpAddr)> {
        self.accepted
            .iter()
            .filter_map(|(member, found)| Some((member, *found, *self.listed.get(member)?)))
    }
}
