//! The clients' writes, and the invariant that none which was acknowledged is lost.
//!
//! A write stays owed until an operator's command gives it up, or one of the rules here excuses its
//! loss.

use std::collections::BTreeMap;

use super::{
    checks::Admission,
    log::Writes,
    machine::{Machine, MachineId, is_unmanaged},
    survey::Observation,
    world::{CheckResult, World},
};
use crate::etcd::state::DataState;

/// Why an acknowledged write is no longer owed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// An operator restored a backup or recovered from a disk that lacks it.
    Restore,
    /// An operator ran `rejoin` on data that held it, while the side to keep lacked it.
    Rejoin,
    /// An operator switched off the only machines that held it.
    SwitchedOff,
    /// Faults wiped, damaged, replaced or rolled back the last data that held it.
    Destroyed,
    /// It is on a fork, held by a learner or one of several voters, whose revision the cluster had
    /// reached by the time it was found.
    ForkBehind,
    /// It is on a fork, and stays on the disk of a member that is no longer listed.
    ForkUnlisted,
    /// The old cluster took it after a restore, whose fences a copy, a snapshot or a resize had got
    /// round.
    OutlivedRestore,
    /// Every master lost its data and a new cluster was bootstrapped. It stays on an unmanaged
    /// voter.
    LeftOnUnmanaged,
}

/// Which writes were acknowledged, and which of them the cluster must still hold.
#[derive(Default)]
pub struct Ledger {
    pub acknowledged: u32,
    owed: Writes,
    /// Two quorums have had histories of which neither holds the other.
    pub has_forked: bool,
    /// How many writes were released for each reason.
    pub released: BTreeMap<Release, u32>,
}

impl Ledger {
    /// Stops requiring these writes.
    pub fn release(&mut self, writes: Writes, reason: Release) {
        if writes & self.owed != 0 {
            *self.released.entry(reason).or_default() += (writes & self.owed).count_ones();
            self.owed &= !writes;
        }
    }
}

impl Machine {
    /// The writes that can be read from its disk.
    pub fn writes(&self) -> Writes {
        self.volume
            .data
            .as_ref()
            .filter(|data| data.is_readable())
            .map_or(0, |data| data.log.writes)
    }
}

impl World {
    /// A client writes through this machine's etcd.
    pub fn write(&mut self, id: MachineId) -> CheckResult {
        if !self[id].serves() {
            return Ok(());
        }
        let Some(leader) = self[id].leader() else {
            return Ok(());
        };
        let Some(write) = Writes::checked_shl(1, self.ledger.acknowledged) else {
            return Ok(());
        };
        if !self.data(leader).log.membership.corrupt.is_empty() {
            return Ok(());
        }
        self.note_fork(leader)?;
        self.append(leader, |entry| {
            entry.revision += 1;
            entry.writes |= write;
        });
        self.ledger.acknowledged += 1;
        self.ledger.owed |= write;
        Ok(())
    }

    /// The owed writes that this machine lacks.
    fn owed_beyond(&self, id: MachineId) -> Writes {
        self.ledger.owed & !self[id].writes()
    }

    /// There is one history for as long as each member has one disk, which forgets nothing, and
    /// fences hold.
    fn may_fork(&self) -> bool {
        self.has_copies || self.has_missed_voters
    }

    fn note_fork(&mut self, leader: MachineId) -> CheckResult {
        if self.owed_beyond(leader) == 0 || self.ledger.has_forked {
            return Ok(());
        }
        self.ledger.has_forked = true;
        self.note(leader, "leads without an acknowledged write");
        if self.may_fork() {
            Ok(())
        } else {
            Err("the history forks, though no disk was copied".to_owned())
        }
    }

    /// A quorum that lacks an acknowledged write must not form if its agents could have known
    /// better.
    ///
    /// They could not if one of its members was started by an operator, was restarted by kubelet
    /// alone, or has met a fault since it asked. Nor can revisions tell which data is newest once
    /// the history has forked.
    pub fn check_election(&mut self, leader: MachineId) -> CheckResult {
        let lacking = self.owed_beyond(leader);
        if self.ledger.has_forked {
            return Ok(());
        }
        let Some(admissions) = self.undisturbed_admissions(leader) else {
            return self.note_fork(leader);
        };

        let ours = self.data(leader);
        let voters = ours.log.membership.voter_count();
        for holder in self
            .listed_by(leader)
            .filter(|id| self[*id].writes() & lacking != 0)
        {
            let theirs = self.data(holder);
            if theirs.cluster_id != ours.cluster_id || theirs.damage.is_some() {
                continue;
            }
            let name = &self[holder].name;
            let has_grown = theirs.log.membership.voter_count() > voters
                && !ours.log.membership.members.contains_key(name);
            let must_ask = admissions
                .iter()
                .all(|one| one.listed.contains(name) && one.listed.len() / 2 > voters / 2);
            if has_grown && must_ask {
                return Err(format!(
                    "{} serves on data from before the cluster grew",
                    self.label(leader)
                ));
            }
            let can_vote =
                ours.log.membership.is_voter(theirs.member_id) && self[holder].disk().should_run();
            if can_vote && admissions.iter().all(|one| one.is_informed) {
                return Err(format!(
                    "old data outvotes the newer data of {}",
                    self.label(holder)
                ));
            }
        }
        self.note_fork(leader)
    }

    /// What each voter of this quorum knew when it started. `None` if one did not ask, or a fault
    /// has struck since.
    fn undisturbed_admissions(&self, leader: MachineId) -> Option<Vec<Admission>> {
        let mut admissions = Vec::new();
        for id in self.followers(leader) {
            if !self[id].serves() {
                continue;
            }
            let admission = self[id].etcd.as_ref()?.admission.clone()?;
            if admission.faults != self.faults {
                return None;
            }
            admissions.push(admission);
        }
        Some(admissions)
    }

    /// An agent must not move data aside that holds a write which the cluster it joins lacks.
    pub fn check_setting_aside(&mut self, id: MachineId, seen: &Observation) -> CheckResult {
        let Some(ours) = &self[id].volume.data else {
            return Ok(());
        };
        let Some(quorum) = &seen.view.quorum else {
            return Ok(());
        };
        let is_member = |other: &MachineId| {
            let data = self[*other].volume.data.as_ref();
            *other != id
                && data.is_some_and(|data| {
                    data.cluster_id == quorum.cluster_id && quorum.contains(data.member_id)
                })
        };
        let members: Vec<_> = seen.speakers.values().copied().filter(is_member).collect();
        let kept = members
            .iter()
            .fold(0, |kept, other| kept | self[*other].writes());
        let lost = self[id].writes() & self.ledger.owed & !kept;
        if lost == 0 {
            return Ok(());
        }
        if !self.ledger.has_forked && !members.iter().any(|other| self[*other].serves()) {
            // The others had it when they were asked, and have been destroyed since.
            self.ledger.release(lost, Release::Destroyed);
            return Ok(());
        }
        let is_superseded = seen.view.all_reports().any(|report| match &report.data {
            DataState::Member { supersedes, .. } => supersedes.contains(&ours.cluster_id),
            _ => false,
        });
        if is_superseded && self.may_fork() {
            self.ledger.release(lost, Release::OutlivedRestore);
            return Ok(());
        }
        // Agents can detect a fork only if one of its sides has a single voter.
        let membership = &ours.log.membership;
        let is_learner = membership
            .get(ours.member_id)
            .is_some_and(|member| member.learner);
        let is_hidden = is_learner || (membership.voter_count() > 1 && quorum.size() > 1);
        if ours.cluster_id == quorum.cluster_id && is_hidden && ours.log.revision <= quorum.revision
        {
            self.ledger.release(lost, Release::ForkBehind);
            return Ok(());
        }
        Err(format!(
            "{} sets aside an acknowledged write that the cluster lacks",
            self.label(id)
        ))
    }

    /// Blank masters cannot know of an unmanaged member, so they cannot ask it before they
    /// bootstrap a cluster.
    pub fn excuse_unmanaged_writes(&mut self) {
        let masters = self
            .machines
            .iter()
            .filter(|machine| !is_unmanaged(&machine.name));
        let on_masters = masters.fold(0, |all, machine| all | machine.writes());
        self.ledger
            .release(self.writes_in_use() & !on_masters, Release::LeftOnUnmanaged);
    }

    /// What the machines hold that have not been switched off for good.
    pub fn writes_in_use(&self) -> Writes {
        self.machines
            .iter()
            .filter(|machine| !machine.is_decommissioned)
            .fold(0, |all, machine| all | machine.writes())
    }

    /// At the end, the one cluster that is left must hold every write that is still owed.
    pub fn check_writes(&mut self, leader: MachineId) -> CheckResult {
        let lacking = self.owed_beyond(leader);
        if self.ledger.has_forked {
            let unlisted = self
                .machines
                .iter()
                .filter(|machine| !self[leader].members.contains(&machine.name));
            let stranded = unlisted.fold(0, |all, machine| all | machine.writes());
            self.ledger
                .release(lacking & stranded, Release::ForkUnlisted);
        }
        match self.owed_beyond(leader).count_ones() {
            0 => Ok(()),
            count => Err(format!("{count} acknowledged writes are lost")),
        }
    }
}
