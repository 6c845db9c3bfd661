//! What can go wrong.

use super::{
    etcd::BROKEN,
    ledger::Release,
    log::{Log, Membership},
    machine::{Damage, Data, MachineId, STRANGER, Volume, address, is_stranger},
    schedule::Schedule,
};
use crate::etcd::{cluster::Member, record::Id};

/// Keeps a schedule quick.
const MAX_MACHINES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillAgent,
    PowerOff,
    KillEtcd,
    CutOff,
    WipeDisk,
    RemoveData,
    ChangePod,
    Resize,
    /// A blank machine takes the name. The old one is switched off, or is forgotten and runs on.
    Replace,
    /// A machine that was replaced is powered on.
    Return,
    /// The volume moves to a new machine.
    MoveDisk,
    CopyOne,
    CopyAll,
    PutBackOne,
    /// Most members go back to their snapshots, in a power cut of all.
    PutBackMost,
    ForceNewCluster,
    AddStranger,
    DamageData,
    Restore,
    InterruptRestore,
}

impl Fault {
    /// Faults after which each member still has one machine, and no disk has gone back in time.
    pub const PLAIN: &[Self] = {
        use Fault::*;
        &[KillAgent, KillAgent, PowerOff, KillEtcd, KillEtcd, CutOff, CutOff, WipeDisk, RemoveData, ChangePod, Resize]
    };

    /// A schedule mixes a few of these groups with the plain faults.
    pub const GROUPS: &[&[Self]] = {
        use Fault::*;
        &[
            &[Replace, Return, Return, MoveDisk],
            &[CopyOne, CopyOne, CopyAll],
            &[PutBackOne, PutBackOne, PutBackMost],
            &[ForceNewCluster],
            &[AddStranger, ChangePod],
            &[DamageData, DamageData],
            &[Restore, Restore, InterruptRestore],
        ]
    };
}

impl Schedule {
    pub fn strike(&mut self, fault: Fault, id: MachineId) {
        if self.world[id].is_shelved != (fault == Fault::Return) {
            return;
        }
        self.may_need_operator |= !Fault::PLAIN.contains(&fault) && fault != Fault::MoveDisk;
        let held = self.world.writes_in_use();
        self.apply(fault, id);
        self.world.ledger.release(held & !self.world.writes_in_use(), Release::Destroyed);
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
            _ if is_stranger(&machine.name) => {}
            Fault::WipeDisk => self.wipe_disk(id),
            Fault::RemoveData => self.remove_data(id),
            Fault::ChangePod => self.change_pod(id),
            Fault::Resize => self.resize(id),
            Fault::Replace => self.replace(id),
            Fault::Return => {
                machine.is_shelved = false;
                self.boot(id, "it comes back");
            }
            Fault::MoveDisk => self.move_disk(id),
            Fault::CopyOne => self.copy_one(id),
            Fault::CopyAll => self.copy_all(),
            Fault::PutBackOne => self.put_back(id),
            Fault::PutBackMost => self.put_back_most(id),
            Fault::ForceNewCluster => self.force_new_cluster(id),
            Fault::AddStranger => self.add_stranger(id),
            Fault::DamageData => self.damage(id),
            Fault::Restore => self.restore(id),
            Fault::InterruptRestore => self.interrupt_restores(),
        }
    }

    fn boot(&mut self, id: MachineId, what: &str) {
        self.mend(id);
        self.world[id].is_cut_off = self.world.one_in(3);
        let how = if self.world[id].is_cut_off { ", cut off" } else { "" };
        self.world.note_fault(id, format!("{what}{how}"));
    }

    /// On metal, nothing tells masters that are all blank of data on one that their list leaves out.
    fn may_blank(&self, id: MachineId) -> bool {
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
            machine.wish.pod = self.pod.clone();
        }
        self.world.note(id, format!("every pod is to change, with election timeout {}", self.pod.election_ms));
    }

    fn resize(&mut self, id: MachineId) {
        if self.names.len() == 5 && self.changes_size && !self.world.founded.is_empty() {
            self.members = self.names[..if self.members.len() == 3 { 5 } else { 3 }].iter().cloned().collect();
            self.world.note(id, format!("the list is to have {} members", self.members.len()));
        }
    }

    /// A machine under the same name, unless there are too many.
    fn add_namesake(&mut self, id: MachineId, volume: Volume) -> Option<MachineId> {
        if self.world.machines.len() >= MAX_MACHINES {
            return None;
        }
        let new = self.add_machine(self.world[id].name.clone());
        self.world[new].members = self.world[id].members.clone();
        self.world[new].volume = volume;
        Some(new)
    }

    fn list(&mut self, id: MachineId) {
        self.directory.insert(self.world[id].name.clone(), address(id));
    }

    fn replace(&mut self, id: MachineId) {
        if !self.is_listed(id) || !self.may_blank(id) || !self.world[id].volume.has_recorded_log() {
            return;
        }
        let Some(new) = self.add_namesake(id, Volume::default()) else { return };
        self.world.has_copies = true;
        self.list(new);
        if !self.world.one_in(3) {
            self.world[id].power_off();
            self.world[id].is_shelved = true;
            self.world.note_fault(id, "it is switched off");
        }
        self.boot(new, &format!("a blank machine replaces {}", self.world.label(id)));
    }

    fn move_disk(&mut self, id: MachineId) {
        if !self.is_listed(id) {
            return;
        }
        let Some(new) = self.add_namesake(id, self.world[id].volume.clone()) else { return };
        self.list(new);
        let old = &mut self.world[id];
        old.power_off();
        old.is_shelved = true;
        old.restore = None;
        old.volume = Volume::default();
        self.boot(new, &format!("the disk of {} moves here", self.world.label(id)));
    }

    /// A snapshot of this member's disk from some earlier moment, or from now.
    fn snapshot_of(&mut self, id: MachineId, may_be_fresh: bool) -> Option<Volume> {
        let machine = &self.world[id];
        let taken = self.snapshots.iter().filter(|(name, _)| *name == machine.name);
        let mut volumes: Vec<_> = taken.map(|(_, volume)| volume.clone()).collect();
        if may_be_fresh && machine.volume.has_recorded_log() {
            volumes.push(machine.volume.clone());
        }
        let mut volume = self.world.random.choice(volumes)?;
        volume.data.as_mut()?.is_altered = true;
        Some(volume)
    }

    fn copy(&mut self, id: MachineId) -> Option<MachineId> {
        let volume = self.snapshot_of(id, true)?;
        let copy = self.add_namesake(id, volume)?;
        self.world.has_copies = true;
        // An image of the whole machine brings its link and its hosts file along.
        if self.world.random.bool() {
            self.world[copy].linked = self.world[copy].volume.record.as_ref().map(|record| record.pod.clone());
            self.world[copy].hosts = self.world[id].hosts.clone();
        }
        Some(copy)
    }

    fn copy_one(&mut self, id: MachineId) {
        let Some(copy) = self.copy(id) else { return };
        if self.world.one_in(4) {
            self.list(copy);
            self.world.note(copy, "is listed");
        }
        self.boot(copy, &format!("a copy of {} boots", self.world.label(id)));
    }

    fn copy_all(&mut self) {
        let copies: Vec<_> = self.listed().into_iter().filter_map(|id| self.copy(id)).collect();
        let mut directory = self.directory.clone();
        directory.extend(copies.iter().map(|id| (self.world[*id].name.clone(), address(*id))));
        let is_cut_off = self.world.random.bool();
        for id in copies {
            self.mend(id);
            self.world[id].directory.peers = directory.clone();
            self.world[id].is_in_copied_cluster = true;
            self.world[id].is_cut_off = is_cut_off;
            self.world.note_fault(id, format!("boots in a copy of the cluster (cut off: {is_cut_off})"));
        }
    }

    fn roll_back(&mut self, id: MachineId) -> Option<String> {
        let volume = self.snapshot_of(id, false)?;
        let what = format!("its disk is put back to revision {}", volume.data.as_ref()?.log.revision);
        self.world.has_copies = true;
        let machine = &mut self.world[id];
        machine.power_off();
        machine.restore = None;
        machine.linked = machine.linked.as_ref().and(volume.record.as_ref()).map(|record| record.pod.clone());
        machine.volume = volume;
        Some(what)
    }

    fn put_back(&mut self, id: MachineId) {
        if let Some(what) = self.roll_back(id) {
            self.boot(id, &what);
        }
    }

    fn put_back_most(&mut self, spared: MachineId) {
        for id in self.listed() {
            self.world[id].power_off();
            let what = if id == spared { None } else { self.roll_back(id) };
            self.mend(id);
            self.world.note_fault(id, what.unwrap_or("it reboots".to_owned()));
        }
    }

    /// The operator runs etcd with `--force-new-cluster`, and may leave that running.
    fn force_new_cluster(&mut self, id: MachineId) {
        let machine = &self.world[id];
        let Some(data) = machine.volume.data.clone().filter(|data| data.damage.is_none()) else { return };
        if !machine.is_mounted || !machine.disk().should_run() || !data.log.membership.is_voter(data.member_id) {
            return;
        }
        let mut membership = Membership::clone(&data.log.membership);
        for member in data.log.membership.members.values().filter(|member| member.id != data.member_id) {
            membership.remove(member.id);
        }
        let mut entry = data.log.next(data.term);
        entry.membership = membership.into();
        self.world.has_copies = true;
        self.world[id].etcd = None;
        self.world[id].admission = None;
        self.world[id].volume.data = Some(Data { log: entry.into(), is_altered: true, ..data });
        self.world.note_fault(id, "it is forced to be the only member");
        if self.world[id].linked.is_some() && self.world.random.bool() {
            self.world.start_etcd(id);
        }
    }

    fn add_stranger(&mut self, id: MachineId) {
        let Some(leader) = self.world[id].leader() else { return };
        let name = STRANGER.with(Clone::clone);
        let cluster = self.world.data(leader).clone();
        if cluster.log.membership.members.contains_key(&name) || cluster.log.membership.voter_count() < 3 {
            return;
        }
        let member = Member { id: Id(self.world.random.u64(1..)), learner: false, started: false };
        let is_alive = self.world.random.bool() && self.world.machines.len() < MAX_MACHINES;
        if is_alive {
            let stranger = self.add_machine(name.clone());
            self.world[stranger].volume.data = Some(Data::new(cluster.cluster_id, member.id, Log::default()));
            self.world.start_etcd(stranger);
        }
        self.world.change_members(leader, |membership| membership.members.extend([(name, member)]));
        self.world.note_fault(id, format!("a voter is added by hand (alive: {is_alive})"));
    }

    fn damage(&mut self, id: MachineId) {
        let value = Damage::Value(self.world.random.u32(1..));
        let damage = self.world.random.choice([Damage::Log, Damage::Database, value, value]).unwrap();
        if !self.world[id].volume.has_recorded_log() {
            return;
        }
        self.world.data_mut(id).damage = Some(damage);
        if damage != value {
            self.world[id].etcd = None;
        }
        self.world.note_fault(id, format!("its data is damaged: {damage:?}"));
    }

    fn restore(&mut self, id: MachineId) {
        let machine = &self.world[id];
        let is_free = machine.is_mounted && !machine.restore.as_ref().is_some_and(|restore| restore.is_running());
        if is_free && self.is_listed(id) && self.members.contains(&machine.name) && !self.snapshots.is_empty() {
            let backup = self.backup();
            self.world.begin_restore(id, backup);
        }
    }

    fn interrupt_restores(&mut self) {
        for id in self.world.ids() {
            let Some(restore) = &mut self.world[id].restore else { continue };
            restore.interrupt();
            self.world.note(id, "the restore is interrupted");
            if self.world[id].is_mounted && self.world.random.bool() {
                self.world.call_off_restore(id);
            }
        }
    }
}
