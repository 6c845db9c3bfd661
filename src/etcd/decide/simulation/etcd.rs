//! How kubelet starts etcd, and what etcd answers.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    log::{Log, LogEntry, Membership},
    machine::{Damage, Data, MachineId, is_unmanaged},
    raft::Process,
    world::{CheckResult, World},
};
use crate::etcd::state::{EtcdStatus, Id, Member, Phase, Probe, Quorum, Record, UnmanagedMember};

/// A pod with this election timeout never starts.
pub const BROKEN: u16 = 666;

impl World {
    /// kubelet starts the linked pod, and etcd does what its data and its settings make it do.
    pub fn run_kubelet(&mut self, id: MachineId) -> CheckResult {
        let machine = &self[id];
        if !machine.is_powered || !machine.kubelet_works || machine.etcd.is_some() {
            return Ok(());
        }
        if is_unmanaged(&machine.name) {
            self.start_etcd(id);
            return Ok(());
        }
        if !machine.is_mounted
            || machine
                .linked
                .as_ref()
                .is_none_or(|pod| pod.election_ms == BROKEN)
        {
            return Ok(());
        }
        if machine.volume.data.is_none() {
            let record = match &machine.volume.record {
                Some(record) if !record.has_log => record.clone(),
                _ => return Ok(()),
            };
            let Some(log) = self.first_log(id, &record)? else {
                return Ok(());
            };
            self[id].volume.data = Some(Data::new(record.cluster_id, record.member_id, log));
        }
        match self.data(id).damage {
            Some(Damage::Log) => self.exit(id, "walpb: crc mismatch"),
            Some(Damage::Database) => self.exit(id, "failed to open database: invalid database"),
            _ if self.differs_from_a_peer(id) => {
                self.exit(id, "found data inconsistency with peers")
            }
            _ => self.start_etcd(id),
        }
        Ok(())
    }

    pub fn start_etcd(&mut self, id: MachineId) {
        self[id].etcd = Some(Process::new(self[id].admission.take()));
        // A crash loop appears only once in the trace.
        if self[id].exit_reason.is_none() {
            self.note(id, "etcd starts");
        }
        self.changes += 1;
    }

    fn peers(&self, id: MachineId, cluster_id: Id) -> impl Iterator<Item = &Data> {
        let dialled = self.ids().filter(move |peer| self.dials(id, *peer));
        dialled
            .filter_map(|peer| self[peer].running())
            .filter(move |data| data.cluster_id == cluster_id)
    }

    /// etcd's check at start. It passes over a peer that has compacted the revision, as one far
    /// ahead has.
    fn differs_from_a_peer(&self, id: MachineId) -> bool {
        let ours = self.data(id);
        let is_comparable = |theirs: &Data| {
            ours.log.index > 0 && (0..10).contains(&(theirs.log.revision - ours.log.revision))
        };
        self.peers(id, ours.cluster_id)
            .any(|theirs| theirs.hash() != ours.hash() && is_comparable(theirs))
    }

    /// The log with which a new member starts. `None` if etcd refuses to.
    fn first_log(&mut self, id: MachineId, record: &Record) -> Result<Option<Log>, String> {
        let peer = self
            .peers(id, record.cluster_id)
            .map(|peer| &peer.log)
            .max_by_key(|log| log.index);
        let listed = peer.and_then(|log| log.membership.get(record.member_id));
        let is_refused = match record.phase {
            Phase::Founder => peer.is_some() && listed.is_none_or(|member| member.started),
            _ => {
                listed.is_none()
                    || !peer.is_some_and(|log| {
                        log.membership.members.keys().eq(&record.initial_members)
                    })
            }
        };
        if is_refused {
            if record.phase == Phase::Founder && listed.is_some() {
                self.exit(id, "member has already been bootstrapped");
            }
            return Ok(None);
        }
        // Two blank machines of one name can take the same learner's place, and a cluster that is
        // put back offers it again.
        if self.used_ids.contains(&record.member_id) && !self.has_copies {
            return Err(format!(
                "{} starts empty under an ID that has voted",
                self.label(id)
            ));
        }
        if record.phase != Phase::Founder {
            return Ok(Some(Log::default()));
        }
        let mut membership = Membership::default();
        for name in &record.initial_members {
            let id = record.addressing.founder_id(name, &record.token);
            membership.members.insert(
                name.clone(),
                Member {
                    id,
                    learner: false,
                    started: false,
                },
            );
        }
        let first = LogEntry::first(membership, 1, 0);
        let shared = self.founded.entry(record.cluster_id).or_insert(first);
        Ok(Some(shared.clone()))
    }

    /// What the etcd on `id` answers to `from`: its status and, if it serves, its member list.
    pub fn ask_etcd(&self, from: MachineId, id: MachineId) -> (Probe, Option<Quorum>) {
        if !self.reaches(from, id) {
            return (Probe::Unreachable(String::new()), None);
        }
        let Some(data) = self[id].running() else {
            return (Probe::Stopped, None);
        };
        let leader = self[id].leader().map(|leader| self.data(leader).member_id);
        // An etcd that has had no leader since it started gives no status.
        if self[id]
            .etcd
            .as_ref()
            .is_some_and(|process| process.following_since == 0)
        {
            return (Probe::Unresponsive(String::new()), None);
        }
        let membership = &data.log.membership;
        let status = EtcdStatus {
            cluster_id: data.cluster_id,
            member_id: data.member_id,
            leader: leader.unwrap_or(Id(0)),
            term: data.term,
            version: "3.5.16".into(),
            revision: data.log.revision,
            applied_index: data.log.index,
            db_size: 0,
            db_in_use: 0,
            learner: !membership.is_voter(data.member_id),
            serving: self[id].serves(),
            alarms: membership
                .corrupt
                .iter()
                .map(|_| "CORRUPT".to_owned())
                .collect(),
            corrupt: membership.corrupt.clone(),
            denies_us: false,
        };
        let quorum = status.serving.then(|| quorum(&status, membership));
        (Probe::Answers(status), quorum)
    }

    /// The members that this etcd has streams with, itself included.
    pub fn connections(&self, from: MachineId, id: MachineId) -> Option<BTreeSet<Id>> {
        if !self.reaches(from, id) {
            return None;
        }
        let data = self[id].running()?;
        let mut connected = BTreeSet::from([data.member_id]);
        for peer in self.ids() {
            let has_stream = self.dials(id, peer) || self.dials(peer, id);
            if has_stream && let Some(theirs) = self[peer].running() {
                connected.insert(theirs.member_id);
            }
        }
        connected.retain(|member| data.log.membership.get(*member).is_some());
        Some(connected)
    }

    /// The leader's periodic check, which raises CORRUPT for a voter whose hash differs from its
    /// own and the others'.
    pub fn check_for_corruption(&mut self, leader: MachineId) {
        let mut damaged = self.followers(leader);
        damaged.retain(|id| self[*id].serves() && self.data(*id).hash() != 0);
        if let [id] = damaged[..]
            && self.followers(leader).len() > 2
            && self.data(leader).log.membership.corrupt.is_empty()
        {
            let member_id = self.data(id).member_id;
            self.change_members(leader, |membership| membership.corrupt = [member_id].into());
            self.note(id, "CORRUPT is raised");
        }
    }
}

fn quorum(status: &EtcdStatus, membership: &Membership) -> Quorum {
    let mut members = BTreeMap::new();
    let mut unmanaged_members = Vec::new();
    for (name, member) in &membership.members {
        if is_unmanaged(name) {
            unmanaged_members.push(UnmanagedMember {
                id: member.id,
                url: name.to_string(),
                learner: member.learner,
            });
        } else {
            members.insert(name.clone(), *member);
        }
    }
    let EtcdStatus {
        cluster_id,
        leader,
        term,
        revision,
        ..
    } = *status;
    Quorum {
        cluster_id,
        leader,
        term,
        revision,
        members,
        unmanaged_members,
    }
}
