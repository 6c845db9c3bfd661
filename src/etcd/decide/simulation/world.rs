//! The machines, the network between them, and the trace of what has happened.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Index, IndexMut, Range},
    time::Duration,
};

use super::{
    ledger::Ledger,
    log::Log,
    machine::{Data, Machine, MachineId},
};
use crate::etcd::state::Id;

/// An error names the invariant that was broken.
pub type CheckResult = Result<(), String>;

/// Everything that the simulation models.
pub struct World {
    /// The only source of chance. A seed's schedule depends on the order of the draws.
    pub random: fastrand::Rng,
    pub now: Duration,
    pub machines: Vec<Machine>,
    /// The first log entry of each cluster that agents have bootstrapped.
    pub founded: BTreeMap<Id, Log>,
    /// The members that have been part of a quorum.
    pub used_ids: BTreeSet<Id>,
    pub ledger: Ledger,
    /// Counts what no agent can foresee: faults, crashes and the operator's commands.
    pub faults: u32,
    /// Counts every change but a client's write. While it stands still, agents and Raft have
    /// nothing new to do.
    pub changes: u32,
    /// The count of changes when Raft last caught up.
    pub settled_at: u32,
    /// Some member's data has been copied, put back or forced, or a second machine has taken its
    /// name.
    pub has_copies: bool,
    /// A restore went ahead amid a resize, and left a quorum of voters that its master did not know
    /// of.
    pub has_missed_voters: bool,
    /// One line for each event, printed when a check fails.
    pub trace: Vec<String>,
}

impl Index<MachineId> for World {
    type Output = Machine;

    fn index(&self, id: MachineId) -> &Machine {
        &self.machines[id]
    }
}

impl IndexMut<MachineId> for World {
    fn index_mut(&mut self, id: MachineId) -> &mut Machine {
        &mut self.machines[id]
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            machines: Vec::new(),
            founded: BTreeMap::new(),
            used_ids: BTreeSet::new(),
            ledger: Ledger::default(),
            faults: 0,
            changes: 0,
            settled_at: 0,
            has_copies: false,
            has_missed_voters: false,
            trace: Vec::new(),
        }
    }

    pub fn ids(&self) -> Range<MachineId> {
        0..self.machines.len()
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    pub fn reaches(&self, from: MachineId, to: MachineId) -> bool {
        self[to].is_powered && self[from].is_cut_off == self[to].is_cut_off
    }

    /// For a machine that is known to hold data.
    pub fn data(&self, id: MachineId) -> &Data {
        self[id].volume.data.as_ref().unwrap()
    }

    pub fn data_mut(&mut self, id: MachineId) -> &mut Data {
        self[id].volume.data.as_mut().unwrap()
    }

    /// Counts a change if `has_changed`.
    pub fn count_change(&mut self, has_changed: bool) {
        self.changes += u32::from(has_changed);
    }

    pub fn leaders(&self) -> Vec<MachineId> {
        self.ids()
            .filter(|id| self[*id].leader() == Some(*id))
            .collect()
    }

    /// Such as `c@5`.
    pub fn label(&self, id: MachineId) -> String {
        format!("{}@{id}", self[id].name)
    }

    /// Adds an event to the trace, and counts it as a change.
    pub fn note(&mut self, id: MachineId, what: impl std::fmt::Display) {
        self.changes += 1;
        self.trace.push(format!(
            "{:4}s {}: {what}",
            self.now.as_secs(),
            self.label(id)
        ));
    }

    /// Like `note`, for an event that no agent can foresee.
    pub fn note_fault(&mut self, id: MachineId, what: impl std::fmt::Display) {
        self.faults += 1;
        self.note(id, what);
    }

    /// Every machine that is in use, one a line.
    pub fn describe(&self) -> String {
        let mut text = String::new();
        for id in self.ids().filter(|id| !self[*id].is_decommissioned) {
            let machine = &self[id];
            text += &format!("  {} follows {:?}", self.label(id), machine.leader());
            if let Some(data) = &machine.volume.data {
                let members =
                    Vec::from_iter(data.log.membership.members.keys().map(ToString::to_string));
                text += &format!(
                    ", is {} at revision {} of {members:?}",
                    data.member_id, data.log.revision
                );
            }
            if let Some(agent) = &machine.agent
                && let Some(status) = &agent.status
            {
                text += &format!(": {status}");
            }
            text.push('\n');
        }
        text
    }
}
