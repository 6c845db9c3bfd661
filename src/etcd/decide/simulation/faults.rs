//! What can go wrong.

use super::{
    copies::MAX_MACHINES,
    etcd::BROKEN,
    ledger::Release,
    log::{Log, Membership},
    machine::{Damage, Data, MachineId, UNMANAGED, Volume, is_unmanaged},
    schedule::Schedule,
};
use crate::etcd::state::{Id, Member};

/// One kind of event that strikes a machine, or the whole cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The agent dies, and forgets everything that is not on disk.
    KillAgent,
    /// The machine stays off until it is mended.
    PowerOff,
    /// etcd dies, and kubelet does not restart it until the machine is mended.
    KillEtcd,
    /// The machine moves to the other side of a network partition.
    CutOff,
    /// The volume is replaced by a blank one.
    WipeDisk,
    /// etcd's data directory is deleted, and the record stays.
    RemoveData,
    /// Every master's settings ask for a new pod, which may be one that never starts.
    ChangePod,
    /// The member list goes from three to five, or back.
    Resize,
    /// A blank machine takes the name. The old one is switched off, or is forgotten and runs on.
    Replace,
    /// A machine that was replaced is powered on.
    Return,
    /// The volume moves to a new machine.
    MoveDisk,
    /// Another machine boots from a snapshot of one member's disk.
    CopyOne,
    /// A second cluster boots from snapshots of every member's disk.
    CopyAll,
    /// One member's disk is rolled back to a snapshot.
    PutBackOne,
    /// Most members go back to their snapshots, in a power cut of all.
    PutBackMost,
    /// The operator runs etcd with `--force-new-cluster`.
    ForceNewCluster,
    /// The operator adds a voter with etcdctl, which may never run.
    AddUnmanaged,
    /// The log, the database or one value is corrupted.
    DamageData,
    /// The operator begins to restore the newest backup.
    Restore,
    /// Every restore command dies, and some are then called off.
    InterruptRestore,
}

impl Fault {
    /// Faults after which each member still has one machine, and no disk has gone back in time.
    pub const PLAIN: &[Self] = {
        use Fault::*;
        &[
            KillAgent, KillAgent, PowerOff, KillEtcd, KillEtcd, CutOff, CutOff, WipeDisk,
            RemoveData, ChangePod, Resize,
        ]
    };

    /// A schedule mixes a few of these groups with the plain faults.
    pub const GROUPS: &[&[Self]] = {
        use Fault::*;
        &[
            &[Replace, Return, Return, MoveDisk],
            &[CopyOne, CopyOne, CopyAll],
            &[PutBackOne, PutBackOne, PutBackMost],
            &[ForceNewCluster],
            &[AddUnmanaged, ChangePod],
            &[DamageData, DamageData],
            &[Restore, Restore, InterruptRestore],
        ]
    };
}

impl Schedule {
    /// Applies the fault, and releases the writes whose last copy it destroys.
    pub fn strike(&mut self, fault: Fault, id: MachineId) {
        if self.world[id].is_decommissioned != (fault == Fault::Return) {
            return;
        }
        self.may_need_operator |= !Fault::PLAIN.contains(&fault) && fault != Fault::MoveDisk;
        let held = self.world.writes_in_use();
        self.apply(fault, id);
        self.world
            .ledger
            .release(held & !self.world.writes_in_use(), Release::Destroyed);
    }

    fn apply(&mut self, fault: Fault, id: MachineId) {
        let machine = &mut self.world[id];
        match fault {
            Fault::KillAgent => {
                machine.agent = None;
                self.world.note_fault(id, "its agent is killed");
            }
            Fault::PowerOff => {
                machine.power_off();
                self.world.note_fault(id, "it loses power");
            }
            Fault::KillEtcd => {
                machine.etcd = None;
                machine.kubelet_works = false;
                self.world.note_fault(id, "its etcd dies");
            }
            Fault::CutOff => {
                machine.is_cut_off = true;
                self.world.note_fault(id, "it is cut off");
            }
            _ if is_unmanaged(&machine.name) => {}
            Fault::WipeDisk => self.wipe_disk(id),
            Fault::RemoveData => self.remove_data(id),
            Fault::ChangePod => self.change_pod(id),
            Fault::Resize => self.resize(id),
            Fault::Replace => self.replace(id),
            Fault::Return => {
                machine.is_decommissioned = false;
                self.world.has_copies = true;
                self.boot(id, "it comes back");
            }
            Fault::MoveDisk => self.move_disk(id),
            Fault::CopyOne => self.copy_one(id),
            Fault::CopyAll => self.copy_all(),
            Fault::PutBackOne => self.put_back(id),
            Fault::PutBackMost => self.put_back_most(id),
            Fault::ForceNewCluster => self.force_new_cluster(id),
            Fault::AddUnmanaged => self.add_unmanaged(id),
            Fault::DamageData => self.damage(id),
            Fault::Restore => self.restore(id),
            Fault::InterruptRestore => self.interrupt_restores(),
        }
    }

    /// Powers a machine on, sometimes behind the partition.
    pub fn boot(&mut self, id: MachineId, what: &str) {
        self.mend(id);
        self.world[id].is_cut_off = self.world.one_in(3);
        let how = if self.world[id].is_cut_off {
            ", cut off"
        } else {
            ""
        };
        self.world.note_fault(id, format!("{what}{how}"));
    }

    /// Whether a fault may erase this disk. While the list changes, the first member's is spared:
    /// on metal, masters that are all blank cannot know of data on one that their list leaves out.
    pub fn may_blank(&self, id: MachineId) -> bool {
        !self.changes_size || self.world[id].name != self.names[0]
    }

    fn wipe_disk(&mut self, id: MachineId) {
        if self.may_blank(id) {
            let machine = &mut self.world[id];
            machine.agent = None;
            machine.restore = None;
            machine.unlink();
            machine.volume = Volume::default();
            self.world.note_fault(id, "its disk is replaced");
        }
    }

    fn remove_data(&mut self, id: MachineId) {
        if self.may_blank(id) && self.world[id].volume.has_recorded_log() {
            self.world[id].etcd = None;
            self.world[id].volume.data = None;
            self.world.note_fault(id, "its data directory is removed");
        }
    }

    fn change_pod(&mut self, id: MachineId) {
        self.pod.heartbeat_ms += 1;
        self.pod.election_ms = if self.world.one_in(4) { BROKEN } else { 1000 };
        for machine in &mut self.world.machines {
            machine.desired.pod = self.pod.clone();
        }
        self.world.note(
            id,
            format!(
                "every pod is to change, with election timeout {}",
                self.pod.election_ms
            ),
        );
    }

    fn resize(&mut self, id: MachineId) {
        if self.names.len() == 5 && self.changes_size && !self.world.founded.is_empty() {
            let size = if self.members.len() == 3 { 5 } else { 3 };
            self.members = self.names[..size].iter().cloned().collect();
            self.world
                .note(id, format!("the list is to have {size} members"));
        }
    }

    /// The operator runs etcd with `--force-new-cluster`, and may leave that running.
    fn force_new_cluster(&mut self, id: MachineId) {
        let machine = &self.world[id];
        let Some(data) = machine.undamaged_data().cloned() else {
            return;
        };
        if !machine.is_mounted
            || !machine.disk().should_run()
            || !data.log.membership.is_voter(data.member_id)
        {
            return;
        }
        let mut membership = Membership::clone(&data.log.membership);
        for member in data.log.membership.members.values() {
            if member.id != data.member_id {
                membership.remove(member.id);
            }
        }
        let mut entry = data.log.next(data.term);
        entry.membership = membership.into();
        self.world.has_copies = true;
        self.world[id].etcd = None;
        self.world[id].admission = None;
        self.world[id].volume.data = Some(Data {
            log: entry.into(),
            is_altered: true,
            ..data
        });
        self.world
            .note_fault(id, "it is forced to be the only member");
        if self.world[id].linked.is_some() && self.world.random.bool() {
            self.world.start_etcd(id);
        }
    }

    fn add_unmanaged(&mut self, id: MachineId) {
        let Some(leader) = self.world[id].leader() else {
            return;
        };
        let name = UNMANAGED.with(Clone::clone);
        let cluster = self.world.data(leader).clone();
        if cluster.log.membership.members.contains_key(&name)
            || cluster.log.membership.voter_count() < 3
        {
            return;
        }
        let member = Member {
            id: Id(self.world.random.u64(1..)),
            learner: false,
            started: false,
        };
        let is_alive = self.world.random.bool() && self.world.machines.len() < MAX_MACHINES;
        if is_alive {
            let unmanaged = self.add_machine(name.clone());
            self.world[unmanaged].volume.data =
                Some(Data::new(cluster.cluster_id, member.id, Log::default()));
            self.world.start_etcd(unmanaged);
        }
        self.world.change_members(leader, |membership| {
            membership.members.insert(name, member);
        });
        self.world
            .note_fault(id, format!("a voter is added by hand (alive: {is_alive})"));
    }

    fn damage(&mut self, id: MachineId) {
        let value = Damage::Value(self.world.random.u32(1..));
        let damage = self
            .world
            .random
            .choice([Damage::Log, Damage::Database, value, value])
            .unwrap();
        if !self.world[id].volume.has_recorded_log() {
            return;
        }
        self.world.data_mut(id).damage = Some(damage);
        if damage != value {
            self.world[id].etcd = None;
        }
        self.world
            .note_fault(id, format!("its data is damaged: {damage:?}"));
    }

    fn restore(&mut self, id: MachineId) {
        let machine = &self.world[id];
        let is_free = machine.is_mounted && !machine.is_restoring();
        if is_free
            && self.is_listed(id)
            && self.members.contains(&machine.name)
            && !self.snapshots.is_empty()
        {
            let backup = self.backup();
            self.world.begin_restore(id, backup);
        }
    }

    fn interrupt_restores(&mut self) {
        for id in self.world.ids() {
            let Some(restore) = &mut self.world[id].restore else {
                continue;
            };
            restore.interrupt();
            self.world.note(id, "the restore is interrupted");
            if self.world[id].is_mounted && self.world.random.bool() {
                self.world.call_off_restore(id);
            }
        }
    }
}
