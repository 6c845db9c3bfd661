//! One look at a cluster: our own volume, then every etcd, then every agent.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{EtcdPlanner, wish::wish};
use crate::{
    etcd::{
        actions::EtcdCondition,
        cluster::{Etcd, Report, View, Wish},
        layout::Layout,
        member::{Credentials, is_current, last_words, read_disk, read_files},
        peer::{Greeting, Listing, PeerTls},
        plan::{Observation, objection},
        record::Addressing,
        survey::{Survey, Surveyor},
    },
    host::blocking,
    model::{DnsName, MemberName, MemberNames, PeerName, Seat},
};

impl EtcdPlanner {
    /// The inner error is why this member must be left alone for now.
    pub(in crate::etcd) async fn observe(&mut self) -> Result<Result<Observation, EtcdCondition>> {
        let seat = self.inputs.seats.borrow_and_update().get(&self.key).cloned().context("its volume is gone")?;
        let trust = self.inputs.trusts.borrow_and_update().get(&self.key).cloned();
        let directory = self.inputs.directory.borrow_and_update().clone();
        self.inputs.published.mark_unchanged();
        self.book.consult(&directory.clone().unwrap_or_default(), &self.key);
        self.hear_peers();

        let layout = Layout::new(&seat.mount, &self.key);
        let (host, examined) = (self.inputs.host.clone(), layout.clone());
        let (disk, files) = blocking(move || Ok((read_disk(&host, &examined)?, read_files(&host, &examined)?))).await?;
        let record = disk.record.as_ref();
        let mut wish = wish(&self.inputs, &self.key, trust.as_ref())?;
        let addressing = record.map_or(&wish.addressing, |record| &record.addressing).clone();
        if !addressing.tls {
            (wish.ca, wish.pod.trust) = (None, None);
        }
        let mut expected = seat.spec.members.clone();
        expected.extend(record.iter().flat_map(|record| record.agreed_members.clone()));
        self.announce(&seat.spec.member, &addressing, &expected, None);
        if record.is_some_and(|record| record.has_log) {
            self.outputs.founded.send_if_modified(|founded| founded.insert(self.key.clone()));
        }

        if let Some(objection) = objection(record, trust.as_ref(), self.inputs.settings.plain_http) {
            return Ok(Err(objection));
        } else if directory.is_none() && !disk.should_run() {
            return Ok(Err(EtcdCondition::NoDirectory));
        }
        let spec =
            Credentials::spec(&addressing, &seat.spec.member, self.inputs.address, self.inputs.certificate_lifetime);
        let choose =
            |trust| Credentials::choose(trust, &spec, files.identities(), self.credentials.as_ref(), Timestamp::now());
        self.credentials = trust.as_ref().map(choose).transpose()?;
        let peer_tls = self.credentials.as_ref().map(|credentials| PeerTls::new(&credentials.peers)).transpose()?;
        self.start_answering(&seat, &wish, &addressing, peer_tls.clone());

        let named = is_published(&self.inputs.published.borrow(), &addressing, &seat.spec.member);
        let own =
            Report::new(&seat.spec, &wish, &disk, self.inputs.address, named || self.outputs.switchboard.is_none());
        let surveyor = Surveyor {
            me: &seat.spec.member,
            addressing: &addressing,
            book: &self.book,
            credential: self.credentials.as_ref().map(|credentials| &credentials.clients),
            peer_tls: peer_tls.as_ref(),
            peer_port: self.inputs.settings.peer_port,
            greeting: Greeting { report: self.outputs.switchboard.as_ref().map(|_| own.clone()), waiting: !self.idle },
        };
        let Survey { endpoints, etcds, quorum, reports } = surveyor.survey(&expected).await;

        let pod_is_linked = files.is_linked(&layout);
        let pod_is_current = pod_is_linked
            && files.manifest.as_ref().zip(record).is_some_and(|(text, record)| is_current(text, record, &layout));
        let (host, examined) = (self.inputs.host.clone(), layout.clone());
        let has_exited = pod_is_current && etcds.get(&own.member) == Some(&Etcd::Stopped);
        let view = View {
            last_words: if has_exited { blocking(move || Ok(last_words(&host, &examined))).await? } else { None },
            earlier_cluster: directory.and_then(|mut directory| directory.earlier_clusters.remove(&self.key)),
            pod_has_written: files.pod_has_written,
            spare_token: self.spare_token.clone(),
            wish,
            disk,
            own,
            etcds,
            quorum,
            reports,
            pod_is_current,
            pod_is_linked,
        };
        self.follow_up(&view);
        Ok(Ok(Observation { layout, view, files, credentials: self.credentials.clone(), endpoints }))
    }

    fn hear_peers(&mut self) {
        for report in self.greetings.borrow_and_update().values() {
            self.book.hear(report);
        }
    }

    fn follow_up(&mut self, view: &View) {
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
    fn announce(&self, me: &MemberName, addressing: &Addressing, members: &BTreeSet<MemberName>, view: Option<&View>) {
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

    fn start_answering(&self, seat: &Seat, wish: &Wish, addressing: &Addressing, tls: Option<PeerTls>) {
        let Some(switchboard) = &self.outputs.switchboard else { return };
        let (host, address, published) = (self.inputs.host.clone(), self.inputs.address, self.inputs.published.clone());
        let (name, seat, wish, addressing) =
            (addressing.host(&seat.spec.member), seat.clone(), wish.clone(), addressing.clone());
        let read_report = Arc::new(move || {
            let disk = read_disk(&host, &Layout::new(&seat.mount, &seat.key))?;
            Ok(Report::new(
                &seat.spec,
                &wish,
                &disk,
                address,
                is_published(&published.borrow(), &addressing, &seat.spec.member),
            ))
        });
        switchboard.send_modify(|listings| {
            let revision = listings.get(&self.key).and_then(|listing| listing.revision);
            listings.insert(
                self.key.clone(),
                Listing { name, tls, read_report, revision, heard: self.heard.clone(), idle: false },
            );
        });
    }
}

fn is_published(published: &BTreeSet<DnsName>, addressing: &Addressing, member: &MemberName) -> bool {
    addressing.dns_name(member).is_some_and(|name| published.contains(&name))
}
