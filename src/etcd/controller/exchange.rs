//! What a controller tells its peers and the other loops, and what it hears back.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use super::{EtcdInputs, EtcdPlanner};
use crate::{
    etcd::{
        decide::is_displaced,
        disk::{Layout, fences, read_disk, read_revision},
        peer::{Answer, PeerClient, PeerRoute},
        state::{Addressing, DataState, Desired, Report, View},
    },
    host::HostWriter,
    model::{DnsName, LocalMember, MemberName, MemberNames, PeerName},
};

impl EtcdPlanner {
    pub(super) fn hear_peers(&mut self) {
        self.book
            .hear(claims(&self.peer_reports.borrow_and_update()));
    }

    pub(super) fn follow_up(&mut self, view: &View, silent: &BTreeSet<(MemberName, IpAddr)>) {
        // Forget what silent machines last said, so that their next call wakes this loop. One that has called since
        // this pass began is heard first.
        let has_news = self.peer_reports.has_changed().unwrap_or(false);
        self.heard.send_if_modified(|heard| {
            heard.retain(|caller, _| has_news || !silent.contains(caller));
            false
        });
        let is_missing = |member| view.report(member).is_none() && view.status(member).is_none();
        if view.etcds.keys().any(is_missing) || self.book.moved().next().is_some() {
            self.outputs.refresh.notify_one();
        }
        self.addresses.send_replace(self.book.all());
        if is_displaced(view) {
            self.outputs
                .names
                .send_if_modified(|all| all.remove(&self.key).is_some());
        } else {
            self.announce(
                view.me(),
                &view.own.addressing,
                &view.etcds.keys().cloned().collect(),
                Some(view),
            );
        }
    }

    /// Tells the DNS loop which names this cluster needs. Until there is a `view`, none is withdrawn.
    pub(super) fn announce(
        &self,
        me: &MemberName,
        addressing: &Addressing,
        members: &BTreeSet<MemberName>,
        view: Option<&View>,
    ) {
        let Some(own) = addressing.dns_name(me) else {
            return;
        };
        self.outputs.names.send_if_modified(|all| {
            let earlier = all.get(&self.key).filter(|earlier| earlier.own.0 == own);
            let mut peers = earlier
                .filter(|_| view.is_none())
                .map(|earlier| earlier.peers.clone())
                .unwrap_or_default();
            for (member, name) in members
                .iter()
                .filter(|member| *member != me)
                .filter_map(|member| Some((member, addressing.dns_name(member)?)))
            {
                let was_published = earlier
                    .and_then(|earlier| earlier.peers.get(&name))
                    .is_some_and(|peer| peer.published);
                let published = view
                    .and_then(|view| view.report(member))
                    .map_or(was_published, |report| report.named);
                // The member runs somewhere else than its agent was found, so what is published may well be right.
                let is_elsewhere = view.is_some_and(|view| {
                    view.is_connected(member) == Some(true) && view.is_stopped(member)
                });
                let address = self.book.get(member).filter(|_| !is_elsewhere);
                peers.insert(name, PeerName { address, published });
            }
            let names = MemberNames {
                own: (own.clone(), self.inputs.address),
                peers,
                complete: view.is_some() || earlier.is_some_and(|earlier| earlier.complete),
            };
            all.insert(self.key.clone(), names.clone()) != Some(names)
        });
    }

    pub(super) fn start_answering(
        &self,
        local_member: &LocalMember,
        desired: &Desired,
        peer_client: &PeerClient,
    ) {
        let Some(peer_routes) = &self.outputs.peer_routes else {
            return;
        };
        let (name, layout) = (
            peer_client.addressing.host(&local_member.spec.member),
            Layout::new(&local_member.mount, &local_member.key),
        );
        let (writer, fenced) = (HostWriter::new(self.inputs.host.clone()), layout.clone());
        let fence = Arc::new(move |request| fences::grant(&writer, &fenced, request));

        let EtcdInputs {
            host,
            address,
            published,
            ..
        } = self.inputs.clone();
        let (spec, desired, addressing) = (
            local_member.spec.clone(),
            desired.clone(),
            peer_client.addressing.clone(),
        );
        let diagnosis = self.diagnosis.subscribe();
        let addresses = self.addresses.subscribe();
        let heard = self.heard.subscribe();
        let answer = Arc::new(move || {
            let named = is_published(&published.borrow(), &addressing, &spec.member);
            let mut report =
                Report::new(&spec, &desired, &read_disk(&host, &layout)?, address, named);
            report.diagnosis = diagnosis.borrow().clone();
            let revision = read_revision(&host, &layout.database());
            Ok(Answer {
                report,
                revision,
                addresses: addresses.borrow().clone(),
                claims: claims(&heard.borrow()),
            })
        });
        let (heard, lane) = (self.heard.clone(), self.peer_lane.clone());
        let route = PeerRoute {
            name,
            tls: peer_client.tls.clone(),
            answer,
            fence,
            heard,
            lane,
            idle: false,
        };
        peer_routes.send_modify(|routes| drop(routes.insert(self.key.clone(), route)));
    }
}

/// A blank node's call counts for nothing: it could be a second node under the name of a member that is merely cut off.
fn claims(heard: &BTreeMap<(MemberName, IpAddr), Report>) -> BTreeSet<(MemberName, IpAddr)> {
    let holders = heard
        .iter()
        .filter(|(_, report)| matches!(report.data, DataState::Member { .. }));
    holders.map(|(caller, _)| caller.clone()).collect()
}

pub(super) fn is_published(
    published: &BTreeSet<DnsName>,
    addressing: &Addressing,
    member: &MemberName,
) -> bool {
    addressing
        .dns_name(member)
        .is_some_and(|name| published.contains(&name))
}
