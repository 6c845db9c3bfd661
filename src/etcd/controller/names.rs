//! The names that one cluster asks the DNS loop to keep.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use tokio::sync::watch;

use crate::{
    etcd::{
        decide::{records_to_delete, withholds_own_name},
        peer::AddressBook,
        state::{Addressing, View},
    },
    model::{ClusterKey, DnsName, MemberName, MemberNames, PeerName},
};

/// All that the names are worked out from.
pub struct Request<'a> {
    pub key: &'a ClusterKey,
    pub me: &'a MemberName,
    pub address: IpAddr,
    pub addressing: &'a Addressing,
    pub members: &'a BTreeSet<MemberName>,
    pub book: &'a AddressBook,
    /// `None` until the members have been asked. Until then no name is withdrawn.
    pub view: Option<&'a View>,
}

impl Request<'_> {
    /// Wakes the DNS loop only if the names differ from the last ones.
    pub fn send(&self, to: &watch::Sender<BTreeMap<ClusterKey, MemberNames>>) {
        let Some(own) = self.addressing.dns_name(self.me) else {
            return;
        };
        let key = self.key;
        to.send_if_modified(|all| {
            let names = self.names(own, all.get(key));
            all.insert(key.clone(), names.clone()) != Some(names)
        });
    }

    fn names(&self, own: DnsName, earlier: Option<&MemberNames>) -> MemberNames {
        let earlier = earlier.filter(|earlier| earlier.own.0 == own);
        let mut peers = BTreeMap::new();
        let mut complete = self.view.is_some();
        if self.view.is_none()
            && let Some(earlier) = earlier
        {
            peers = earlier.peers.clone();
            complete = earlier.complete;
        }
        for member in self.members.iter().filter(|member| *member != self.me) {
            let Some(name) = self.addressing.dns_name(member) else {
                continue;
            };
            let known = earlier.and_then(|earlier| earlier.peers.get(&name));
            peers.insert(name, self.peer(member, known));
        }
        MemberNames {
            own: (own, self.address),
            is_withheld: self.view.is_some_and(withholds_own_name),
            peers,
            former: self.former(),
            complete,
        }
    }

    fn former(&self) -> BTreeMap<DnsName, Option<IpAddr>> {
        let mut names = BTreeMap::new();
        for (member, address) in self.view.map(records_to_delete).unwrap_or_default() {
            if let Some(name) = self.addressing.dns_name(&member) {
                names.insert(name, address);
            }
        }
        names
    }

    fn peer(&self, member: &MemberName, known: Option<&PeerName>) -> PeerName {
        let mut peer = PeerName {
            address: self.book.get(member),
            published: known.is_some_and(|known| known.published),
        };
        let Some(view) = self.view else {
            return peer;
        };
        if let Some(report) = view.report(member) {
            peer.published = report.named;
        }
        // The member runs somewhere else than its agent was found, so the published address may be
        // right.
        if view.is_connected(member) == Some(true) && view.is_stopped(member) {
            peer.address = None;
        }
        peer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::state::sample;

    #[test]
    fn a_peers_name_is_withdrawn_only_once_the_members_have_been_asked() {
        let view = sample::view(1);
        let names = watch::Sender::default();
        for (members, is_asked, expected_peers, expected_complete) in [
            ("a,b,c", false, 2, false),
            ("a,b", false, 2, false),
            ("a,b", true, 1, true),
            ("a,c", false, 2, true),
        ] {
            let request = Request {
                key: &view.own.addressing.key,
                me: view.me(),
                address: view.own.address,
                addressing: &view.own.addressing,
                members: &members
                    .split(',')
                    .map(|name| name.parse().unwrap())
                    .collect(),
                book: &AddressBook::default(),
                view: is_asked.then_some(&view),
            };
            request.send(&names);
            let sent = &names.borrow()[&view.own.addressing.key];
            assert_eq!(sent.peers.len(), expected_peers, "{members} {is_asked}");
            assert_eq!(sent.complete, expected_complete, "{members} {is_asked}");
        }
    }
}
