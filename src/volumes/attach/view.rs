//! Everything that one pass plans from.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    cloud::CloudVolume,
    model::{
        CloudWording, ClusterKey, DeviceHint, DnsName, Filesystem, Instance, LocalVolume,
        MemberName, VolumeId,
    },
};

/// The cloud's list of volumes, and what this node knows itself.
pub struct AttachView {
    pub cluster: DnsName,
    pub instance: Instance,
    pub wording: &'static dyn CloudWording,
    /// What to format a new volume with.
    pub filesystem: Filesystem,
    /// The operator's choice among volumes that claim one member.
    pub pinned: Vec<VolumeId>,
    /// The cluster's volumes, in every zone.
    pub volumes: Vec<CloudVolume>,
    /// Why the member list of each of these clusters is not known.
    pub unknown_lists: BTreeMap<ClusterKey, String>,
    pub free_slots: Vec<String>,
    /// What this node's disks say they are.
    pub local_hints: BTreeSet<DeviceHint>,
    pub mounted: BTreeSet<VolumeId>,
    /// What the pass before this one found this node to hold.
    pub held_before: BTreeMap<VolumeId, LocalVolume>,
    /// The volumes whose devices have been waited for in vain.
    pub without_device: BTreeSet<VolumeId>,
    /// The etcd clusters that have data on this node.
    pub founded: BTreeSet<ClusterKey>,
    /// The etcd clusters whose volumes may be marked: those whose member here is ours to run.
    pub markable: BTreeSet<ClusterKey>,
    /// Why each of these volumes could lately not be marked.
    pub unmarked: BTreeMap<VolumeId, String>,
    /// The member for which an attach was lately sent and not refused.
    pub requested: Option<MemberName>,
    pub now: Timestamp,
}
