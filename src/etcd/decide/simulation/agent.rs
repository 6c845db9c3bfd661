//! An agent's loop. It mirrors the controller: what it remembers between passes, and what it tells
//! its peers.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use super::{
    checks::{Admission, PassStart},
    hash_check::HashCheck,
    machine::MachineId,
    survey::{Observation, Survey},
    world::{CheckResult, World},
};
use crate::{
    etcd::{
        decide::{MemberStatus, Timers, diagnose, is_displaced, must_ask_first},
        peer::AddressBook,
        state::{Diagnosis, View},
    },
    model::MemberName,
};

/// How long an agent rests while nothing changes. Only its timers can then tell it anything new.
const REST: Duration = Duration::from_secs(20);
/// The same for one that waits for nothing.
const IDLE_REST: Duration = Duration::from_secs(90);

/// What a running agent holds in memory.
#[derive(Default)]
pub struct Agent {
    /// The token that it would propose for a new cluster.
    token: String,
    pub timers: Timers,
    address_book: AddressBook,
    hash_check: HashCheck,
    /// The agents that have called, and hold a member.
    pub claims: BTreeSet<(MemberName, IpAddr)>,
    /// Where it looks for each member.
    pub addresses: BTreeMap<MemberName, IpAddr>,
    pub diagnosis: Diagnosis,
    /// The status from its last pass, if that took no step.
    pub status: Option<MemberStatus>,
    pass: Option<Pass>,
    /// The world's count of changes and its time, when the last undisturbed pass began.
    pub rested_at: Option<(u32, Duration)>,
}

/// One pass that is under way.
struct Pass {
    survey: Survey,
    /// Set once the survey has finished. The next request is the step.
    seen: Option<Observation>,
    start: PassStart,
}

impl Agent {
    pub fn new(random: &mut fastrand::Rng) -> Box<Self> {
        Box::new(Self {
            token: format!("token-{}", random.u64(..)),
            ..Self::default()
        })
    }

    /// Notes a call from another agent. Returns whether that changed the claims.
    pub fn hear(&mut self, caller: (MemberName, IpAddr), holds_member: bool) -> bool {
        if holds_member {
            self.claims.insert(caller)
        } else {
            self.claims.remove(&caller)
        }
    }

    pub fn is_in_a_pass(&self) -> bool {
        self.pass.is_some()
    }
}

impl World {
    /// Makes the agent's next request. `lossy` may lose it or its reply.
    pub fn run_agent(&mut self, id: MachineId, lossy: bool) -> CheckResult {
        let Some(mut agent) = self[id].agent.take() else {
            return Ok(());
        };
        let result = self.advance(id, &mut agent, lossy);
        self[id].agent = Some(agent);
        result?;
        self.settle()
    }

    fn advance(&mut self, id: MachineId, agent: &mut Agent, lossy: bool) -> CheckResult {
        let Some(pass) = &mut agent.pass else {
            let rest = if matches!(agent.status, Some(MemberStatus::Serving { .. })) {
                IDLE_REST
            } else {
                REST
            };
            let is_resting = agent
                .rested_at
                .is_some_and(|(changes, at)| changes == self.changes && self.now < at + rest);
            if !is_resting {
                self.begin_pass(id, agent);
            }
            return Ok(());
        };
        let is_lost = lossy && self.one_in(40);
        pass.start.has_lost_a_reply |= is_lost;
        if pass.seen.is_none() {
            pass.seen = pass.survey.advance(self, &mut agent.address_book, is_lost);
            return Ok(());
        }
        let Pass { seen, start, .. } = agent.pass.take().unwrap();
        let mut seen = seen.unwrap();
        seen.view.spare_token = agent.token.clone();
        agent.rested_at = if start.has_lost_a_reply {
            None
        } else {
            Some((start.changes, self.now))
        };
        self.conclude(id, agent, &mut seen, &start)?;
        agent.status = self.carry_out(id, &seen, &agent.timers, &start, is_lost)?;
        Ok(())
    }

    fn begin_pass(&mut self, id: MachineId, agent: &mut Agent) {
        agent.address_book.set_claims(agent.claims.clone());
        let mut survey = Survey::begin(&self[id], &mut agent.address_book);
        agent.diagnosis.standby = survey.is_waking;
        survey.own.diagnosis = agent.diagnosis.clone();
        survey.announces_itself = true;
        if !self[id].is_mounted {
            self[id].is_mounted = true;
            self[id].admission = Some(Admission::unasked(self.faults, &self[id]));
            self.changes += 1;
        }
        let machine = &mut self[id];
        let must_ask =
            survey.is_waking && must_ask_first(&survey.disk, &machine.spec(), machine.address);
        let must_not_run = survey.disk.record.is_some() && !survey.disk.should_run();
        let has_stale_link = must_not_run && !machine.linked_since_boot && machine.etcd.is_none();
        if machine.linked.is_some() && (must_ask || has_stale_link) {
            machine.unlink();
            self.note(id, "unlinks the pod, to ask first");
            return;
        }
        agent.pass = Some(Pass {
            survey,
            seen: None,
            start: self.pass_start(id),
        });
    }

    fn publish_names(
        &mut self,
        id: MachineId,
        view: &View,
        mut hosts: BTreeMap<MemberName, IpAddr>,
        start: &PassStart,
    ) -> CheckResult {
        // A name is left as it is while its member runs somewhere else than its agent was found.
        for (member, address) in &self[id].hosts {
            if view.is_connected(member) == Some(true) && view.is_stopped(member) {
                hosts.insert(member.clone(), *address);
            }
        }
        if self[id].hosts != hosts {
            self.check_addresses(id, view, &hosts, start)?;
            self[id].hosts = hosts;
            self.changes += 1;
        }
        Ok(())
    }

    /// Updates what the agent remembers and publishes.
    fn conclude(
        &mut self,
        id: MachineId,
        agent: &mut Agent,
        seen: &mut Observation,
        start: &PassStart,
    ) -> CheckResult {
        agent.claims.retain(|caller| !seen.silent.contains(caller));
        agent.addresses = agent.address_book.all();
        if !is_displaced(&seen.view) {
            self.publish_names(id, &seen.view, agent.addresses.clone(), start)?;
        }
        agent.hash_check.update(self, id, seen);
        agent.timers.update(&seen.view, self.now);
        let diagnosis = diagnose(&seen.view, &agent.timers);
        self.count_change(diagnosis != agent.diagnosis);
        agent.diagnosis = diagnosis;
        Ok(())
    }
}
