//! Raft, with elections and replication that take no time.
//!
//! Unlike etcd it refuses no unsafe change of members, so that only the planner's own guards are
//! tested.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    checks::Admission,
    log::{Log, LogEntry, Membership},
    machine::{MachineId, is_unmanaged},
    world::{CheckResult, World},
};
use crate::etcd::state::Id;

const REMOVED: &str = "the member has been permanently removed from the cluster";
const ROLLED_BACK: &str = "tocommit(9) is out of range [lastIndex(3)]";
const CONFLICT: &str = "entry 9 conflict with committed entry";

/// A running etcd.
#[derive(Default)]
pub struct Process {
    /// Set only while that leader has a quorum.
    pub leader: Option<MachineId>,
    /// The world's count of changes when it last found a leader.
    pub following_since: u32,
    /// As a leader: how far each member has acknowledged the log.
    matched: BTreeMap<Id, u64>,
    pub admission: Option<Admission>,
}

impl Process {
    pub fn new(admission: Option<Admission>) -> Self {
        Self {
            admission,
            ..Self::default()
        }
    }
}

impl World {
    fn process(&mut self, id: MachineId) -> &mut Process {
        self[id].etcd.as_mut().unwrap()
    }

    /// Stops this etcd, with that line in its log.
    pub fn exit(&mut self, id: MachineId, exit_reason: &'static str) {
        self.faults += u32::from(self[id].serves());
        self[id].etcd = None;
        if self[id].exit_reason.replace(exit_reason) != Some(exit_reason) {
            self.note(id, format!("etcd exits: {exit_reason}"));
        }
    }

    /// Whether the etcd on `from` finds the one on `to` when it dials that name.
    pub fn dials(&self, from: MachineId, to: MachineId) -> bool {
        let caller = &self[from];
        let called = &self[to];
        from != to
            && self.reaches(from, to)
            && (caller.hosts.get(&called.name) == Some(&called.address)
                || is_unmanaged(&called.name)
                || is_unmanaged(&caller.name))
    }

    /// One connection carries messages both ways, whoever dialled.
    fn are_connected(&self, one: MachineId, other: MachineId) -> bool {
        let Some(ours) = self[one].running() else {
            return false;
        };
        let Some(theirs) = self[other].running() else {
            return false;
        };
        ours.cluster_id == theirs.cluster_id && (self.dials(one, other) || self.dials(other, one))
    }

    /// The machines whose etcd follows `leader`, the leader itself included.
    pub fn followers(&self, leader: MachineId) -> Vec<MachineId> {
        self.ids()
            .filter(|id| self[*id].leader() == Some(leader))
            .collect()
    }

    pub fn member_ids(&self, machines: &[MachineId]) -> BTreeSet<Id> {
        machines.iter().map(|id| self.data(*id).member_id).collect()
    }

    /// Lets Raft catch up with whatever has changed.
    pub fn settle(&mut self) -> CheckResult {
        if self.settled_at == self.changes {
            return Ok(());
        }
        for id in self.ids() {
            if self.is_told_of_removal(id) {
                self.exit(id, REMOVED);
            }
        }
        for id in self.ids() {
            let Some(leader) = self[id].leader().filter(|leader| *leader != id) else {
                continue;
            };
            if self[leader].leader() != Some(leader) || !self.are_connected(leader, id) {
                self.process(id).leader = None;
                self.changes += 1;
            }
        }
        for leader in self.leaders() {
            self.gather(leader);
        }
        let first = self.random.usize(self.ids());
        for candidate in (first..self.machines.len()).chain(0..first) {
            self.campaign(candidate)?;
        }
        self.settled_at = self.changes;
        self.check_one_cluster()
    }

    /// Whether this etcd learns that it was removed, from its own log or from a peer that it dials.
    fn is_told_of_removal(&self, id: MachineId) -> bool {
        let Some(ours) = self[id].running() else {
            return false;
        };
        self.ids().any(|other| {
            let Some(theirs) = self[other].running() else {
                return false;
            };
            let is_asked = || {
                self.dials(id, other) && ours.log.membership.members.contains_key(&self[other].name)
            };
            theirs.log.membership.removed.contains(&ours.member_id)
                && theirs.cluster_id == ours.cluster_id
                && (other == id || is_asked())
        })
    }

    /// The leaderless members that `leader` lists and is connected to.
    fn reachable_without_leader(&self, leader: MachineId) -> Vec<MachineId> {
        let membership = &self.data(leader).log.membership;
        let is_free =
            |id: &MachineId| self[*id].leader().is_none() && self.are_connected(leader, *id);
        self.ids()
            .filter(is_free)
            .filter(|id| membership.get(self.data(*id).member_id).is_some())
            .collect()
    }

    /// Brings members up to the leader's log. The leader steps down if they are no quorum.
    fn gather(&mut self, leader: MachineId) -> bool {
        let log = self.data(leader).log.clone();
        for id in self.reachable_without_leader(leader) {
            let data = self.data(id).clone();
            let matched = self.process(leader).matched.get(&data.member_id);
            if matched.is_some_and(|index| *index > data.log.index) {
                self.exit(id, ROLLED_BACK);
            } else if !log.extends(&data.log) {
                self.exit(id, CONFLICT);
            } else {
                self.follow(id, leader);
            }
        }
        let followers = self.followers(leader);
        if !log.membership.is_quorum(&self.member_ids(&followers)) {
            for id in followers {
                self.process(id).leader = None;
            }
            self.changes += 1;
            return false;
        }
        self.replicate(leader, log);
        self.publish(leader);
        true
    }

    fn follow(&mut self, id: MachineId, leader: MachineId) {
        self.changes += 1;
        self.process(id).leader = Some(leader);
        self.process(id).following_since = self.changes;
    }

    /// Marks the members that have reached a quorum as started, as etcd does by listing their
    /// names.
    fn publish(&mut self, leader: MachineId) {
        let present = self.member_ids(&self.followers(leader));
        let members = &self.data(leader).log.membership.members;
        if members
            .values()
            .any(|member| !member.started && present.contains(&member.id))
        {
            self.used_ids.extend(&present);
            self.change_members(leader, |membership| {
                for member in membership.members.values_mut() {
                    member.started |= present.contains(&member.id);
                }
            });
        }
    }

    /// Elects this etcd if it has no leader, and a quorum would vote for it.
    fn campaign(&mut self, candidate: MachineId) -> CheckResult {
        if self[candidate].leader().is_some() {
            return Ok(());
        }
        let Some(data) = self[candidate].running() else {
            return Ok(());
        };
        let log = data.log.clone();
        if !log.membership.is_voter(data.member_id) {
            return Ok(());
        }
        let mut voters = self.reachable_without_leader(candidate);
        voters.retain(|id| {
            (self.data(*id).log.term, self.data(*id).log.index) <= (log.term, log.index)
        });
        voters.push(candidate);
        if !log.membership.is_quorum(&self.member_ids(&voters)) {
            return Ok(());
        }
        let term = voters.iter().map(|id| self.data(*id).term).max().unwrap() + 1;
        self.data_mut(candidate).term = term;
        self.process(candidate).matched.clear();
        self.follow(candidate, candidate);
        if !self.gather(candidate) {
            return Ok(());
        }
        self.append(candidate, |_| {});
        let followers = Vec::from_iter(
            self.followers(candidate)
                .into_iter()
                .map(|id| self.label(id)),
        );
        self.note(
            candidate,
            format!(
                "is elected at revision {}, with {}",
                log.revision,
                followers.join(" ")
            ),
        );
        self.check_election(candidate)
    }

    pub fn move_leader(&mut self, leader: MachineId, to: Id) {
        let followers = self.followers(leader);
        let Some(successor) = followers
            .iter()
            .copied()
            .find(|id| self[*id].serves() && self.data(*id).member_id == to)
        else {
            return;
        };
        for id in followers {
            self.process(id).leader = Some(successor);
        }
        self.process(successor).matched.clear();
        self.data_mut(successor).term += 1;
        self.append(successor, |_| {});
        self.changes += 1;
    }

    fn replicate(&mut self, leader: MachineId, log: Log) {
        let term = self.data(leader).term;
        for id in self.followers(leader) {
            let data = self.data_mut(id);
            data.log = log.clone();
            data.term = term;
            let member_id = data.member_id;
            self.process(leader).matched.insert(member_id, log.index);
        }
    }

    /// Commits an entry on every member that follows `leader`.
    pub fn append(&mut self, leader: MachineId, change: impl FnOnce(&mut LogEntry)) {
        let data = self.data(leader);
        let mut entry = data.log.next(data.term);
        change(&mut entry);
        self.replicate(leader, entry.into());
    }

    /// Commits a change to the member list.
    pub fn change_members(&mut self, leader: MachineId, change: impl FnOnce(&mut Membership)) {
        let mut membership = Membership::clone(&self.data(leader).log.membership);
        change(&mut membership);
        self.append(leader, |entry| entry.membership = membership.into());
        self.changes += 1;
    }
}
