//! What an agent tells its peers about its member. This is version 1 of the wire format: fields
//! may be added, since readers ignore those they do not know.

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{Addressing, Desired, DiskState, Fence, Id, Phase, Record, RetirementReport, version};
use crate::model::{ClusterKey, Image, MemberName, MemberSpec};

/// One agent's account of its member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub member: MemberName,
    /// The member list in its spec, less the retired members.
    pub members: BTreeSet<MemberName>,
    pub address: IpAddr,
    pub addressing: Addressing,
    /// Whether its name is published, so that peers may look it up.
    pub named: bool,
    #[serde(rename = "holds")]
    pub data: DataState,
    /// The image it runs, if it has a record.
    pub image: Option<Image>,
    pub restart: RestartState,
    /// The other clusters whose member on the same master has the turn to restart.
    #[serde(default)]
    pub other_restarts: BTreeSet<ClusterKey>,
    /// Set while it stays out of service for a restore.
    #[serde(default)]
    pub fence: Option<Fence>,
    /// The voters that its database lists. Empty for a joiner that has yet to hear from the leader.
    #[serde(default)]
    pub voters: Option<BTreeSet<MemberName>>,
    /// The generation tokens in its provenance.
    #[serde(default)]
    pub generations: Vec<String>,
    /// The database's size limit in the pod that it runs.
    #[serde(default)]
    pub quota_bytes: Option<u64>,
    #[serde(default)]
    pub diagnosis: Diagnosis,
    /// `None` from a release that knows of none.
    #[serde(default)]
    pub retirements: Option<RetirementReport>,
}

/// What an agent concluded in its last pass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Diagnosis {
    /// It holds a member, and has not let its etcd start yet.
    pub standby: bool,
    /// It has found a reason not to let its etcd start.
    pub held: bool,
    /// Why its own data is bad.
    pub damage: Option<String>,
    /// It has found hashes that differ.
    pub mismatch: bool,
    /// A split that it sees for itself.
    pub split: Option<String>,
}

/// What a member's volume holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum DataState {
    /// A mounted volume with no record and no data.
    Blank,
    /// It has agreed to bootstrap a cluster, and waits for the other founders.
    Proposal {
        token: String,
        epoch: u32,
        founders: BTreeSet<MemberName>,
    },
    /// It holds a member that should run.
    Member {
        token: String,
        epoch: u32,
        cluster_id: Id,
        member_id: Id,
        #[serde(default)]
        supersedes: BTreeSet<Id>,
    },
    /// It was a member, and lost its log, was removed, or is fenced.
    Former {
        epoch: u32,
        cluster_id: Id,
        has_data: bool,
    },
    /// Data with no record, or something that a later release reports. Never blank.
    #[serde(other)]
    Other,
}

/// Where a member is in a rolling restart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RestartState {
    /// It has no restart to make.
    Idle,
    /// Its settings have changed, and it waits for its turn.
    Wanted,
    /// Its new pod failed, so the roll stops.
    Halted,
    /// It has taken the turn. An unknown state from a later release counts as this too, since it
    /// makes the others wait.
    #[serde(other)]
    Claimed,
}

impl RestartState {
    fn of(record: &Record, desired: &Desired) -> Self {
        let wanted = desired.pod_replacing(&record.pod.image);
        if record.restart.is_some() {
            Self::Claimed
        } else if record.rejected_pod.as_ref() == Some(&wanted) {
            Self::Halted
        } else if wanted != record.pod
            && version::check_alone(&record.pod.image, &wanted.image).is_ok()
        {
            Self::Wanted
        } else {
            Self::Idle
        }
    }
}

impl DataState {
    /// What this disk is reported as.
    pub fn of(disk: &DiskState) -> Self {
        let Some(record) = &disk.record else {
            return if disk.has_files {
                Self::Other
            } else {
                Self::Blank
            };
        };
        let Record {
            token,
            epoch,
            cluster_id,
            member_id,
            supersedes,
            ..
        } = record.clone();
        match record.phase {
            Phase::Proposed if disk.fence.is_none() => Self::Proposal {
                token,
                epoch,
                founders: record.initial_members.clone(),
            },
            _ if disk.should_run() => Self::Member {
                token,
                epoch,
                cluster_id,
                member_id,
                supersedes,
            },
            _ => Self::Former {
                epoch,
                cluster_id,
                has_data: disk.has_data,
            },
        }
    }

    /// Whether it says that it holds no member's identity.
    pub fn is_vacant(&self) -> bool {
        matches!(self, Self::Blank | Self::Former { .. })
    }

    /// The cluster of the member that it holds.
    pub fn cluster_id(&self) -> Option<Id> {
        match self {
            Self::Member { cluster_id, .. } => Some(*cluster_id),
            _ => None,
        }
    }

    /// 0 if it has no record.
    pub fn epoch(&self) -> u32 {
        match self {
            Self::Proposal { epoch, .. }
            | Self::Member { epoch, .. }
            | Self::Former { epoch, .. } => *epoch,
            Self::Blank | Self::Other => 0,
        }
    }
}

impl std::fmt::Display for DataState {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Blank => write!(f, "is blank"),
            Self::Proposal { .. } => write!(f, "is ready to found"),
            Self::Member { cluster_id, .. } => write!(f, "holds cluster {cluster_id}"),
            Self::Former {
                cluster_id,
                has_data: true,
                ..
            } => write!(f, "holds old data of cluster {cluster_id}"),
            Self::Former { cluster_id, .. } => {
                write!(f, "has lost its data of cluster {cluster_id}")
            }
            Self::Other => write!(f, "holds data that is not recognised"),
        }
    }
}

impl Report {
    /// The report for this disk, with an empty diagnosis.
    pub fn new(
        spec: &MemberSpec,
        desired: &Desired,
        disk: &DiskState,
        address: IpAddr,
        named: bool,
    ) -> Self {
        let record = disk.record.as_ref();
        let restart = match disk.active_record() {
            Some(record) => RestartState::of(record, desired),
            None => RestartState::Idle,
        };
        let addressing = match record {
            // Addresses change, and only a member that runs keeps its record of them current.
            Some(record) if disk.should_run() || !desired.addressing.is_by_address() => {
                &record.addressing
            }
            _ => &desired.addressing,
        };
        Self {
            member: spec.member.clone(),
            members: disk.listed_members(spec),
            address,
            addressing: addressing.clone(),
            named,
            data: DataState::of(disk),
            fence: disk.fence.clone(),
            voters: disk.known_voters(),
            generations: disk
                .provenance
                .iter()
                .flat_map(|provenance| provenance.generations.clone())
                .collect(),
            quota_bytes: record.map(|record| record.pod.quota()),
            diagnosis: Diagnosis::default(),
            image: record.map(|record| record.pod.image.clone()),
            restart,
            other_restarts: BTreeSet::new(),
            retirements: Some(RetirementReport {
                known: disk.departures.retirements.clone(),
                still_listed: &spec.members & &disk.departures.barred(),
                is_retired: disk.is_retired(&spec.member),
            }),
        }
    }

    /// Whether its member is retired, and so never joins.
    pub fn is_retired(&self) -> bool {
        self.retirements.as_ref().is_some_and(|it| it.is_retired)
    }
}
