//! One look at the cluster, a request at a time, so that the world can change between any two.
//!
//! It mirrors `etcd::survey` and the controller's `observe`.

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
        state::{DataState, DiskState, Lead, Placement, Probe, Report, Sides, Site, View},
    },
    model::{MemberName, Observed},
};

const MAX_LOOKS: usize = 3;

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

#[derive(Default)]
struct Look {
    members: BTreeSet<MemberName>,
    unasked: Vec<(MemberName, IpAddr, Lead)>,
    tried: BTreeSet<(MemberName, IpAddr)>,
    sites: Vec<Site>,
    has_asked_etcds: bool,
    agents_asked: usize,
    hearsay: BTreeSet<(MemberName, IpAddr)>,
    expected_by: BTreeMap<MemberName, IpAddr>,
}

pub struct Observation {
    pub view: View,
    /// The machine that speaks for each member.
    pub speakers: BTreeMap<MemberName, MachineId>,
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

    fn expect(&mut self, members: Vec<MemberName>, address_book: &AddressBook) {
        for member in members {
            if !self.look.members.insert(member.clone()) {
                continue;
            }
            for (address, lead) in self.leads(&member, address_book) {
                self.look.tried.insert((member.clone(), address));
                self.look.unasked.insert(0, (member.clone(), address, lead));
            }
        }
    }

    fn leads(&self, member: &MemberName, address_book: &AddressBook) -> BTreeMap<IpAddr, Lead> {
        let mut leads = address_book.leads(member);
        if *member != self.own.member {
            return leads;
        }
        if self.own.members.len() == 1 {
            leads.clear();
        } else if let Some(provenance) = &self.disk.provenance {
            leads.insert(provenance.address, Lead::Hearsay);
            leads.extend(
                provenance
                    .previous_address
                    .map(|address| (address, Lead::Hearsay)),
            );
        }
        leads
            .values_mut()
            .for_each(|lead| *lead = Lead::Claimed.max(*lead));
        leads.insert(self.own.address, Lead::Local);
        leads
    }

    /// Makes the next request, and gives what was seen once none is left.
    pub fn advance(
        &mut self,
        world: &mut World,
        address_book: &mut AddressBook,
        is_lost: bool,
    ) -> Option<Observation> {
        if let Some((member, address, lead)) = self.look.unasked.pop() {
            self.ask_etcd(world, address_book, (member, address, lead), is_lost);
        } else if !self.look.has_asked_etcds {
            self.look.has_asked_etcds = true;
            let trusted = self
                .look
                .sites
                .iter()
                .filter(|site| site.lead <= Lead::Listed);
            let listed = trusted
                .filter_map(|site| site.quorum.as_ref())
                .flat_map(|quorum| quorum.members.keys());
            self.expect(
                listed
                    .filter(|member| !self.look.members.contains(member))
                    .cloned()
                    .collect(),
                address_book,
            );
        } else if self.look.agents_asked < self.look.sites.len() {
            self.ask_agent(world, is_lost);
        } else {
            return self.finish_look(world, address_book);
        }
        None
    }

    fn ask_etcd(
        &mut self,
        world: &World,
        address_book: &AddressBook,
        question: (MemberName, IpAddr, Lead),
        is_lost: bool,
    ) {
        let (member, address, lead) = question;
        let is_expected = member != self.own.member
            && (lead == Lead::Claimed || address_book.get(&member) == Some(address));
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
            lead,
            etcd,
            quorum,
            report: Err(String::new()),
            revision: None,
        };
        if lead == Lead::Local {
            site.report = Ok(self.own.clone());
            site.revision = self.own_revision;
        }
        self.look.sites.push(site);
    }

    fn ask_agent(&mut self, world: &mut World, is_lost: bool) {
        let site = &mut self.look.sites[self.look.agents_asked];
        self.look.agents_asked += 1;
        let id = machine_at(site.address);
        if site.lead == Lead::Local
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
            world.changes +=
                u32::from(agent.hear(caller, matches!(self.own.data, DataState::Member { .. })));
        }
        let machine = &world[id];
        site.report = Ok(Report {
            diagnosis: agent.diagnosis.clone(),
            ..machine.report(&machine.disk())
        });
        site.revision = machine.volume.revision();
        if site.lead <= Lead::Listed {
            let expected = agent.addresses.get(&self.own.member);
            self.look
                .expected_by
                .extend(expected.map(|address| (site.member.clone(), *address)));
            for (member, address) in agent
                .addresses
                .iter()
                .chain(agent.claims.iter().map(|(name, at)| (name, at)))
            {
                self.look.hearsay.insert((member.clone(), *address));
            }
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
        let has_new_leads = !hearsay.is_subset(&tried);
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
        if (is_in_doubt || has_new_leads) && self.earlier.len() + 1 < MAX_LOOKS {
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
        if let Some(quorum) = view
            .quorum
            .as_ref()
            .filter(|_| !view.connections_in_question().is_empty())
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
