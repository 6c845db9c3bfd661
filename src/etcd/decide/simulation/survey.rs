//! One survey of the cluster, a request at a time, so that the world can change between any two.
//!
//! It mirrors `etcd::observe`.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    net::IpAddr,
};

use jiff::Timestamp;

use super::{
    machine::{Machine, MachineId, machine_at},
    world::World,
};
use crate::{
    etcd::{
        decide::place,
        peer::AddressBook,
        state::{AddressSource, DataState, DiskState, Placement, Probe, Report, Sides, Site, View},
    },
    model::{MemberName, Observed},
};

const MAX_LOOKS: usize = 3;

/// A survey that is under way. It looks again if it finds new addresses or an unconfirmed split.
pub struct Survey {
    at: MachineId,
    pub disk: DiskState,
    pub own: Report,
    pub is_waking: bool,
    own_revision: Option<i64>,
    pod_is_linked: bool,
    pod_is_current: bool,
    /// An agent tells those it asks who is calling. A command does not.
    pub announces_itself: bool,
    look: Look,
    /// What the looks before this one found.
    earlier: Vec<Sides>,
}

/// One round of requests: first to every etcd, then to every agent.
#[derive(Default)]
struct Look {
    members: BTreeSet<MemberName>,
    unasked: Vec<(MemberName, IpAddr, AddressSource)>,
    tried: BTreeSet<(MemberName, IpAddr)>,
    sites: Vec<Site>,
    has_asked_etcds: bool,
    agents_asked: usize,
    /// The addresses at which the other agents have heard of each member.
    hearsay: BTreeSet<(MemberName, IpAddr)>,
    /// Where each member's agent looks for our member.
    expected_by: BTreeMap<MemberName, IpAddr>,
}

/// The result of a survey.
pub struct Observation {
    pub view: View,
    /// The machine that speaks for each member.
    pub speakers: BTreeMap<MemberName, MachineId>,
    /// The addresses that were tried for a member, and gave no answer.
    pub silent: BTreeSet<(MemberName, IpAddr)>,
}

impl Survey {
    pub fn begin(machine: &Machine, address_book: &mut AddressBook) -> Self {
        address_book.consult(&machine.peer_addresses, &machine.desired.addressing.key);
        let disk = machine.disk();
        let pod_is_linked = machine.linked.is_some();
        let was_let_start = pod_is_linked && machine.linked_since_boot;
        let mut survey = Self {
            at: machine_at(machine.address),
            own: machine.report(&disk),
            is_waking: disk.should_run() && !was_let_start && machine.etcd.is_none(),
            own_revision: machine.volume.revision(),
            pod_is_linked,
            pod_is_current: pod_is_linked
                && machine.linked.as_ref() == disk.record.as_ref().map(|record| &record.pod),
            disk,
            announces_itself: false,
            look: Look::default(),
            earlier: Vec::new(),
        };
        survey.begin_look(address_book);
        survey
    }

    fn begin_look(&mut self, address_book: &AddressBook) {
        let agreed = self
            .disk
            .record
            .iter()
            .flat_map(|record| &record.agreed_members);
        let expected: Vec<_> = self.own.members.iter().chain(agreed).cloned().collect();
        self.expect(expected, address_book);
    }

    /// Queues a request to each address of the members that are new to this look.
    fn expect(&mut self, members: Vec<MemberName>, address_book: &AddressBook) {
        for member in members {
            if !self.look.members.insert(member.clone()) {
                continue;
            }
            for (address, source) in self.sources(&member, address_book) {
                self.look.tried.insert((member.clone(), address));
                self.look
                    .unasked
                    .insert(0, (member.clone(), address, source));
            }
        }
    }

    /// The addresses to ask about this member, and why.
    fn sources(
        &self,
        member: &MemberName,
        address_book: &AddressBook,
    ) -> BTreeMap<IpAddr, AddressSource> {
        let mut sources = address_book.sources(member);
        if *member != self.own.member {
            return sources;
        }
        if self.own.members.len() == 1 {
            sources.clear();
        } else if let Some(provenance) = &self.disk.provenance {
            sources.insert(provenance.address, AddressSource::Hearsay);
            if let Some(address) = provenance.previous_address {
                sources.insert(address, AddressSource::Hearsay);
            }
        }
        for source in sources.values_mut() {
            *source = AddressSource::Claimed.max(*source);
        }
        sources.insert(self.own.address, AddressSource::Local);
        sources
    }

    /// Makes the next request, and returns the observation once none is left. `is_lost` loses that
    /// request.
    pub fn advance(
        &mut self,
        world: &mut World,
        address_book: &mut AddressBook,
        is_lost: bool,
    ) -> Option<Observation> {
        if let Some((member, address, source)) = self.look.unasked.pop() {
            self.ask_etcd(world, address_book, member, address, source, is_lost);
        } else if !self.look.has_asked_etcds {
            self.look.has_asked_etcds = true;
            self.expect(self.members_of_trusted_quorums(), address_book);
        } else if self.look.agents_asked < self.look.sites.len() {
            self.ask_agent(world, is_lost);
        } else {
            return self.finish_look(world, address_book);
        }
        None
    }

    fn members_of_trusted_quorums(&self) -> Vec<MemberName> {
        let mut members = Vec::new();
        for site in &self.look.sites {
            if site.source <= AddressSource::Listed
                && let Some(quorum) = &site.quorum
            {
                members.extend(quorum.members.keys().cloned());
            }
        }
        members
    }

    fn ask_etcd(
        &mut self,
        world: &World,
        address_book: &AddressBook,
        member: MemberName,
        address: IpAddr,
        source: AddressSource,
        is_lost: bool,
    ) {
        let is_expected = member != self.own.member
            && (source == AddressSource::Claimed || address_book.get(&member) == Some(address));
        if !is_expected && !world.reaches(self.at, machine_at(address)) {
            return;
        }
        let (etcd, quorum) = if is_lost {
            (Probe::Unresponsive(String::new()), None)
        } else {
            world.ask_etcd(self.at, machine_at(address))
        };
        let mut site = Site {
            member,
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
        self.look.sites.push(site);
    }

    fn ask_agent(&mut self, world: &mut World, is_lost: bool) {
        let site = &mut self.look.sites[self.look.agents_asked];
        self.look.agents_asked += 1;
        let id = machine_at(site.address);
        if site.source == AddressSource::Local
            || is_lost
            || !world.reaches(self.at, id)
            || !world[id].is_mounted
        {
            return;
        }
        let Some(mut agent) = world[id].agent.take() else {
            return;
        };
        if self.announces_itself {
            let caller = (self.own.member.clone(), self.own.address);
            let holds_member = matches!(self.own.data, DataState::Member { .. });
            world.count_change(agent.hear(caller, holds_member));
        }
        let machine = &world[id];
        site.report = Ok(Report {
            diagnosis: agent.diagnosis.clone(),
            ..machine.report(&machine.disk())
        });
        site.revision = machine.volume.revision();
        if site.source <= AddressSource::Listed {
            if let Some(address) = agent.addresses.get(&self.own.member) {
                self.look.expected_by.insert(site.member.clone(), *address);
            }
            self.look.hearsay.extend(agent.addresses.clone());
            self.look.hearsay.extend(agent.claims.clone());
        }
        world[id].agent = Some(agent);
    }

    fn finish_look(
        &mut self,
        world: &World,
        address_book: &mut AddressBook,
    ) -> Option<Observation> {
        let Look {
            members,
            mut tried,
            sites,
            mut hearsay,
            expected_by,
            ..
        } = take(&mut self.look);
        hearsay
            .retain(|(member, address)| members.contains(member) && *address != self.own.address);
        let has_new_addresses = !hearsay.is_subset(&tried);
        address_book.set_hearsay(hearsay);
        tried.retain(|(_, address)| {
            !sites
                .iter()
                .any(|site| site.address == *address && site.answers())
        });
        let placement = place(sites);
        address_book.accept(&placement);

        let mut sides = Sides::of(&placement, &self.own.member);
        if let Some(earlier) = self.earlier.last() {
            sides.confirm(earlier);
        }
        let is_in_doubt = sides.is_split() && !sides.is_confirmed;
        if (is_in_doubt || has_new_addresses) && self.earlier.len() + 1 < MAX_LOOKS {
            self.earlier.push(sides);
            self.begin_look(address_book);
            return None;
        }
        let mut seen = self.observation(world, &members, placement);
        seen.silent = tried;
        seen.view.sides = sides;
        let leader = seen
            .view
            .quorum
            .as_ref()
            .and_then(|quorum| quorum.leader_name());
        seen.view.expected_address = leader.and_then(|leader| expected_by.get(leader)).copied();
        Some(seen)
    }

    fn observation(
        &mut self,
        world: &World,
        members: &BTreeSet<MemberName>,
        placement: Placement,
    ) -> Observation {
        let machine = &world[self.at];
        let speakers: BTreeMap<_, _> = placement
            .speakers
            .iter()
            .map(|site| (site.member.clone(), machine_at(site.address)))
            .collect();
        let mut view = View::new(
            machine.desired.clone(),
            take(&mut self.disk),
            self.own.clone(),
            members,
            placement,
        );
        view.is_waking = self.is_waking;
        view.pod_is_linked = self.pod_is_linked;
        view.pod_is_current = self.pod_is_current;
        view.now = Timestamp::UNIX_EPOCH + world.now;
        view.earlier_cluster = Observed::Absent;
        if view.pod_is_current && machine.linked_since_boot && view.is_stopped(view.me()) {
            view.exit_reason = machine.exit_reason.map(str::to_owned);
        }
        if let Some(quorum) = &view.quorum
            && !view.connections_in_question().is_empty()
        {
            let asked = quorum
                .leader_name()
                .into_iter()
                .chain(quorum.members.keys())
                .find(|name| view.is_healthy(name));
            view.connected = asked.and_then(|member| world.connections(self.at, speakers[member]));
        }
        Observation {
            view,
            speakers,
            silent: BTreeSet::new(),
        }
    }
}

impl World {
    /// What a command sees, which starts with no memory of addresses.
    pub fn inspect(&mut self, id: MachineId) -> Observation {
        let mut address_book = AddressBook::default();
        let mut survey = Survey::begin(&self[id], &mut address_book);
        loop {
            if let Some(seen) = survey.advance(self, &mut address_book, false) {
                return seen;
            }
        }
    }
}
