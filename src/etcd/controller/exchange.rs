//! What a controller tells its peers and the other loops, and what it hears back.

use std::{collections::BTreeSet, sync::Arc};

use super::{EtcdInputs, EtcdPlanner};
use crate::{
    etcd::{
        cluster::{Report, View, Wish},
        fence,
        layout::Layout,
        member::{read_disk, read_revision},
        peer::{Answer, Dialer, Listing},
        record::Addressing,
    },
    host::HostWriter,
    model::{DnsName, MemberName, MemberNames, PeerName, Seat},
};

impl EtcdPlanner {
    pub(super) fn hear_peers(&mut self) {
        for report in self.greetings.borrow_and_update().values() {
            self.book.hear(report);
        }
    }

    pub(super) fn follow_up(&mut self, view: &View) {
        let silent = self.book.doubt_the_silent(view);
        // Whatever one of them says next is news. One that has spoken since this pass began is heard first.
        let has_news = self.greetings.has_changed().unwrap_or(false);
        self.heard.send_if_modified(|heard| {
            heard.retain(|member, _| has_news || !silent.contains(member));
            false
        });
        if !silent.is_empty() || self.book.moved().next().is_some() {
            self.outputs.refresh.notify_one();
        }
        self.announce(view.me(), &view.own.addressing, &view.etcds.keys().cloned().collect(), Some(view));
    }

    /// Tells the DNS loop which names this cluster needs. Until there is a `view`, none is withdrawn.
    pub(super) fn announce(
        &self,
        me: &MemberName,
        addressing: &Addressing,
        members: &BTreeSet<MemberName>,
        view: Option<&View>,
    ) {
        let Some(own) = addressing.dns_name(me) else { return };
        self.outputs.names.send_if_modified(|all| {
            let earlier = all.get(&self.key).filter(|earlier| earlier.own.0 == own);
            let mut peers = earlier.filter(|_| view.is_none()).map(|earlier| earlier.peers.clone()).unwrap_or_default();
            for (member, name) in members
                .iter()
                .filter(|member| *member != me)
                .filter_map(|member| Some((member, addressing.dns_name(member)?)))
            {
                let was_published =
                    earlier.and_then(|earlier| earlier.peers.get(&name)).is_some_and(|peer| peer.published);
                let published = view.and_then(|view| view.report(member)).map_or(was_published, |report| report.named);
                peers.insert(name, PeerName { address: self.book.get(member), published });
            }
            let names = MemberNames {
                own: (own.clone(), self.inputs.address),
                peers,
                complete: view.is_some() || earlier.is_some_and(|earlier| earlier.complete),
            };
            all.insert(self.key.clone(), names.clone()) != Some(names)
        });
    }

    pub(super) fn start_answering(&self, seat: &Seat, wish: &Wish, dialer: &Dialer) {
        let Some(switchboard) = &self.outputs.switchboard else { return };
        let (name, layout) = (dialer.addressing.host(&seat.spec.member), Layout::new(&seat.mount, &seat.key));
        let (writer, fenced) = (HostWriter::new(self.inputs.host.clone()), layout.clone());
        let fence = Arc::new(move |request| fence::grant(&writer, &fenced, request));

        let EtcdInputs { host, address, published, .. } = self.inputs.clone();
        let (spec, wish, addressing) = (seat.spec.clone(), wish.clone(), dialer.addressing.clone());
        let answer = Arc::new(move || {
            let named = is_published(&published.borrow(), &addressing, &spec.member);
            let report = Report::new(&spec, &wish, &read_disk(&host, &layout)?, address, named);
            Ok(Answer { report, revision: read_revision(&host, &layout.database()) })
        });
        let listing = Listing { name, tls: dialer.tls.clone(), answer, fence, heard: self.heard.clone(), idle: false };
        switchboard.send_modify(|listings| drop(listings.insert(self.key.clone(), listing)));
    }
}

pub(super) fn is_published(published: &BTreeSet<DnsName>, addressing: &Addressing, member: &MemberName) -> bool {
    addressing.dns_name(member).is_some_and(|name| published.contains(&name))
}
