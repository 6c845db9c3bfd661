//! A cloud's volumes, as its adapter reports them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::{ClusterKey, DeviceHint, Fill, Marker, MemberClaim, Origin, VolumeId};

/// One answer to the question which volumes a cluster has.
#[derive(Clone, Debug)]
pub struct VolumeList {
    /// In the order of their IDs.
    pub volumes: Vec<CloudVolume>,
    /// The device names or LUNs that an attach may ask for, best first. Empty on a cloud that
    /// picks one itself.
    pub free_slots: Vec<String>,
}

/// One of the cluster's volumes, with its labels decoded.
#[derive(Clone, Debug)]
pub struct CloudVolume {
    /// Short and safe in a path.
    pub id: VolumeId,
    /// The API's own name for it, which need not be either.
    pub handle: String,
    /// This instance may attach it: it is in the same zone and, on some clouds, the same group.
    pub is_in_reach: bool,
    /// The members that it is meant for. An error names the label that cannot be decoded.
    pub claims: Result<BTreeMap<ClusterKey, MemberClaim>, String>,
    pub markers: BTreeSet<Marker>,
    pub origin: Origin,
    pub new_disk_reads_as: Fill,
    /// Several instances may attach it at once, so attaching it is no lock.
    pub is_shareable: bool,
    /// False while it is being created, is reserved, or is in error.
    pub is_ready: bool,
    /// Those that identify the volume itself, however it is attached.
    pub device_hints: Vec<DeviceHint>,
    pub attachments: Vec<Attachment>,
}

impl CloudVolume {
    pub fn attachment_to(&self, instance: &str) -> Option<&Attachment> {
        self.attachments
            .iter()
            .find(|attachment| attachment.instance == instance)
    }

    /// The volume's own hints, then those of `attachment`.
    pub fn hints_with(&self, attachment: Option<&Attachment>) -> Vec<DeviceHint> {
        let mut hints = self.device_hints.clone();
        if let Some(attachment) = attachment {
            hints.extend_from_slice(&attachment.device_hints);
        }
        hints
    }
}

/// A volume's attachment to one instance.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub instance: String,
    pub state: AttachmentState,
    pub since: Option<Timestamp>,
    /// The instance boots from it.
    pub is_root: bool,
    /// The cloud deletes the volume when the instance ends.
    pub dies_with_instance: bool,
    /// Those that follow from its slot. Until it is complete, they may lead to another disk.
    pub device_hints: Vec<DeviceHint>,
}

impl Attachment {
    /// A complete one, of which nothing else is known.
    pub fn to(instance: String) -> Self {
        Self {
            instance,
            state: AttachmentState::Attached,
            since: None,
            is_root: false,
            dies_with_instance: false,
            device_hints: Vec::new(),
        }
    }
}

/// How far an attachment has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachmentState {
    Attaching,
    Attached,
    Detaching,
}
