//! The faults that give a name a second machine, or send a disk back in time.

use super::{
    machine::{MachineId, Volume, address},
    schedule::Schedule,
};

/// Keeps a schedule quick.
pub const MAX_MACHINES: usize = 12;

impl Schedule {
    /// A machine under the same name, unless there are too many.
    fn add_with_same_name(&mut self, id: MachineId, volume: Volume) -> Option<MachineId> {
        if self.world.machines.len() >= MAX_MACHINES {
            return None;
        }
        let new = self.add_machine(self.world[id].name.clone());
        self.world[new].members = self.world[id].members.clone();
        self.world[new].volume = volume;
        Some(new)
    }

    /// Makes this machine the one that the operator lists for its member.
    fn list(&mut self, id: MachineId) {
        self.peer_addresses
            .insert(self.world[id].name.clone(), address(id));
    }

    pub fn replace(&mut self, id: MachineId) {
        if !self.is_listed(id) || !self.may_blank(id) || !self.world[id].volume.has_recorded_log() {
            return;
        }
        let Some(new) = self.add_with_same_name(id, Volume::default()) else {
            return;
        };
        self.world.has_copies = true;
        self.list(new);
        if !self.world.one_in(3) {
            self.world[id].power_off();
            self.world[id].is_decommissioned = true;
            self.world.note_fault(id, "it is switched off");
        }
        self.boot(
            new,
            &format!("a blank machine replaces {}", self.world.label(id)),
        );
    }

    pub fn move_disk(&mut self, id: MachineId) {
        if !self.is_listed(id) {
            return;
        }
        let Some(new) = self.add_with_same_name(id, self.world[id].volume.clone()) else {
            return;
        };
        self.list(new);
        let old = &mut self.world[id];
        old.power_off();
        old.is_decommissioned = true;
        old.restore = None;
        old.volume = Volume::default();
        self.boot(
            new,
            &format!("the disk of {} moves here", self.world.label(id)),
        );
    }

    /// A snapshot of this member's disk from some earlier moment, or from now.
    fn snapshot_of(&mut self, id: MachineId, may_be_fresh: bool) -> Option<Volume> {
        let machine = &self.world[id];
        let taken = self
            .snapshots
            .iter()
            .filter(|(name, _)| *name == machine.name);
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
        let copy = self.add_with_same_name(id, volume)?;
        self.world.has_copies = true;
        // An image of the whole machine brings its link and its hosts file along.
        if self.world.random.bool() && self.world[copy].disk().should_run() {
            self.world[copy].linked = self.world[copy].recorded_pod();
            self.world[copy].hosts = self.world[id].hosts.clone();
        }
        Some(copy)
    }

    pub fn copy_one(&mut self, id: MachineId) {
        let Some(copy) = self.copy(id) else { return };
        if self.world.one_in(4) {
            self.list(copy);
            self.world.note(copy, "is listed");
        }
        self.boot(copy, &format!("a copy of {} boots", self.world.label(id)));
    }

    pub fn copy_all(&mut self) {
        let copies: Vec<_> = self
            .listed()
            .into_iter()
            .filter_map(|id| self.copy(id))
            .collect();
        let mut peer_addresses = self.peer_addresses.clone();
        for id in &copies {
            peer_addresses.insert(self.world[*id].name.clone(), address(*id));
        }
        let is_cut_off = self.world.random.bool();
        for id in copies {
            self.mend(id);
            self.world[id].peer_addresses.peers = peer_addresses.clone();
            self.world[id].is_in_copied_cluster = true;
            self.world[id].is_cut_off = is_cut_off;
            self.world.note_fault(
                id,
                format!("boots in a copy of the cluster (cut off: {is_cut_off})"),
            );
        }
    }

    /// Powers the machine off and puts a snapshot back. Returns the line for the trace.
    fn roll_back(&mut self, id: MachineId) -> Option<String> {
        let volume = self.snapshot_of(id, false)?;
        let what = format!(
            "its disk is put back to revision {}",
            volume.data.as_ref()?.log.revision
        );
        self.world.has_copies = true;
        let machine = &mut self.world[id];
        machine.power_off();
        machine.restore = None;
        machine.volume = volume;
        if machine.linked.is_some() {
            machine.linked = machine.recorded_pod();
        }
        Some(what)
    }

    pub fn put_back(&mut self, id: MachineId) {
        if let Some(what) = self.roll_back(id) {
            self.boot(id, &what);
        }
    }

    pub fn put_back_most(&mut self, spared: MachineId) {
        for id in self.listed() {
            self.world[id].power_off();
            let what = if id == spared {
                None
            } else {
                self.roll_back(id)
            };
            self.mend(id);
            self.world
                .note_fault(id, what.unwrap_or("it reboots".to_owned()));
        }
    }
}
