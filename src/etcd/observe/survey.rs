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
        state::{AddressSource, Addressing, Placement, Report, Sides, Site},
    },
    model::MemberName,
};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// Most addresses other than a member's own are dead, and a node whose disks have moved must not
/// wait on them.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(100);
/// One look to learn of addresses, one to see both sides of a split, and one to confirm it.
const MAX_LOOKS: usize = 3;

/// What it takes to ask the members of one cluster.
pub struct Surveyor<'a> {
    pub own: &'a Report,
    pub own_revision: Option<i64>,
    /// Where our disk has run before.
    pub earlier_addresses: Vec<IpAddr>,
    pub peer_client: &'a PeerClient,
    pub book: &'a mut AddressBook,
    /// `None` without TLS.
    pub credential: Option<&'a Credential>,
    pub request: ReportRequest,
}

/// What the etcds and the agents answered.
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
    has_new_addresses: bool,
}

/// What the other agents say about where the members are.
#[derive(Default)]
struct Heard {
    hearsay: BTreeSet<(MemberName, IpAddr)>,
    expected_by: BTreeMap<MemberName, IpAddr>,
}

/// The members that the quorums at known addresses list.
fn listed_members(sites: &[Site]) -> BTreeSet<MemberName> {
    let mut members = BTreeSet::new();
    for site in sites {
        if site.source <= AddressSource::Listed
            && let Some(quorum) = &site.quorum
        {
            members.extend(quorum.members.keys().cloned());
        }
    }
    members
}

/// The address that DNS gives for a member.
pub async fn look_up(addressing: &Addressing, member: &MemberName) -> Option<IpAddr> {
    let lookup = lookup_host((addressing.host(member), 0));
    let mut found = timeout(LOOKUP_TIMEOUT, lookup).await.ok()?.ok()?;
    Some(found.next()?.ip())
}

impl Surveyor<'_> {
    /// Looks again while a split is unconfirmed, or a peer has named a new address.
    pub async fn survey(&mut self, expected: &BTreeSet<MemberName>) -> Survey {
        let mut survey = self.look(expected).await;
        for _ in 1..MAX_LOOKS {
            let is_in_doubt = survey.sides.is_split() && !survey.sides.is_confirmed;
            if !is_in_doubt && !survey.has_new_addresses {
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
        let unexpected = &listed_members(&sites) - expected;
        sites.extend(self.ask_etcds(&unexpected, true, &mut tried).await);
        let members = expected | &unexpected;

        let Heard {
            mut hearsay,
            expected_by,
        } = self.ask_agents(&mut sites).await;
        hearsay
            .retain(|(member, address)| members.contains(member) && *address != self.own.address);
        let has_new_addresses = !hearsay.is_subset(&tried);
        self.book.set_hearsay(hearsay);

        let mut silent = tried;
        for site in sites.iter().filter(|site| site.answers()) {
            silent.remove(&(site.member.clone(), site.address));
        }
        let placement = place(sites);
        self.book.accept(&placement);
        let mut endpoints = BTreeMap::new();
        for site in &placement.speakers {
            let endpoint = self.endpoint(site.source, &site.member, site.address);
            endpoints.insert(site.member.clone(), endpoint);
        }
        Survey {
            sides: Sides::of(&placement, &self.own.member),
            members,
            placement,
            endpoints,
            expected_by,
            silent,
            has_new_addresses,
        }
    }

    /// Fills in the report of each site but our own.
    async fn ask_agents(&self, sites: &mut [Site]) -> Heard {
        let others: Vec<_> = sites
            .iter_mut()
            .filter(|site| site.source != AddressSource::Local)
            .collect();
        let mut questions = Vec::new();
        for site in &others {
            questions.push(
                self.peer_client
                    .ask(&site.member, site.address, &self.request),
            );
        }
        let replies = join_all(questions).await;

        let mut heard = Heard::default();
        for (site, reply) in others.into_iter().zip(replies) {
            let reply = match reply {
                Ok(reply) => reply,
                Err(why) => {
                    site.report = Err(why);
                    continue;
                }
            };
            site.report = Ok(reply.report);
            site.revision = reply.revision;
            // Only an agent at a known address may point us elsewhere.
            if site.source > AddressSource::Listed {
                continue;
            }
            if let Some(address) = reply.addresses.get(&self.own.member) {
                heard.expected_by.insert(site.member.clone(), *address);
            }
            heard.hearsay.extend(reply.addresses);
            heard.hearsay.extend(reply.claims);
        }
        heard
    }

    /// With `may_look_up`, DNS is asked for a member that has no address: etcd reaches it by name,
    /// so the name exists.
    async fn ask_etcds(
        &self,
        members: &BTreeSet<MemberName>,
        may_look_up: bool,
        tried: &mut BTreeSet<(MemberName, IpAddr)>,
    ) -> Vec<Site> {
        let mut questions = Vec::new();
        for member in members {
            let mut sources = self.sources(member);
            if may_look_up
                && self.book.get(member).is_none()
                && let Some(address) = look_up(&self.peer_client.addressing, member).await
            {
                sources.insert(address, AddressSource::Listed);
            }
            for (address, source) in sources {
                tried.insert((member.clone(), address));
                questions.push(self.ask_etcd(member, address, source));
            }
        }
        join_all(questions).await.into_iter().flatten().collect()
    }

    fn sources(&self, member: &MemberName) -> BTreeMap<IpAddr, AddressSource> {
        let mut sources = self.book.sources(member);
        if *member != self.own.member {
            return sources;
        }
        // A true single master asks nobody.
        if self.own.members.len() == 1 {
            sources.clear();
        } else {
            for address in &self.earlier_addresses {
                sources.insert(*address, AddressSource::Hearsay);
            }
        }
        // No other address may outrank this machine for our own member.
        for source in sources.values_mut() {
            *source = AddressSource::Claimed.max(*source);
        }
        sources.insert(self.own.address, AddressSource::Local);
        sources
    }

    fn endpoint(&self, source: AddressSource, member: &MemberName, address: IpAddr) -> Endpoint {
        let addressing = &self.peer_client.addressing;
        // A member that has moved has its new address in its certificate, and always its name.
        let name = if addressing.leads_to(member, address) {
            addressing.url_host(member)
        } else {
            addressing.host(member)
        };
        let address = if source == AddressSource::Local {
            Ipv4Addr::LOCALHOST.into()
        } else {
            address
        };
        Endpoint {
            address: SocketAddr::new(address, addressing.client_port),
            name,
            credential: self.credential.cloned(),
        }
    }

    /// `None` if the address is not the member's own, and no machine is there.
    async fn ask_etcd(
        &self,
        member: &MemberName,
        address: IpAddr,
        source: AddressSource,
    ) -> Option<Site> {
        let is_usual = source == AddressSource::Local
            || (*member != self.own.member && self.book.get(member) == Some(address));
        let has_called = source == AddressSource::Claimed && *member != self.own.member;
        if !is_usual && !has_called && !self.is_reachable(address).await {
            return None;
        }
        let ProbeResult { etcd, quorum } = self
            .endpoint(source, member, address)
            .ask(&self.peer_client.addressing)
            .await;
        let mut site = Site {
            member: member.clone(),
            address,
            source,
            etcd,
            quorum,
            report: Err(String::new()),
            revision: None,
        };
        if source == AddressSource::Local {
            site.report = Ok(self.own.clone());
            site.revision = self.own_revision;
        }
        Some(site)
    }

    /// Whether a machine accepts or refuses a connection.
    ///
    /// The agents' port is tried, since etcd logs each connection that says nothing.
    async fn is_reachable(&self, address: IpAddr) -> bool {
        let connect = TcpStream::connect((address, self.peer_client.port));
        match timeout(CONNECT_TIMEOUT, connect).await {
            Ok(Ok(_)) => true,
            Ok(Err(error)) => error.kind() == std::io::ErrorKind::ConnectionRefused,
            Err(_) => false,
        }
    }
}
