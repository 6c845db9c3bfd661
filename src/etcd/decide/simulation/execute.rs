//! Carrying out a pass's decision. It mirrors the controller's plan and executor: the step, then
//! the pod.

use super::{
    checks::{Admission, PassStart},
    log::Membership,
    machine::MachineId,
    survey::Observation,
    world::{CheckResult, World},
};
use crate::etcd::{
    decide::{
        Decision, MemberStatus, MembershipChange, RecordUpdate, Step, Timers, decide,
        holds_last_copy, is_held, relies_on_stop,
    },
    state::{Id, Member, Phase, Pod, View},
};

impl World {
    /// Returns the member's status, if there was no step to take. A lost request changes nothing.
    pub fn carry_out(
        &mut self,
        id: MachineId,
        seen: &Observation,
        timers: &Timers,
        start: &PassStart,
        is_lost: bool,
    ) -> Result<Option<MemberStatus>, String> {
        let view = &seen.view;
        let is_held = is_held(view, timers);
        if view.pod_is_linked && !view.disk.should_run() && !holds_last_copy(view) {
            self.unlink(id, view, start)?;
            return Ok(None);
        }
        if view.pod_is_linked && is_held {
            // The executor looks again whether etcd is stopped.
            if self[id].etcd.is_none() {
                self.unlink(id, view, start)?;
            }
            return Ok(None);
        }
        let mut next = view.disk.clone();
        let mut status = None;
        match decide(view, timers) {
            Decision::Status(wait) => status = Some(wait),
            Decision::Do(_) if is_lost => return Ok(None),
            Decision::Do(Step::Record(step)) => {
                if !self.store(id, seen, step, start)? {
                    return Ok(None);
                }
                next = self[id].disk();
            }
            Decision::Do(Step::Membership(step)) => self.change(id, seen, &step, start)?,
        }
        if !is_held && let Some(record) = next.active_record() {
            self.link(id, &record.pod, view, timers, start)?;
        }
        Ok(status)
    }

    fn unlink(&mut self, id: MachineId, view: &View, start: &PassStart) -> CheckResult {
        self.note(id, "unlinks the pod");
        // A fence is meant to take the quorum away.
        if view.disk.fence.is_some() {
            self.faults += 1;
        }
        let is_retired = view
            .disk
            .record
            .as_ref()
            .is_some_and(|record| record.phase == Phase::Removed);
        // No agent can foresee a quorum that kubelet brings about between a retirement and its
        // unlinking.
        if is_retired && self[id].retired_without_quorum && self[id].serves() {
            self.faults += 1;
        }
        let looked_at = if is_retired {
            self[id].decided_at
        } else {
            start.faults
        };
        self.keeping_quorum(looked_at, "unlinking a pod", |world| world[id].unlink())
    }

    fn link(
        &mut self,
        id: MachineId,
        pod: &Pod,
        view: &View,
        timers: &Timers,
        start: &PassStart,
    ) -> CheckResult {
        let is_current = self[id].linked.as_ref() == Some(pod);
        if is_current && (self[id].linked_since_boot || !view.is_stopped(view.me())) {
            return Ok(());
        }
        self.note(id, "links the pod");
        if view.is_waking {
            self.check_start(id, view, start)?;
            self[id].admission = Admission::after_asking(view, timers, start);
        }
        self.keeping_quorum(self[id].decided_at, "a restart", |world| {
            let machine = &mut world[id];
            if !is_current {
                machine.unlink();
            }
            machine.linked = Some(pod.clone());
            machine.linked_since_boot = true;
            machine.exit_reason = None;
        })
    }

    /// False if the executor finds that the step's precondition no longer holds.
    fn store(
        &mut self,
        id: MachineId,
        seen: &Observation,
        step: RecordUpdate,
        start: &PassStart,
    ) -> Result<bool, String> {
        let view = &seen.view;
        let RecordUpdate {
            record,
            fresh_start,
            provenance,
            summary,
            reason,
        } = step;
        if self[id].volume.record != view.disk.record
            || (relies_on_stop(view, &record) && self[id].etcd.is_some())
        {
            return Ok(false);
        }
        self.note(id, format!("{summary} ({reason})"));
        if record.phase == Phase::Removed && provenance.is_some() {
            self.check_healing(id, view)?;
        }
        // The first to start bootstraps the cluster, and the others only follow.
        if fresh_start
            && record.phase == Phase::Founder
            && !self.founded.contains_key(&record.cluster_id)
        {
            self.check_founding(id, &record, start)?;
            self.excuse_unmanaged_writes();
        }
        if fresh_start && view.disk.has_files {
            self.check_setting_aside(id, seen)?;
            self[id].volume.data = None;
        }
        let has_quorum = self
            .leaders()
            .into_iter()
            .any(|leader| self.data(leader).cluster_id == record.cluster_id);
        let machine = &mut self[id];
        machine.retired_without_quorum = record.phase == Phase::Removed && !has_quorum;
        machine.volume.drop_spent_fences();
        if let Some(provenance) = provenance {
            machine.volume.provenance = Some(*provenance);
        }
        machine.volume.record = Some(*record);
        machine.decided_at = start.faults;
        Ok(true)
    }

    fn change(
        &mut self,
        id: MachineId,
        seen: &Observation,
        step: &MembershipChange,
        start: &PassStart,
    ) -> CheckResult {
        let asked = if let MembershipChange::MoveLeader { from, .. } = step {
            seen.speakers[from]
        } else {
            id
        };
        if !self[asked].serves() || !self.reaches(id, asked) {
            return Ok(());
        }
        let Some(leader) = self[asked].leader() else {
            return Ok(());
        };
        let record = seen.view.disk.record.as_ref();
        if record.is_none_or(|record| record.cluster_id != self.data(leader).cluster_id) {
            return Ok(());
        }
        self.note(id, format!("{} ({})", step.summary(), step.reason()));
        self.check_change(id, leader, &seen.view, step, start)?;
        let learner = Member {
            id: Id(self.random.u64(1..)),
            learner: true,
            started: false,
        };
        self.keeping_quorum(start.faults, &step.summary(), |world| match step {
            MembershipChange::MoveLeader { id, .. } => world.move_leader(leader, *id),
            _ => world.change_members(leader, |membership| apply(membership, step, learner)),
        })
    }
}

/// What etcd does with the request. `learner` is the member to add, if it adds one.
fn apply(membership: &mut Membership, change: &MembershipChange, learner: Member) {
    match change {
        MembershipChange::AddLearner { member } => {
            let has_learner = membership.members.values().any(|member| member.learner);
            if !has_learner {
                membership.members.entry(member.clone()).or_insert(learner);
            }
        }
        MembershipChange::Promote { id, .. } => {
            for member in membership.members.values_mut() {
                if member.id == *id {
                    member.learner = false;
                }
            }
        }
        MembershipChange::Remove { id, .. } => membership.remove(*id),
        MembershipChange::Disarm { id } => {
            membership.corrupt.remove(id);
        }
        MembershipChange::MoveLeader { .. } => {}
    }
}
