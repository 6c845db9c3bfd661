//! One seeded schedule: a storm of faults, then calm, with clients writing throughout.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use super::{
    agent::Agent,
    faults::Fault,
    ledger::Ledger,
    log::Log,
    machine::{Machine, MachineId, Volume, address, is_unmanaged, machine_at},
    world::{CheckResult, World},
};
use crate::{etcd::state::Pod, model::MemberName};

const STORM_STEPS: usize = 500;

/// How a schedule that broke no invariant ended.
pub struct ScheduleResult {
    /// Whether the agents converged with no operator.
    pub was_unattended: bool,
    pub ledger: Ledger,
}

/// One run: the world, the faults that may strike it, and the operator's settings.
pub struct Schedule {
    pub world: World,
    faults: Vec<Fault>,
    /// Every name that may be listed.
    pub names: Vec<MemberName>,
    /// The member list may grow or shrink in this run.
    pub changes_size: bool,
    /// After plain faults and moved disks, agents must converge by themselves for as long as a
    /// quorum is left.
    pub may_need_operator: bool,
    /// The member list that the operator wants. Machines learn of it one by one.
    pub members: BTreeSet<MemberName>,
    /// Where the operator says that each member is.
    pub peer_addresses: BTreeMap<MemberName, IpAddr>,
    pub pod: Pod,
    /// Disk snapshots, the oldest first.
    pub snapshots: Vec<(MemberName, Volume)>,
}

/// Runs one schedule. Without `faults`, the seed picks them. An error is the trace, with the broken
/// invariant on its last line.
pub fn run(seed: u64, size: usize, faults: Option<&[Fault]>) -> Result<ScheduleResult, String> {
    let mut schedule = Schedule::new(seed, size, faults);
    match schedule.play(size) {
        Ok(was_unattended) => Ok(ScheduleResult {
            was_unattended,
            ledger: schedule.world.ledger,
        }),
        Err(violation) => {
            let trace = schedule.world.trace.join("\n");
            Err(format!(
                "seed {seed}, {size} members:\n{trace}\n{}{violation}",
                schedule.world.describe()
            ))
        }
    }
}

fn pick_faults(world: &mut World) -> Vec<Fault> {
    let mut faults = Fault::PLAIN.to_vec();
    for _ in 0..world.random.usize(..4) {
        faults.extend(*world.random.choice(Fault::GROUPS).unwrap());
    }
    faults
}

impl Schedule {
    fn new(seed: u64, size: usize, faults: Option<&[Fault]>) -> Self {
        let mut world = World::new(seed);
        let resizes = match faults {
            Some(faults) => faults.contains(&Fault::Resize),
            None => world.one_in(3),
        };
        let faults = match faults {
            Some(faults) => faults.to_vec(),
            None => pick_faults(&mut world),
        };
        let starts_alone = world.one_in(4);
        let first_size = if starts_alone { 1 } else { size };
        let largest_size = if resizes { 5 } else { size };
        let names = &["a", "b", "c", "d", "e"][..largest_size];
        let names: Vec<MemberName> = names.iter().map(|name| name.parse().unwrap()).collect();
        let pod = Pod {
            image: "etcd:3.5.16".parse().unwrap(),
            heartbeat_ms: 100,
            election_ms: 1000,
            quota_bytes: None,
            auto_compaction: None,
            extra_config: [].into(),
            trust: None,
            inherited: false,
        };
        let mut schedule = Self {
            world,
            faults,
            may_need_operator: false,
            changes_size: resizes || starts_alone,
            members: names[..first_size].iter().cloned().collect(),
            peer_addresses: names.iter().cloned().zip((0..).map(address)).collect(),
            names: names.clone(),
            pod,
            snapshots: Vec::new(),
        };
        for name in names {
            schedule.add_machine(name);
        }
        schedule
    }

    pub fn add_machine(&mut self, name: MemberName) -> MachineId {
        let id = self.world.machines.len();
        let members = if self.members.contains(&name) {
            self.members.clone()
        } else {
            self.names.iter().cloned().collect()
        };
        self.world
            .machines
            .push(Machine::new(id, name, members, self.pod.clone()));
        self.world[id].peer_addresses.peers = self.peer_addresses.clone();
        id
    }

    /// Whether the operator's addresses name this machine for its member.
    pub fn is_listed(&self, id: MachineId) -> bool {
        self.peer_addresses.get(&self.world[id].name) == Some(&address(id))
    }

    /// The machines that are meant to be the members.
    pub fn listed(&self) -> Vec<MachineId> {
        self.members
            .iter()
            .map(|name| machine_at(self.peer_addresses[name]))
            .collect()
    }

    /// Only disks with a recorded log are worth a snapshot.
    fn take_snapshots(&mut self) {
        for id in self.listed() {
            let machine = &self.world[id];
            if machine.volume.has_recorded_log() && self.world.data(id).damage.is_none() {
                self.snapshots
                    .push((machine.name.clone(), machine.volume.clone()));
            }
        }
    }

    /// The newest backup, which is empty if none was taken.
    pub fn backup(&self) -> Log {
        let newest = self
            .snapshots
            .last()
            .and_then(|(_, volume)| volume.data.as_ref());
        newest.map(|data| data.log.clone()).unwrap_or_default()
    }

    /// True if no operator was needed.
    fn play(&mut self, size: usize) -> Result<bool, String> {
        // The storm strikes some clusters as they bootstrap, some as they grow, and the rest once
        // they serve.
        if self.members.len() < size || !self.world.one_in(4) {
            self.converge_unattended()?;
        }
        if self.members.len() < size {
            self.members = self.names[..size].iter().cloned().collect();
            self.world
                .note(0, format!("the list is to have {size} members"));
            if self.world.random.bool() {
                self.converge_unattended()?;
            }
        }
        self.storm()?;
        self.calm()
    }

    fn converge_unattended(&mut self) -> CheckResult {
        self.mend_all();
        if !self.await_convergence()? {
            return Err("no convergence, though there was no fault".to_owned());
        }
        self.take_snapshots();
        Ok(())
    }

    fn storm(&mut self) -> CheckResult {
        let steps_per_fault = self.world.random.choice([15, 40, 100]).unwrap();
        for _ in 0..STORM_STEPS {
            let id = self.world.random.usize(self.world.ids());
            self.world.now += Duration::from_millis(self.world.random.u64(..400));
            if self.world.one_in(steps_per_fault) {
                let fault = *self.world.random.choice(&self.faults).unwrap();
                self.strike(fault, id);
                self.world.settle()?;
            }
            match self.world.random.u8(..100) {
                0 => self.take_snapshots(),
                1 => {
                    for leader in self.world.leaders() {
                        self.world.check_for_corruption(leader);
                    }
                }
                2..8 => self.mend(id),
                8..22 => self.world.write(id)?,
                22..36 => self.world.run_kubelet(id)?,
                36..48 => self.world.run_restore(id),
                _ => {
                    for _ in 0..self.world.random.u8(1..20) {
                        self.world.run_agent(id, true)?;
                    }
                }
            }
            self.world.settle()?;
        }
        Ok(())
    }

    /// Ends a machine's faults, and brings its settings up to date.
    pub fn mend(&mut self, id: MachineId) {
        let agent = Agent::new(&mut self.world.random);
        let machine = &mut self.world.machines[id];
        if machine.is_decommissioned {
            return;
        }
        // Coming back to one side is leaving the other.
        let is_fault = machine.is_cut_off;
        let mut has_changed = is_fault || !machine.is_powered || !machine.kubelet_works;
        machine.is_powered = true;
        machine.is_cut_off = false;
        machine.kubelet_works = true;
        machine.desired.pod = self.pod.clone();
        if machine.agent.is_none() && !is_unmanaged(&machine.name) {
            machine.agent = Some(agent);
            has_changed = true;
        }
        if !machine.is_in_copied_cluster {
            has_changed |= machine.peer_addresses.peers != self.peer_addresses;
            machine.peer_addresses.peers = self.peer_addresses.clone();
            if self.members.contains(&machine.name) {
                has_changed |= machine.members != self.members;
                machine.members = self.members.clone();
            }
        }
        self.world.faults += u32::from(is_fault);
        if has_changed {
            self.world.note(id, "is mended");
        }
    }

    pub fn mend_all(&mut self) {
        for id in self.world.ids() {
            self.mend(id);
        }
    }
}
