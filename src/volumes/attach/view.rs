//! Everything that one pass plans from.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::actions::DetachCommand;
use crate::{
    cloud::aws::EbsVolume,
    model::{ClusterKey, DnsName, Filesystem, MemberName, VolumeId},
};

pub struct AttachView {
    pub cluster: DnsName,
    pub instance: String,
    pub zone: String,
    pub region: String,
    pub filesystem: Filesystem,
    pub pinned: Vec<VolumeId>,
    /// The cluster's volumes, in every zone.
    pub volumes: Vec<EbsVolume>,
    pub local_serials: BTreeSet<String>,
    pub mounted: BTreeSet<VolumeId>,
    /// The volumes whose devices have been waited for in vain.
    pub without_device: BTreeSet<VolumeId>,
    /// The etcd clusters that have data on this node.
    pub founded: BTreeSet<ClusterKey>,
    /// The member for which an attach was lately sent and not refused.
    pub claimed: Option<MemberName>,
    pub now: Timestamp,
}

impl AttachView {
    pub fn detach_command(&self, volume: &VolumeId) -> DetachCommand {
        DetachCommand {
            volume: volume.clone(),
            instance: self.instance.clone(),
            region: self.region.clone(),
        }
    }
}
