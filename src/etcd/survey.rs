//! Asking every member's etcd, and then every member's agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use futures::future::join_all;
use tokio::{net::lookup_host, time::timeout};

use super::{
    addresses::AddressBook,
    client::{Answer, Endpoint},
    cluster::{Etcd, Quorum, Report},
    member::Credential,
    peer::{self, Dialer, Greeting},
};
use crate::model::MemberName;

const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);
const NO_ADDRESS: &str = "no node is known to hold its volume";

pub struct Surveyor<'a> {
    pub me: &'a MemberName,
    pub dialer: &'a Dialer,
    pub book: &'a AddressBook,
    pub credential: Option<&'a Credential>,
    pub greeting: Greeting,
}

#[derive(Default)]
pub struct Survey {
    pub endpoints: BTreeMap<MemberName, Endpoint>,
    pub etcds: BTreeMap<MemberName, Etcd>,
    pub quorum: Option<Quorum>,
    pub reports: BTreeMap<MemberName, Result<Report, String>>,
    pub revisions: BTreeMap<MemberName, i64>,
}

impl Surveyor<'_> {
    /// Covers `expected`, and whoever else turns out to be a member.
    pub async fn survey(&self, expected: &BTreeSet<MemberName>) -> Survey {
        let mut survey = Survey::default();
        self.ask_etcds(expected.iter().map(|member| (member.clone(), self.address(member))).collect(), &mut survey)
            .await;

        let members = survey.quorum.iter().flat_map(|quorum| quorum.members.keys());
        let unasked: Vec<_> = members.filter(|member| !survey.endpoints.contains_key(member)).cloned().collect();
        let addresses = join_all(unasked.iter().map(|member| self.address_of_member(member))).await;
        self.ask_etcds(unasked.into_iter().zip(addresses).collect(), &mut survey).await;

        let others: Vec<_> = survey.etcds.keys().filter(|member| *member != self.me).cloned().collect();
        let reports = join_all(others.iter().map(|member| self.ask_agent(member, survey.endpoints.get(member)))).await;
        for (member, answer) in others.into_iter().zip(reports) {
            survey.revisions.extend(answer.as_ref().ok().and_then(|answer| Some((member.clone(), answer.revision?))));
            survey.reports.insert(member, answer.map(|answer| answer.report));
        }
        survey
    }

    fn address(&self, member: &MemberName) -> Option<IpAddr> {
        if member == self.me { Some(Ipv4Addr::LOCALHOST.into()) } else { self.book.get(member) }
    }

    /// etcd reaches this member by its name, so the name exists and may be looked up.
    async fn address_of_member(&self, member: &MemberName) -> Option<IpAddr> {
        match self.address(member) {
            Some(address) => Some(address),
            None => Some(
                timeout(LOOKUP_PATIENCE, lookup_host((self.dialer.addressing.host(member), 0)))
                    .await
                    .ok()?
                    .ok()?
                    .next()?
                    .ip(),
            ),
        }
    }

    async fn ask_etcds(&self, members: Vec<(MemberName, Option<IpAddr>)>, survey: &mut Survey) {
        let endpoint = |member: &MemberName, address: IpAddr| Endpoint {
            address: SocketAddr::new(address, self.dialer.addressing.client_port),
            name: self.dialer.addressing.host(member),
            credential: self.credential.filter(|_| self.dialer.addressing.tls).cloned(),
        };
        let mut asked = Vec::new();
        for (member, address) in members {
            match address {
                Some(address) => asked.push((endpoint(&member, address), member)),
                None => drop(survey.etcds.insert(member, Etcd::Unreachable(NO_ADDRESS.to_owned()))),
            }
        }
        let answers = join_all(asked.iter().map(|(endpoint, _)| endpoint.ask(&self.dialer.addressing))).await;
        for ((endpoint, member), Answer { etcd, quorum }) in asked.into_iter().zip(answers) {
            // Our own member's word comes first, in case the members hold different clusters.
            if quorum.is_some() && (survey.quorum.is_none() || member == *self.me) {
                survey.quorum = quorum;
            }
            survey.etcds.insert(member.clone(), etcd);
            survey.endpoints.insert(member, endpoint);
        }
    }

    async fn ask_agent(&self, member: &MemberName, etcd: Option<&Endpoint>) -> Result<peer::Answer, String> {
        self.dialer.ask(member, etcd.ok_or(NO_ADDRESS)?.address.ip(), &self.greeting).await
    }
}
