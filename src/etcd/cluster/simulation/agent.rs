//! An agent's pass, one request at a time, so that the world can change between any two.

use std::{collections::BTreeSet, time::Duration};

use super::world::World;
use crate::{
    etcd::{
        cluster::{
            Decision, Disk, Member, Report, Standing, Step, Timers, View, Wish, decide, holds_last_copy, relies_on_stop,
        },
        record::{Addressing, Id, Phase},
    },
    model::{MemberName, MemberSpec},
};

pub struct Agent {
    token: String,
    timers: Timers,
    pass: Option<Pass>,
    pub standing: Option<Standing>,
}

struct Pass {
    view: View,
    unasked: BTreeSet<MemberName>,
    /// The world's count of faults when it began.
    began_at: u32,
}

impl Agent {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        Self { token: format!("token-{}", random.u64(..)), timers: Timers::default(), pass: None, standing: None }
    }
}

impl World {
    fn wish(&self, name: &MemberName) -> Wish {
        let (key, suffix) = ("main".parse().unwrap(), "x".parse().unwrap());
        Wish {
            cluster: "x".parse().unwrap(),
            addressing: Addressing { key, tls: true, suffix, client_port: 1, peer_port: 2, metrics_port: 3 },
            pod: self.nodes[name].wanted_pod.clone(),
            image_is_set: true,
            ca: None,
            learner_timeout: Duration::from_secs(60),
            restart_timeout: Duration::from_secs(60),
        }
    }

    fn report(&self, name: &MemberName) -> Report {
        let node = &self.nodes[name];
        let spec = MemberSpec { member: name.clone(), members: node.members.clone() };
        Report::new(&spec, &self.wish(name), &node.disk, [10, 0, 0, 1].into(), true)
    }

    fn begin_pass(&self, name: &MemberName, agent: &Agent) -> Pass {
        let node = &self.nodes[name];
        let agreed = node.disk.record.iter().flat_map(|record| &record.agreed_members);
        let view = View {
            wish: self.wish(name),
            disk: node.disk.clone(),
            own: self.report(name),
            etcds: Default::default(),
            quorum: None,
            reports: Default::default(),
            earlier_cluster: crate::model::Observed::Absent,
            revisions: Default::default(),
            pod_is_current: node.linked.is_some()
                && node.linked.as_ref() == node.disk.record.as_ref().map(|record| &record.pod),
            pod_is_linked: node.linked.is_some(),
            pod_has_written: false,
            last_words: None,
            spare_token: agent.token.clone(),
        };
        Pass { view, unasked: node.members.iter().chain(agreed).cloned().collect(), began_at: self.faults }
    }

    /// Makes the agent's next request. `lossy` may lose it or its reply.
    pub fn run_agent(&mut self, name: &MemberName, lossy: bool) -> Result<(), String> {
        let Some(mut agent) = self.node(name).agent.take() else { return Ok(()) };
        let mut pass = agent.pass.take().unwrap_or_else(|| self.begin_pass(name, &agent));
        let is_lost = lossy && self.random.u8(..20) == 0;
        let view = &mut pass.view;
        let mut result = Ok(());
        if let Some(member) = pass.unasked.pop_first() {
            let (etcd, quorum) = self.ask_etcd(name, &member);
            view.etcds
                .insert(member.clone(), if is_lost { crate::etcd::cluster::Etcd::Mute(String::new()) } else { etcd });
            if let Some(quorum) = quorum.filter(|_| !is_lost && (view.quorum.is_none() || member == *name)) {
                pass.unasked.extend(quorum.members.keys().filter(|member| !view.etcds.contains_key(member)).cloned());
                view.quorum = Some(quorum);
            }
            agent.pass = Some(pass);
        } else if let Some(member) =
            view.etcds.keys().find(|member| *member != name && !view.reports.contains_key(member))
        {
            let answers = !is_lost && self.reaches(name, member) && self.nodes[member].agent.is_some();
            view.reports.insert(member.clone(), if answers { Ok(self.report(member)) } else { Err(String::new()) });
            agent.pass = Some(pass);
        } else {
            agent.timers.update(view, self.now);
            result = self.act(name, &mut agent, &pass, is_lost);
        }
        self.node(name).agent = Some(agent);
        result
    }

    /// Mirrors the controller: the step, then the pod. A lost reply changes nothing, since no result is used.
    fn act(
        &mut self,
        name: &MemberName,
        agent: &mut Agent,
        Pass { view, began_at, .. }: &Pass,
        is_lost: bool,
    ) -> Result<(), String> {
        agent.standing = None;
        if view.pod_is_linked && !view.disk.should_run() && !holds_last_copy(view) {
            return self.keeping_quorum(*began_at, "unlinking a pod", |world| {
                (world.node(name).linked, world.node(name).running) = (None, false);
            });
        }
        match decide(view, &agent.timers) {
            Decision::Stand(standing) => agent.standing = Some(standing),
            Decision::Do(_) if is_lost => return Ok(()),
            Decision::Do(step) => {
                self.history.push(format!("{name}: {}", step.summary()));
                self.take_step(name, step, view, *began_at)?;
            }
        }
        let node = &self.nodes[name];
        let pod = node.disk.record.as_ref().filter(|_| node.disk.should_run()).map(|record| record.pod.clone());
        if pod.is_none() || pod == node.linked {
            return Ok(());
        }
        self.keeping_quorum(node.decided_at, "a restart", |world| {
            (world.node(name).linked, world.node(name).running) = (pod, false)
        })
    }

    fn take_step(&mut self, name: &MemberName, step: Step, view: &View, began_at: u32) -> Result<(), String> {
        if let Step::Store { record, fresh_start, .. } = step {
            if self.nodes[name].disk.record != view.disk.record
                || (relies_on_stop(view, &record) && self.nodes[name].running)
            {
                return Ok(());
            }
            if fresh_start
                && record.phase == Phase::Founder
                && self.clusters_on_disks().iter().any(|id| *id != record.cluster_id)
            {
                return Err(format!("{name} founds a cluster while data exists"));
            }
            let node = self.node(name);
            if fresh_start {
                (node.disk, node.log) = (Disk::default(), None);
            }
            (node.disk.record, node.decided_at) = (Some(*record), began_at);
            return Ok(());
        }
        let asked = if let Step::MoveLeader { from, .. } = &step { from } else { name };
        let ours = view.disk.record.as_ref().map(|record| record.cluster_id);
        let Some(id) = self.serves(asked).filter(|id| Some(*id) == ours && self.reaches(name, asked)) else {
            return Ok(());
        };
        let new_id = Id(self.random.u64(1..));
        self.keeping_quorum(began_at, &step.summary(), |world| {
            let cluster = world.clusters.get_mut(&id).unwrap();
            match &step {
                Step::AddLearner { member } if !cluster.members.values().any(|member| member.learner) => {
                    cluster.members.entry(member.clone()).or_insert(Member {
                        id: new_id,
                        learner: true,
                        started: false,
                    });
                }
                Step::Promote { id, .. } => cluster
                    .members
                    .values_mut()
                    .filter(|member| member.id == *id)
                    .for_each(|member| member.learner = false),
                Step::Remove { id, .. } => cluster.members.retain(|_, member| member.id != *id),
                Step::MoveLeader { id, .. } => cluster.leader = *id,
                _ => {}
            }
        })
    }

    /// No agent can foresee a fault that strikes between its look and its action, so that excuses the loss.
    fn keeping_quorum(&mut self, looked_at: u32, what: &str, action: impl FnOnce(&mut Self)) -> Result<(), String> {
        let voters = |id: &Id| self.clusters[id].members.values().filter(|member| !member.learner).count();
        let protected: Vec<_> =
            self.clusters.keys().copied().filter(|id| voters(id) >= 3 && self.quorum_of(*id).is_some()).collect();
        action(self);
        if looked_at == self.faults && protected.iter().any(|id| self.quorum_of(*id).is_none()) {
            return Err(format!("the quorum is lost by {what}"));
        }
        Ok(())
    }
}
