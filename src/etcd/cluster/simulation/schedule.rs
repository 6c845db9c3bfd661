//! One seeded schedule: a storm of faults, then calm.

use std::{collections::BTreeSet, time::Duration};

use super::{
    agent::Agent,
    world::{BROKEN, Node, World},
};
use crate::{
    etcd::{
        cluster::{Disk, Standing, majority},
        record::Pod,
    },
    model::MemberName,
};

const STORM_STEPS: usize = 1000;
/// Each is a second long, and gives every agent one request.
const CALM_ROUNDS: usize = 3000;

#[derive(Debug, PartialEq)]
pub enum Ending {
    Converged,
    /// Too many disks were wiped. The agents must then change nothing.
    DataLost,
}

struct Schedule {
    world: World,
    names: Vec<MemberName>,
    /// What the operator wants. Nodes learn of it one by one.
    members: BTreeSet<MemberName>,
    pod: Pod,
    resizes: bool,
}

/// An error is the broken promise, after the story that led to it.
pub fn run(seed: u64, size: usize) -> Result<Ending, String> {
    let mut schedule = Schedule::new(seed, size);
    let ending = schedule.storm().and_then(|()| schedule.calm());
    ending.map_err(|violation| {
        format!("seed {seed}, {size} members:\n{}\n{violation}", schedule.world.history.join("\n"))
    })
}

impl Schedule {
    fn new(seed: u64, size: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let resizes = random.bool();
        let names: Vec<MemberName> = ["a", "b", "c", "d", "e"][..if resizes { 5 } else { size }]
            .iter()
            .map(|name| name.parse().unwrap())
            .collect();
        let members: BTreeSet<_> = names[..size].iter().cloned().collect();
        let pod = Pod {
            image: "etcd:3.5.16".parse().unwrap(),
            heartbeat_ms: 100,
            election_ms: 1000,
            quota_bytes: None,
            trust: None,
            inherited: false,
        };
        let node = |name: &MemberName| Node {
            agent: None,
            powered: true,
            side: false,
            kubelet_works: true,
            members: if members.contains(name) { members.clone() } else { names.iter().cloned().collect() },
            wanted_pod: pod.clone(),
            disk: Disk::default(),
            log: None,
            linked: None,
            running: false,
            decided_at: 0,
        };
        let nodes = names.iter().map(|name| (name.clone(), node(name))).collect();
        let world =
            World { random, now: Duration::ZERO, nodes, clusters: Default::default(), faults: 0, history: Vec::new() };
        Self { world, names, members, pod, resizes }
    }

    fn storm(&mut self) -> Result<(), String> {
        let steps_per_fault = self.world.random.choice([15, 40, 120]).unwrap();
        for _ in 0..STORM_STEPS {
            let name = self.world.random.choice(&self.names).unwrap().clone();
            self.world.now += Duration::from_millis(self.world.random.u64(..200));
            if self.world.random.u32(..steps_per_fault) == 0 {
                self.disturb(&name);
            }
            match self.world.random.u8(..24) {
                0 => self.mend(&name),
                1..4 => self.world.run_kubelet(&name)?,
                _ => (0..self.world.random.u8(1..6)).try_for_each(|_| self.world.run_agent(&name, true))?,
            }
            self.settle()?;
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<(), String> {
        self.world.publish_members();
        self.world.elect_leaders();
        if self.world.clusters_on_disks().len() > 1 { Err("there are two clusters".to_owned()) } else { Ok(()) }
    }

    fn disturb(&mut self, name: &MemberName) {
        let choice = self.world.random.u8(..14);
        // On metal, nothing tells masters that are all blank of data on one that their list leaves out.
        let may_wipe = !self.resizes || *name != self.names[0];
        let node = self.world.nodes.get_mut(name).unwrap();
        let what = match choice {
            0 | 1 => {
                node.agent = None;
                "its agent is killed"
            }
            2 => {
                (node.agent, node.powered, node.running) = (None, false, false);
                "it loses power"
            }
            3..6 => {
                (node.running, node.kubelet_works) = (false, false);
                "its etcd dies"
            }
            6 | 7 => {
                node.side = true;
                "it is cut off"
            }
            8 if may_wipe => {
                (node.agent, node.running, node.linked, node.log, node.disk) =
                    (None, false, None, None, Disk::default());
                "its disk is replaced"
            }
            9 if may_wipe && node.disk.record.as_ref().is_some_and(|record| record.has_log) => {
                (node.running, node.log, node.disk) =
                    (false, None, Disk { record: node.disk.record.take(), ..Disk::default() });
                "its data directory is removed"
            }
            10 | 11 => {
                (self.pod.heartbeat_ms, self.pod.election_ms) =
                    (self.pod.heartbeat_ms + 1, if self.world.random.u8(..4) == 0 { BROKEN } else { 1000 });
                self.world.nodes.values_mut().for_each(|node| node.wanted_pod = self.pod.clone());
                return self
                    .world
                    .history
                    .push(format!("every pod is to change, with election timeout {}", self.pod.election_ms));
            }
            12 | 13 if self.resizes && !self.world.clusters.is_empty() => {
                self.members = self.names[..if self.members.len() == 3 { 5 } else { 3 }].iter().cloned().collect();
                return self.world.history.push(format!("the list is to have {} members", self.members.len()));
            }
            _ => return,
        };
        self.world.faults += 1;
        self.world.history.push(format!("{name}: {what}"));
    }

    fn mend(&mut self, name: &MemberName) {
        let node = self.world.nodes.get_mut(name).unwrap();
        // Coming back to one side is leaving the other.
        self.world.faults += u32::from(node.side);
        (node.powered, node.side, node.kubelet_works, node.wanted_pod) = (true, false, true, self.pod.clone());
        node.agent.get_or_insert_with(|| Agent::new(&mut self.world.random));
        if self.members.contains(name) {
            node.members = self.members.clone();
        }
    }

    fn calm(&mut self) -> Result<Ending, String> {
        self.world.history.push("the faults stop".to_owned());
        self.pod.election_ms = 1000;
        for name in self.names.clone() {
            self.mend(&name);
        }
        let is_lost = self.is_lost();
        let mut content_for = 0;
        for _ in 0..if is_lost { CALM_ROUNDS / 20 } else { CALM_ROUNDS } {
            self.world.now += Duration::from_secs(1);
            for name in &self.names {
                self.world.run_agent(name, false)?;
                self.world.run_kubelet(name)?;
            }
            self.settle()?;
            // Long enough for every agent to have made a whole pass since.
            content_for = if self.has_converged() { content_for + 1 } else { 0 };
            if content_for > 25 {
                return Ok(Ending::Converged);
            }
        }
        let standings =
            self.world.nodes.iter().map(|(name, node)| format!("{name}: {:?}", node.agent.as_ref().unwrap().standing));
        if is_lost {
            Ok(Ending::DataLost)
        } else {
            Err(format!("no convergence: {:#?}\n{:?}", Vec::from_iter(standings), self.world.clusters))
        }
    }

    /// Whether a cluster has been started of which no majority of the voters is left.
    fn is_lost(&self) -> bool {
        let nodes = &self.world.nodes;
        let mut remembered = nodes
            .values()
            .filter_map(|node| node.disk.record.as_ref())
            .filter(|record| record.phase != crate::etcd::record::Phase::Proposed);
        remembered.any(|record| {
            let holds = |name: &MemberName, id| {
                nodes[name].disk.record.as_ref().is_some_and(|held| held.member_id == id)
                    && !nodes[name].disk.lost_its_log()
            };
            let voters: Vec<_> = match self.world.clusters.get(&record.cluster_id) {
                Some(cluster) => cluster
                    .members
                    .iter()
                    .filter(|(_, member)| !member.learner)
                    .map(|(name, member)| (name, member.id))
                    .collect(),
                None => record
                    .initial_members
                    .iter()
                    .map(|name| (name, record.addressing.founder_id(name, &record.token)))
                    .collect(),
            };
            voters.iter().filter(|(name, id)| holds(name, *id)).count() < majority(voters.len())
        })
    }

    fn has_converged(&self) -> bool {
        self.members.iter().all(|name| {
            let node = &self.world.nodes[name];
            let is_as_listed =
                self.world.serves(name).is_some_and(|id| self.world.clusters[&id].members.keys().eq(&self.members));
            is_as_listed
                && node.linked.as_ref() == Some(&self.pod)
                && matches!(node.agent.as_ref().unwrap().standing, Some(Standing::Serving { .. }))
        })
    }
}
