//! `kubeboot backup restore` and `etcd recover`, a step at a time. It mirrors `etcd::restore` and
//! the fences of `etcd::disk`.

use std::collections::BTreeSet;

use super::{
    ledger::Release,
    log::{Log, LogEntry, Membership},
    machine::{Data, MachineId, Volume},
    survey::Observation,
    world::World,
};
use crate::{
    etcd::{
        decide::{image_for_restore, known_clusters, restored_record},
        state::{Fence, Id, View, is_majority},
    },
    model::MemberName,
};

const REVISION_LEAP: i64 = 1_000_000_000;
/// How many looks the command waits for the members to stop.
const STOP_LOOKS: u32 = 12;

/// The journal of a restore that has not yet installed its data.
pub struct Restore {
    fence: Fence,
    source: Log,
    /// `None` while no command is at work on it.
    command: Option<Command>,
}

/// What a running restore command holds in memory.
struct Command {
    /// The sets of members of which a majority must be fenced.
    voter_sets: Vec<BTreeSet<MemberName>>,
    supersedes: BTreeSet<Id>,
    fenced: BTreeSet<MemberName>,
    stage: Stage,
    looks: u32,
}

/// What the command does next.
#[derive(Clone, Copy)]
enum Stage {
    /// Asks the other agents to raise the fence.
    FenceOthers,
    /// Waits for enough of them to stop, and then fences its own member.
    FenceOwn,
    /// Waits for its own etcd to stop.
    AwaitStop,
    /// Replaces its own data and record.
    Install,
}

impl Restore {
    pub fn interrupt(&mut self) {
        self.command = None;
    }

    pub fn is_running(&self) -> bool {
        self.command.is_some()
    }
}

impl Command {
    fn is_enough(&self, fenced: &BTreeSet<MemberName>) -> bool {
        self.voter_sets
            .iter()
            .all(|members| is_majority(members.intersection(fenced).count(), members.len()))
    }
}

impl Volume {
    /// Stores the fence, unless the record or another fence has as high an epoch. Returns whether
    /// it did.
    fn raise(&mut self, new: &Fence) -> bool {
        self.drop_spent_fences();
        let is_newer = self
            .record
            .as_ref()
            .is_none_or(|record| record.epoch < new.epoch || record.token == new.token);
        let is_promised = self
            .fences
            .iter()
            .any(|other| other.token != new.token && other.epoch >= new.epoch);
        if is_newer && !is_promised {
            self.fences.retain(|other| other.token != new.token);
            self.fences.push(new.clone());
        }
        is_newer && !is_promised
    }
}

impl World {
    /// Begins a restore, or takes up the one that was interrupted here.
    pub fn begin_restore(&mut self, id: MachineId, source: Log) {
        let view = self.inspect(id).view;
        let agreed = view
            .disk
            .record
            .as_ref()
            .map(|record| record.agreed_members.clone());
        let voters = view
            .quorum
            .as_ref()
            .map(|quorum| quorum.voters())
            .or(agreed);
        let command = Command {
            voter_sets: voters
                .into_iter()
                .chain([view.own.members.clone()])
                .collect(),
            supersedes: known_clusters(&view),
            fenced: BTreeSet::new(),
            stage: Stage::FenceOthers,
            looks: 0,
        };
        let answering = view
            .all_reports()
            .map(|report| report.member.clone())
            .collect();
        if !command.is_enough(&answering) {
            return;
        }
        let mut restore = match self[id].restore.take() {
            Some(open) if open.fence.epoch >= view.highest_epoch() => open,
            _ => Restore {
                fence: self.new_fence(&view),
                source,
                command: None,
            },
        };
        restore.command = Some(command);
        self.note_fault(
            id,
            format!("a restore of epoch {} begins", restore.fence.epoch),
        );
        self[id].restore = Some(restore);
    }

    fn new_fence(&mut self, view: &View) -> Fence {
        let token = format!("restore-{}", self.random.u64(..));
        let founders = [view.me().clone()].into();
        let cluster_id = view.own.addressing.cluster_id(&founders, &token);
        Fence {
            token,
            epoch: view.highest_epoch() + 1,
            cluster_id,
            founder: view.me().clone(),
            purpose: "a restore".into(),
        }
    }

    /// Takes the command's next step.
    pub fn run_restore(&mut self, id: MachineId) {
        let Some(mut restore) = self[id].restore.take_if(|restore| restore.is_running()) else {
            return;
        };
        let mut command = restore.command.take().unwrap();
        let seen = self.inspect(id);
        if let Stage::Install = command.stage {
            return self.install(id, &seen.view, &restore, &command);
        }
        let goes_on = self.fence(id, &seen, &restore.fence, &mut command);
        restore.command = goes_on.then_some(command);
        self[id].restore = Some(restore);
        if !goes_on {
            self.call_off_restore(id);
        }
    }

    /// The machines whose agents take a request from this one.
    fn askable(&self, id: MachineId, seen: &Observation) -> Vec<MachineId> {
        let answers = |other: &MachineId| self.reaches(id, *other) && self[*other].agent.is_some();
        seen.speakers
            .values()
            .copied()
            .filter(answers)
            .filter(|other| self[*other].is_mounted)
            .collect()
    }

    /// Takes one step of fencing. Returns false if too few members agree or stop.
    fn fence(
        &mut self,
        id: MachineId,
        seen: &Observation,
        fence: &Fence,
        command: &mut Command,
    ) -> bool {
        let view = &seen.view;
        let mut stopped = command.fenced.clone();
        stopped.retain(|member| view.is_stopped(member) || member == view.me());
        command.looks += 1;
        match command.stage {
            Stage::FenceOthers => {
                for other in self.askable(id, seen) {
                    if other != id && self[other].volume.raise(fence) {
                        command.fenced.insert(self[other].name.clone());
                        self.note_fault(other, "is fenced");
                    }
                }
                command.fenced.insert(view.me().clone());
                command.stage = Stage::FenceOwn;
                return command.is_enough(&command.fenced);
            }
            Stage::FenceOwn if command.is_enough(&stopped) => {
                command.stage = Stage::AwaitStop;
                self.note_fault(id, "fences itself");
                return self.askable(id, seen).contains(&id) && self[id].volume.raise(fence);
            }
            Stage::AwaitStop
                if view.is_stopped(view.me())
                    && !view.pod_is_linked
                    && command.is_enough(&stopped) =>
            {
                command.stage = Stage::Install;
            }
            _ => return command.looks < STOP_LOOKS,
        }
        true
    }

    /// `--undo`. The journal stays for as long as a member that could not be told may hold the
    /// fence.
    pub fn call_off_restore(&mut self, id: MachineId) {
        let Some(mut restore) = self[id].restore.take() else {
            return;
        };
        let seen = self.inspect(id);
        let asked = self.askable(id, &seen);
        for other in &asked {
            self[*other]
                .volume
                .fences
                .retain(|fence| fence.token != restore.fence.token);
        }
        self.note_fault(id, "the restore is called off");
        restore.interrupt();
        self[id].restore = (asked.len() < seen.view.etcds.len()).then_some(restore);
    }

    /// Whether this data lists other voters than the command went by, and they keep a quorum
    /// despite its fences.
    fn escapes(&self, id: MachineId, command: &Command) -> bool {
        let Some(data) = &self[id].volume.data else {
            return false;
        };
        let members = data.log.membership.members.iter();
        let voters: BTreeSet<_> = members
            .filter(|(_, member)| !member.learner)
            .map(|(name, _)| name.clone())
            .collect();
        !command.voter_sets.contains(&voters)
            && is_majority(voters.difference(&command.fenced).count(), voters.len())
    }

    fn install(&mut self, id: MachineId, view: &View, restore: &Restore, command: &Command) {
        let Restore { fence, source, .. } = restore;
        let is_overtaken = view
            .all_reports()
            .filter_map(|one| one.fence.as_ref())
            .any(|one| one.epoch > fence.epoch);
        if is_overtaken || self[id].volume.fence() != Some(fence) {
            return self.note(id, "the restore has been overtaken");
        }
        let mut supersedes = &command.supersedes | &known_clusters(view);
        supersedes.remove(&fence.cluster_id);
        let record = restored_record(view, fence, image_for_restore(view), supersedes);
        let highest = view
            .revisions
            .values()
            .copied()
            .fold(source.revision, i64::max);
        let revision = highest + REVISION_LEAP;
        let log = LogEntry::first(
            Membership::alone(view.me(), record.member_id),
            revision,
            source.writes,
        );

        self.has_missed_voters |= self.ids().any(|other| self.escapes(other, command));
        self.ledger.release(!source.writes, Release::Restore);
        let machine = &mut self[id];
        machine.etcd = None;
        machine.start_confirmation = Some(record.member_id);
        machine.volume.data = Some(Data::new(record.cluster_id, record.member_id, log));
        machine.volume.record = Some(record);
        self.note_fault(
            id,
            format!("the restored cluster {} is installed", fence.cluster_id),
        );
    }
}
