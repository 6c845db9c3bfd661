//! A machine and its volume. Several machines may answer under one member's name.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use super::{agent::Agent, checks::Admission, log::Log, raft::Process, restore::Restore};
use crate::{
    etcd::state::{
        Addressing, Database, Desired, DiskState, Fence, Id, Pod, Provenance, Record, Report,
    },
    model::{MemberName, MemberSpec, PeerAddresses},
};

/// A machine's place in the world's list, and the last byte of its address.
pub type MachineId = usize;

pub fn address(machine: MachineId) -> IpAddr {
    [10, 0, 0, machine as u8].into()
}

pub fn machine_at(address: IpAddr) -> MachineId {
    match address {
        IpAddr::V4(address) => address.octets()[3].into(),
        IpAddr::V6(_) => panic!("no machine has the address {address}"),
    }
}

/// Whether this is the name of the voter that kubeboot did not add.
pub fn is_unmanaged(name: &MemberName) -> bool {
    UNMANAGED.with(|unmanaged| name == unmanaged)
}

thread_local! {
    pub static UNMANAGED: MemberName = "unmanaged".parse().unwrap();
}

/// What is corrupt in a data directory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// etcd exits on reading its log.
    Log,
    /// etcd exits on opening its database.
    Database,
    /// A value has changed. etcd runs, and gives this hash.
    Value(u32),
}

/// etcd's data directory.
#[derive(Clone)]
pub struct Data {
    pub cluster_id: Id,
    pub member_id: Id,
    pub term: u64,
    pub log: Log,
    pub damage: Option<Damage>,
    /// It has been copied, put back or forced.
    pub is_altered: bool,
}

impl Data {
    pub fn new(cluster_id: Id, member_id: Id, log: Log) -> Self {
        Self {
            cluster_id,
            member_id,
            term: log.term,
            log,
            damage: None,
            is_altered: false,
        }
    }

    pub fn is_readable(&self) -> bool {
        !matches!(self.damage, Some(Damage::Log | Damage::Database))
    }

    pub fn hash(&self) -> u32 {
        if let Some(Damage::Value(hash)) = self.damage {
            hash
        } else {
            0
        }
    }

    fn database(&self) -> Database {
        let membership = &self.log.membership;
        let managed = membership
            .members
            .iter()
            .filter(|(name, member)| !member.learner && !is_unmanaged(name));
        Database {
            revision: self.log.revision,
            voters: managed
                .map(|(name, member)| (name.clone(), member.id))
                .collect(),
            voter_count: membership.voter_count(),
            ..Database::default()
        }
    }
}

/// Everything that a disk snapshot holds.
#[derive(Clone, Default)]
pub struct Volume {
    pub record: Option<Record>,
    pub provenance: Option<Provenance>,
    pub fences: Vec<Fence>,
    pub data: Option<Data>,
}

impl Volume {
    /// Whether the fence is for a later cluster than the record's.
    pub fn binds(&self, fence: &Fence) -> bool {
        self.record
            .as_ref()
            .is_none_or(|record| record.epoch < fence.epoch)
    }

    /// The newest fence that binds.
    pub fn fence(&self) -> Option<&Fence> {
        self.fences.iter().rfind(|fence| self.binds(fence))
    }

    pub fn drop_spent_fences(&mut self) {
        self.fences = self
            .fences
            .iter()
            .filter(|fence| self.binds(fence))
            .cloned()
            .collect();
    }

    pub fn has_recorded_log(&self) -> bool {
        self.data.is_some() && self.record.as_ref().is_some_and(|record| record.has_log)
    }

    pub fn revision(&self) -> Option<i64> {
        self.data
            .as_ref()
            .filter(|data| data.damage != Some(Damage::Database))
            .map(|data| data.log.revision)
    }
}

/// One master, with its settings, its volume and its processes.
pub struct Machine {
    pub name: MemberName,
    pub address: IpAddr,
    pub is_powered: bool,
    /// It has been replaced or switched off by the operator, and does not come back by itself.
    pub is_decommissioned: bool,
    /// Its settings are those of a copy of the whole cluster, and nobody corrects them.
    pub is_in_copied_cluster: bool,
    /// Machines reach those on their own side only.
    pub is_cut_off: bool,
    pub kubelet_works: bool,
    /// The member list in its spec.
    pub members: BTreeSet<MemberName>,
    pub peer_addresses: PeerAddresses,
    pub desired: Desired,
    /// Where its etcd looks for each peer.
    pub hosts: BTreeMap<MemberName, IpAddr>,
    pub volume: Volume,
    /// Until the agent has mounted the volume, a link leads nowhere.
    pub is_mounted: bool,
    /// The pod whose manifest kubelet sees.
    pub linked: Option<Pod>,
    pub linked_since_boot: bool,
    /// The member that an operator has allowed to start, since the boot.
    pub start_confirmation: Option<Id>,
    pub etcd: Option<Process>,
    pub exit_reason: Option<&'static str>,
    pub agent: Option<Box<Agent>>,
    pub restore: Option<Restore>,
    /// What the agent knew when it let the next etcd start.
    pub admission: Option<Admission>,
    /// The world's count of faults when its agent began the pass that last changed its record.
    pub decided_at: u32,
    /// Its member was retired while its cluster had no leader.
    pub retired_without_quorum: bool,
}

impl Machine {
    pub fn new(id: MachineId, name: MemberName, members: BTreeSet<MemberName>, pod: Pod) -> Self {
        let key = "main".parse().unwrap();
        let suffix = "x".parse().unwrap();
        let desired = Desired {
            list_is_remembered: false,
            cluster: "x".parse().unwrap(),
            inherited: None,
            kops: None,
            addressing: Addressing {
                members: [].into(),
                key,
                tls: true,
                suffix,
                client_port: 1,
                peer_port: 2,
                metrics_port: 3,
            },
            pod,
            image_is_set: true,
            ca: None,
            learner_timeout: Duration::from_secs(60),
            restart_timeout: Duration::from_secs(60),
        };
        Self {
            name,
            address: address(id),
            is_powered: true,
            is_decommissioned: false,
            is_in_copied_cluster: false,
            is_cut_off: false,
            kubelet_works: true,
            members,
            peer_addresses: PeerAddresses::default(),
            desired,
            hosts: BTreeMap::new(),
            volume: Volume::default(),
            is_mounted: false,
            linked: None,
            linked_since_boot: false,
            start_confirmation: None,
            etcd: None,
            exit_reason: None,
            agent: None,
            restore: None,
            admission: None,
            decided_at: 0,
            retired_without_quorum: false,
        }
    }

    pub fn power_off(&mut self) {
        self.is_powered = false;
        self.is_mounted = false;
        self.linked_since_boot = false;
        self.start_confirmation = None;
        self.etcd = None;
        self.exit_reason = None;
        self.agent = None;
        self.admission = None;
        if let Some(restore) = &mut self.restore {
            restore.interrupt();
        }
    }

    pub fn unlink(&mut self) {
        self.linked = None;
        self.etcd = None;
    }

    /// What an agent would read from the volume.
    pub fn disk(&self) -> DiskState {
        let Volume {
            record,
            provenance,
            data,
            ..
        } = &self.volume;
        let readable = data
            .as_ref()
            .filter(|data| data.damage != Some(Damage::Database) && record.is_some());
        DiskState {
            record: record.clone(),
            has_files: data.is_some(),
            has_log: data.is_some(),
            has_data: data.is_some(),
            fence: self.volume.fence().cloned(),
            provenance: provenance.clone(),
            departures: Default::default(),
            database: readable.map(Data::database),
            has_unreadable_database: data.is_some() && readable.is_none(),
            start_is_confirmed: record
                .as_ref()
                .is_some_and(|record| Some(record.member_id) == self.start_confirmation),
        }
    }

    pub fn spec(&self) -> MemberSpec {
        MemberSpec {
            member: self.name.clone(),
            members: self.members.clone(),
        }
    }

    pub fn report(&self, disk: &DiskState) -> Report {
        Report::new(&self.spec(), &self.desired, disk, self.address, true)
    }

    pub fn undamaged_data(&self) -> Option<&Data> {
        self.volume
            .data
            .as_ref()
            .filter(|data| data.damage.is_none())
    }

    /// The pod in its record.
    pub fn recorded_pod(&self) -> Option<Pod> {
        self.volume.record.as_ref().map(|record| record.pod.clone())
    }

    /// Whether a restore command is running on it.
    pub fn is_restoring(&self) -> bool {
        self.restore.as_ref().is_some_and(Restore::is_running)
    }

    /// The data of its etcd, if that runs.
    pub fn running(&self) -> Option<&Data> {
        self.etcd.as_ref().and(self.volume.data.as_ref())
    }

    /// The machine whose etcd its own follows, which may be itself.
    pub fn leader(&self) -> Option<MachineId> {
        self.etcd.as_ref()?.leader
    }

    /// Whether its etcd is a voter of a quorum.
    pub fn serves(&self) -> bool {
        self.leader().is_some()
            && self
                .running()
                .is_some_and(|data| data.log.membership.is_voter(data.member_id))
    }
}
