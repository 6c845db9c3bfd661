//! Asking every etcd, and then every agent, at every address where a member may be.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use futures::future::join_all;
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

use crate::{
    etcd::{
        client::{Endpoint, ProbeResult},
        decide::place,
        peer::{AddressBook, PeerClient, ReportRequest},
        pod::Credential,
        state::{Lead, Placement, Report, Sides, Site},
    },
    model::MemberName,
};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// Most addresses other than a member's own are dead, and a node whose disks have moved must not wait on them.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(100);
/// One look to learn of addresses, one to see both sides of a split, and one to confirm it.
const MAX_LOOKS: usize = 3;

pub struct Surveyor<'a> {
    pub own: &'a Report,
    pub own_revision: Option<i64>,
    /// Where our disk has run before.
    pub earlier_addresses: Vec<IpAddr>,
    pub peer_client: &'a PeerClient,
    pub book: &'a mut AddressBook,
    pub credential: Option<&'a Credential>,
    pub request: ReportRequest,
}

pub struct Survey {
    /// Those that were expected, and whoever else turned out to be a member.
    pub members: BTreeSet<MemberName>,
    pub placement: Placement,
    pub sides: Sides,
    pub endpoints: BTreeMap<MemberName, Endpoint>,
    /// Where each agent that answered looks for our member.
    pub expected_by: BTreeMap<MemberName, IpAddr>,
    /// The addresses at which nothing answered.
    pub silent: BTreeSet<(MemberName, IpAddr)>,
    /// Another agent has named an address that this look did not try.
    has_new_leads: bool,
}

impl Surveyor<'_> {
    pub async fn survey(&mut self, expected: &BTreeSet<MemberName>) -> Survey {
        let mut survey = self.look(expected).await;
        for _ in 1..MAX_LOOKS {
            let is_in_doubt = survey.sides.is_split() && !survey.sides.is_confirmed;
            if !is_in_doubt && !survey.has_new_leads {
                break;
            }
            let earlier = survey.sides;
            survey = self.look(expected).await;
            survey.sides.confirm(&earlier);
        }
        survey
    }

    async fn look(&mut self, expected: &BTreeSet<MemberName>) -> Survey {
        let mut tried = BTreeSet::new();
        let mut sites = self.ask_etcds(expected, false, &mut tried).await;
        let quorums = sites
            .iter()
            .filter(|site| site.lead <= Lead::Listed)
            .filter_map(|site| site.quorum.as_ref());
        let mut members: BTreeSet<_> = quorums
            .flat_map(|quorum| quorum.members.keys().cloned())
            .collect();
        sites.extend(
            self.ask_etcds(&(&members - expected), true, &mut tried)
                .await,
        );
        members.extend(expected.iter().cloned());

        let mut hearsay = BTreeSet::new();
        let mut expected_by = BTreeMap::new();
        let others: Vec<_> = sites
            .iter_mut()
            .filter(|site| site.lead != Lead::Local)
            .collect();
        let answers = join_all(others.iter().map(|site| {
            self.peer_client
                .ask(&site.member, site.address, &self.request)
        }));
        for (answer, site) in answers.await.into_iter().zip(others) {
            site.report = answer.map(|answer| {
                site.revision = answer.revision;
                if site.lead <= Lead::Listed {
                    let expected = answer.addresses.get(&self.own.member);
                    expected_by.extend(expected.map(|address| (site.member.clone(), *address)));
                    hearsay.extend(answer.addresses.into_iter().chain(answer.claims));
                }
                answer.report
            });
        }
        hearsay
            .retain(|(member, address)| members.contains(member) && *address != self.own.address);
        let has_new_leads = !hearsay.is_subset(&tried);
        self.book.set_hearsay(hearsay);

        let mut silent = tried;
        for site in sites.iter().filter(|site| site.answers()) {
            silent.remove(&(site.member.clone(), site.address));
        }
        let placement = place(sites);
        self.book.accept(&placement);
        let speakers = placement.speakers.iter();
        let endpoints = speakers.map(|site| {
            (
                site.member.clone(),
                self.endpoint(site.lead, &site.member, site.address),
            )
        });
        let (endpoints, sides) = (endpoints.collect(), Sides::of(&placement, &self.own.member));
        Survey {
            members,
            placement,
            sides,
            endpoints,
            expected_by,
            silent,
            has_new_leads,
        }
    }

    /// With `may_look_up`, DNS is asked for a member that has no address: etcd reaches it by name, so the name exists.
    async fn ask_etcds(
        &self,
        members: &BTreeSet<MemberName>,
        may_look_up: bool,
        tried: &mut BTreeSet<(MemberName, IpAddr)>,
    ) -> Vec<Site> {
        let mut questions = Vec::new();
        for member in members {
            let mut leads = self.leads(member);
            if may_look_up && self.book.get(member).is_none() {
                leads.extend(
                    self.look_up(member)
                        .await
                        .map(|address| (address, Lead::Listed)),
                );
            }
            for (address, lead) in leads {
                tried.insert((member.clone(), address));
                questions.push(self.ask_etcd(member, address, lead));
            }
        }
        join_all(questions).await.into_iter().flatten().collect()
    }

    fn leads(&self, member: &MemberName) -> BTreeMap<IpAddr, Lead> {
        let mut leads = self.book.leads(member);
        if *member != self.own.member {
            return leads;
        }
        // A true single master asks nobody.
        if self.own.members.len() == 1 {
            leads.clear();
        } else {
            leads.extend(
                self.earlier_addresses
                    .iter()
                    .map(|address| (*address, Lead::Hearsay)),
            );
        }
        leads
            .values_mut()
            .for_each(|lead| *lead = Lead::Claimed.max(*lead));
        leads.insert(self.own.address, Lead::Local);
        leads
    }

    async fn look_up(&self, member: &MemberName) -> Option<IpAddr> {
        let lookup = lookup_host((self.peer_client.addressing.host(member), 0));
        let mut found = timeout(LOOKUP_TIMEOUT, lookup).await.ok()?.ok()?;
        Some(found.next()?.ip())
    }

    fn endpoint(&self, lead: Lead, member: &MemberName, address: IpAddr) -> Endpoint {
        let address = if lead == Lead::Local {
            Ipv4Addr::LOCALHOST.into()
        } else {
            address
        };
        Endpoint {
            address: SocketAddr::new(address, self.peer_client.addressing.client_port),
            name: self.peer_client.addressing.host(member),
            credential: self
                .credential
                .filter(|_| self.peer_client.addressing.tls)
                .cloned(),
        }
    }

    /// `None` if the address is not the member's own, and no machine is there.
    async fn ask_etcd(&self, member: &MemberName, address: IpAddr, lead: Lead) -> Option<Site> {
        let is_usual = lead == Lead::Local
            || (*member != self.own.member && self.book.get(member) == Some(address));
        let has_called = lead == Lead::Claimed && *member != self.own.member;
        if !is_usual && !has_called && !self.is_reachable(address).await {
            return None;
        }
        let ProbeResult { etcd, quorum } = self
            .endpoint(lead, member, address)
            .ask(&self.peer_client.addressing)
            .await;
        let (report, revision) = if lead == Lead::Local {
            (Ok(self.own.clone()), self.own_revision)
        } else {
            (Err(String::new()), None)
        };
        Some(Site {
            member: member.clone(),
            address,
            lead,
            etcd,
            quorum,
            report,
            revision,
        })
    }

    /// A refusal is an answer too. The agents' port is tried, since etcd logs each connection that says nothing.
    async fn is_reachable(&self, address: IpAddr) -> bool {
        match timeout(
            CONNECT_TIMEOUT,
            TcpStream::connect((address, self.peer_client.port)),
        )
        .await
        {
            Ok(Ok(_)) => true,
            Ok(Err(error)) => error.kind() == std::io::ErrorKind::ConnectionRefused,
            Err(_) => false,
        }
    }
}
