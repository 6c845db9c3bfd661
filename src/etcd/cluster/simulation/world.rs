//! A model of machines, disks, kubelet and etcd. Unlike etcd it refuses no unsafe change, so that only
//! the planner's own guards are tested.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::agent::Agent;
use crate::{
    etcd::{
        cluster::{Disk, Etcd, Member, Quorum, Status, majority},
        record::{Id, Phase, Pod},
    },
    model::MemberName,
};

/// A pod with this election timeout never starts.
pub const BROKEN: u16 = 666;

pub struct Node {
    pub agent: Option<Agent>,
    pub powered: bool,
    /// Nodes reach those on their own side only.
    pub side: bool,
    pub kubelet_works: bool,
    pub members: BTreeSet<MemberName>,
    pub wanted_pod: Pod,
    pub disk: Disk,
    /// The cluster and the member whose log is on the disk.
    pub log: Option<(Id, Id)>,
    pub linked: Option<Pod>,
    pub running: bool,
    /// The world's count of faults when this node's agent began the pass that last changed its record.
    pub decided_at: u32,
}

#[derive(Debug)]
pub struct Cluster {
    pub members: BTreeMap<MemberName, Member>,
    pub leader: Id,
}

pub struct World {
    pub random: fastrand::Rng,
    pub now: Duration,
    pub nodes: BTreeMap<MemberName, Node>,
    pub clusters: BTreeMap<Id, Cluster>,
    pub faults: u32,
    pub history: Vec<String>,
}

impl World {
    pub fn node(&mut self, name: &MemberName) -> &mut Node {
        self.nodes.get_mut(name).unwrap()
    }

    pub fn reaches(&self, from: &MemberName, to: &MemberName) -> bool {
        self.nodes[to].powered && self.nodes[from].side == self.nodes[to].side
    }

    /// The running voters that form a majority, if any do.
    pub fn quorum_of(&self, id: Id) -> Option<Vec<&MemberName>> {
        let voters = self.clusters[&id].members.iter().filter(|(_, member)| !member.learner);
        let needed = majority(voters.clone().count());
        let runs =
            voters.filter(|(name, member)| self.nodes[name].running && self.nodes[name].log == Some((id, member.id)));
        let on =
            |side| runs.clone().map(|(name, _)| name).filter(|name| self.nodes[name].side == side).collect::<Vec<_>>();
        [false, true].map(on).into_iter().find(|together| together.len() >= needed)
    }

    /// The cluster of which this node's etcd is a serving voter.
    pub fn serves(&self, name: &MemberName) -> Option<Id> {
        let (id, _) = self.nodes[name].log?;
        self.quorum_of(id)?.contains(&name).then_some(id)
    }

    pub fn elect_leaders(&mut self) {
        for id in Vec::from_iter(self.clusters.keys().copied()) {
            let cluster = &self.clusters[&id];
            let eligible: Vec<_> =
                self.quorum_of(id).unwrap_or_default().iter().map(|name| cluster.members[name].id).collect();
            if !eligible.contains(&cluster.leader) {
                self.clusters.get_mut(&id).unwrap().leader = self.random.choice(eligible).unwrap_or(Id(0));
            }
        }
    }

    pub fn ask_etcd(&self, from: &MemberName, name: &MemberName) -> (Etcd, Option<Quorum>) {
        let node = &self.nodes[name];
        let Some((cluster_id, member_id)) = node.log.filter(|_| node.running && self.reaches(from, name)) else {
            return (if self.reaches(from, name) { Etcd::Stopped } else { Etcd::Unreachable(String::new()) }, None);
        };
        let Cluster { members, leader } = &self.clusters[&cluster_id];
        let in_touch = self.quorum_of(cluster_id).is_some_and(|quorum| self.reaches(name, quorum[0]));
        let learner = members.get(name).is_some_and(|member| member.learner);
        if !in_touch && member_id.0 % 2 == 0 {
            return (Etcd::Mute(String::new()), None);
        }
        let serving = self.serves(name).is_some();
        let status = Status {
            cluster_id,
            member_id,
            leader: if in_touch { *leader } else { Id(0) },
            version: "3.5.16".into(),
            revision: 1,
            applied_index: if in_touch { 100 } else { 1 },
            db_size: 0,
            db_in_use: 0,
            learner,
            serving,
            alarms: Vec::new(),
        };
        (
            Etcd::Answers(status),
            serving.then(|| Quorum { cluster_id, leader: *leader, members: members.clone(), strangers: Vec::new() }),
        )
    }

    /// kubelet starts the linked pod, and etcd does what its data and its settings make it do.
    pub fn run_kubelet(&mut self, name: &MemberName) -> Result<(), String> {
        let node = &self.nodes[name];
        let can_start = node.powered
            && node.kubelet_works
            && !node.running
            && node.linked.as_ref().is_some_and(|pod| pod.election_ms != BROKEN);
        let Some(record) = node.disk.record.clone().filter(|_| can_start && !node.disk.lost_its_log()) else {
            return Ok(());
        };
        if let Some((cluster, id)) = node.log {
            self.node(name).running = self.clusters[&cluster].members.get(name).is_some_and(|member| member.id == id);
            return Ok(());
        }
        let id = record.cluster_id;
        let holders = || self.nodes.iter().filter(|(_, node)| node.log.is_some_and(|(cluster, _)| cluster == id));
        let peer_answers = holders().any(|(other, node)| node.running && self.reaches(name, other));
        if record.phase == Phase::Founder {
            if holders().next().is_none() {
                let founder = |member: &MemberName| Member {
                    id: record.addressing.founder_id(member, &record.token),
                    learner: false,
                    started: false,
                };
                let members = record.initial_members.iter().map(|member| (member.clone(), founder(member))).collect();
                self.clusters.insert(id, Cluster { members, leader: Id(0) });
            }
        } else if !peer_answers || !self.clusters[&id].members.keys().eq(&record.initial_members) {
            return Ok(());
        }
        let Some(member) =
            self.clusters.get_mut(&id).unwrap().members.get_mut(name).filter(|member| member.id == record.member_id)
        else {
            return Ok(());
        };
        if member.started {
            return if peer_answers && record.phase == Phase::Founder {
                Ok(())
            } else {
                Err(format!("{name} starts empty under an ID that has voted"))
            };
        }
        let node = self.node(name);
        (node.log, node.running) = (Some((id, record.member_id)), true);
        node.disk = Disk { has_files: true, has_log: true, has_data: true, record: Some(record), fence: None };
        Ok(())
    }

    /// A member's name appears in the list once it has reached a quorum.
    pub fn publish_members(&mut self) {
        for (name, (id, member_id)) in Vec::from_iter(
            self.nodes
                .iter()
                .filter(|(_, node)| node.running)
                .filter_map(|(name, node)| Some((name.clone(), node.log?))),
        ) {
            let is_listed =
                self.clusters[&id].members.get(&name).is_some_and(|member| member.id == member_id && member.started);
            if !is_listed && self.quorum_of(id).is_some_and(|quorum| self.reaches(&name, quorum[0])) {
                match self.clusters.get_mut(&id).unwrap().members.get_mut(&name).filter(|member| member.id == member_id)
                {
                    Some(member) => member.started = true,
                    None => self.node(&name).running = false,
                }
            }
        }
    }

    pub fn clusters_on_disks(&self) -> BTreeSet<Id> {
        self.nodes.values().filter_map(|node| Some(node.log?.0)).collect()
    }
}
