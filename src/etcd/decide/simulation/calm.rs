//! After the faults: the agents get their time, then the operator follows a remedy, until one
//! cluster is left.

use std::time::Duration;

use super::{machine::MachineId, schedule::Schedule, world::CheckResult};
use crate::etcd::decide::MemberStatus;

/// In each round of calm, every agent may make a whole pass.
const ROUND: Duration = Duration::from_secs(4);
/// Longer than any of the agents' timeouts.
const OPERATOR_DELAY: Duration = Duration::from_secs(120);
/// How often the operator may step in before the schedule counts as failed.
const MAX_VISITS: u32 = 16;

impl Schedule {
    /// Mends every machine, and runs until one cluster is left. Returns true if no operator was
    /// needed.
    pub fn calm(&mut self) -> Result<bool, String> {
        self.world.note(0, "the faults stop");
        self.pod.election_ms = 1000;
        self.mend_all();
        self.may_need_operator |= self.is_quorum_lost();
        // A sound pod is rolled back if a fault has kept it from starting in time.
        let mut records = self
            .world
            .machines
            .iter()
            .filter_map(|machine| machine.volume.record.as_ref());
        let was_restarting =
            records.any(|record| record.restart.is_some() || record.rejected_pod.is_some());
        let mut visits = 0;
        let mut idle_visits = 0;
        loop {
            let has_converged = self.await_convergence()?;
            let faults = self.world.faults;
            if has_converged {
                // A displaced machine says to switch it off, but holds nothing up.
                self.switch_off_copies();
                if self.world.faults == faults {
                    break;
                }
                continue;
            }
            self.may_need_operator |= self.has_shrunk_too_soon();
            let rolled_back = self.masters_with_status(|status| {
                matches!(
                    status,
                    MemberStatus::RolledBack(_) | MemberStatus::NeitherPodStarts(_)
                )
            });
            self.may_need_operator |= was_restarting && !rolled_back.is_empty();
            if !self.may_need_operator {
                return Err("no convergence without an operator".to_owned());
            }
            self.follow_a_remedy();
            visits += 1;
            idle_visits += u32::from(self.world.faults == faults);
            if visits > MAX_VISITS || idle_visits > 3 {
                return Err("no convergence".to_owned());
            }
        }
        self.world.check_writes(self.world.leaders()[0])?;
        Ok(visits == 0)
    }

    /// Runs rounds until the cluster has converged. Returns false if it is time for the operator.
    pub fn await_convergence(&mut self) -> Result<bool, String> {
        let mut deadline = self.world.now + OPERATOR_DELAY;
        let limit = self.world.now + 4 * OPERATOR_DELAY;
        while self.world.now < deadline.min(limit) {
            let events = self.world.trace.len();
            self.round()?;
            if self.has_converged() {
                return Ok(true);
            }
            if self.world.trace.len() > events {
                deadline = self.world.now + OPERATOR_DELAY;
            }
        }
        Ok(false)
    }

    fn round(&mut self) -> CheckResult {
        self.world.now += ROUND;
        self.world.settle()?;
        for id in self.world.ids() {
            self.world.run_agent(id, false)?;
            while self.world[id]
                .agent
                .as_ref()
                .is_some_and(|agent| agent.is_in_a_pass())
            {
                self.world.run_agent(id, false)?;
            }
            // kubelet backs off from a pod that keeps crashing.
            if self.world[id].exit_reason.is_none() || self.world.one_in(5) {
                self.world.run_kubelet(id)?;
            }
            self.world.run_restore(id);
            self.world.settle()?;
        }
        let id = self.world.random.usize(self.world.ids());
        self.world.write(id)
    }

    /// One cluster serves, on sound data, as it is listed. Every agent has seen that, and has
    /// nothing more to do.
    fn has_converged(&self) -> bool {
        let world = &self.world;
        let [leader] = world.leaders()[..] else {
            return false;
        };
        let membership = &world.data(leader).log.membership;
        let is_content = |id: MachineId| {
            let machine = &world[id];
            let Some(agent) = &machine.agent else {
                return false;
            };
            machine.leader() == Some(leader)
                && world.data(id).damage.is_none()
                && machine.linked.as_ref() == Some(&self.pod)
                && !machine.is_restoring()
                && matches!(agent.status, Some(MemberStatus::Serving { .. }))
                && agent
                    .rested_at
                    .is_some_and(|(changes, _)| changes == world.changes)
        };
        membership.members.keys().eq(&self.members)
            && world.followers(leader).len() == self.members.len()
            && self.listed().into_iter().all(is_content)
    }
}
