//! What a cloud says about a volume, in terms that name no cloud.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{ClusterKey, DnsName, HostPath, MemberName, MemberSpec, VolumeId, names::is_word};

/// This machine's place in its cloud.
#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    pub zone: String,
    /// On Azure it is the resource group, which commands need in its place.
    #[allow(dead_code, reason = "only adapters read it, and a build may have none")]
    pub region: String,
}

/// What a volume's labels say of one etcd cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberClaim {
    pub member: MemberName,
    /// All of the cluster's members, where the labels list them. Never make this list from the
    /// volumes that a cloud returns: one may not exist yet, or be missing from a page.
    pub members: Option<BTreeSet<MemberName>>,
}

impl MemberClaim {
    /// `None` without a member list.
    pub fn spec(&self) -> Option<MemberSpec> {
        Some(MemberSpec {
            member: self.member.clone(),
            members: self.members.clone()?,
        })
    }
}

impl From<MemberSpec> for MemberClaim {
    fn from(spec: MemberSpec) -> Self {
        Self {
            member: spec.member,
            members: Some(spec.members),
        }
    }
}

/// A label that kubeboot puts on a volume. Its presence forbids something. Its absence proves
/// little, since `kops update cluster` removes it on most clouds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Marker {
    /// The volume has held a filesystem.
    Formatted,
    /// The volume has held a member of this etcd cluster.
    Founded(ClusterKey),
}

/// One way to recognise a volume's block device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(
    dead_code,
    reason = "only adapters make some, and a build may have none"
)]
pub enum DeviceHint {
    /// The serial of an NVMe disk, with any hyphens left out.
    NvmeSerial(String),
    /// The name that the hypervisor was asked to use. It does not count as an alias of an NVMe
    /// disk, since such a disk is known by its serial.
    RequestedName(HostPath),
    /// A link of udev's that holds the volume's ID.
    IdLink(HostPath),
    /// A link of udev's that holds a LUN or a name, which the next disk may take.
    SlotLink(HostPath),
}

impl DeviceHint {
    /// Where udev links disks by their serials.
    pub const BY_ID: &str = "/dev/disk/by-id";

    /// The path of a link there. `None` if the name would lead elsewhere.
    #[allow(dead_code, reason = "only adapters call it, and a build may have none")]
    pub fn by_id(name: &str) -> Option<HostPath> {
        is_word(name, 255, "-_.").then(|| HostPath::new(Self::BY_ID).join(name))
    }

    /// Whether it says only where a disk is plugged in, and not which disk that is.
    pub fn is_slot(&self) -> bool {
        matches!(self, Self::RequestedName(_) | Self::SlotLink(_))
    }
}

/// What a volume was made from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(
    dead_code,
    reason = "only adapters make some, and a build may have none"
)]
pub enum Origin {
    /// The cloud says that it was created empty.
    Empty,
    /// A copy of this, such as `snapshot snap-0123`.
    CopyOf(String),
    /// Nothing says whether it is a copy.
    Unreported,
}

/// How a volume reads before anything is written to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// The safe choice for an adapter that does not know.
    Zeros,
    /// It may be encrypted below the device, so that unwritten blocks decrypt to noise.
    #[allow(dead_code, reason = "only adapters make it, and a build may have none")]
    ZerosOrNoise,
}

/// The evidence, apart from a volume's own bytes, of whether it is new.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    pub origin: Origin,
    pub new_disk_reads_as: Fill,
    /// It has [`Marker::Formatted`].
    pub marked_formatted: bool,
}

impl History {
    /// For a disk of which nothing is known, as on metal.
    pub const UNKNOWN: Self = Self {
        origin: Origin::Unreported,
        new_disk_reads_as: Fill::Zeros,
        marked_formatted: false,
    };
}

/// A cloud's volume that this node holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudDisk {
    /// To be tried in order.
    pub device_hints: Vec<DeviceHint>,
    /// The cloud calls the attachment complete, so the hints include the attachment's own.
    pub is_attached: bool,
    pub history: History,
    /// Its members in the clusters whose member list is not known just now.
    pub claims_without_list: BTreeMap<ClusterKey, MemberName>,
    pub wording: &'static dyn CloudWording,
}

/// A cloud's own terms and commands, for messages and remedies. Nothing is decided from them.
pub trait CloudWording: fmt::Debug + Send + Sync {
    /// The service that attaches volumes, such as `EC2`.
    fn service(&self) -> &'static str;

    /// The feature that lets several instances attach one volume.
    fn sharing_feature(&self) -> &'static str;

    /// The label that assigns a volume to a member, with a placeholder for the cluster key.
    fn claim_label(&self) -> &'static str;

    /// The labels without which a volume is not one of this cluster's.
    fn required_labels(&self, cluster: &DnsName) -> String;

    /// The label that stands for `marker`.
    fn marker_label(&self, marker: &Marker) -> String;

    /// What to do about a claim that cannot be decoded.
    fn bad_claim_remedy(&self) -> &'static str;

    /// What to do when attaching keeps failing.
    fn attach_remedy(&self) -> &'static str;

    /// What to do when writing a marker keeps failing.
    fn mark_remedy(&self) -> &'static str;

    /// How to take a volume out of the cluster, up to the words that name the volume.
    fn disown_remedy(&self) -> &'static str;

    /// It must work from any machine, and do no harm once the volume has moved on.
    fn detach_command(&self, volume: &VolumeId, from: &Instance) -> String;

    /// The same for an attachment that is stuck.
    fn force_detach_command(&self, volume: &VolumeId, from: &Instance) -> String;

    /// Assigns the volume to the member in `spec`.
    fn set_claim_command(&self, volume: &VolumeId, key: &ClusterKey, spec: &MemberSpec) -> String;

    /// Removes the volume's claim to a member of the cluster `key`.
    fn remove_claim_command(&self, volume: &VolumeId, key: &ClusterKey) -> String;
}

/// Each cloud has one wording.
impl PartialEq for dyn CloudWording {
    fn eq(&self, other: &Self) -> bool {
        self.service() == other.service()
    }
}

impl Eq for dyn CloudWording {}

/// A made-up cloud for tests.
#[cfg(test)]
mod sample {
    use super::*;

    impl CloudDisk {
        /// Created empty on a cloud whose new volumes may read as noise.
        pub fn sample() -> Self {
            Self {
                device_hints: Vec::new(),
                is_attached: false,
                history: History {
                    origin: Origin::Empty,
                    new_disk_reads_as: Fill::ZerosOrNoise,
                    marked_formatted: false,
                },
                claims_without_list: BTreeMap::new(),
                wording: &SampleWording,
            }
        }
    }

    /// Each text is short, and unlike any real cloud's.
    #[derive(Debug)]
    struct SampleWording;

    impl CloudWording for SampleWording {
        fn service(&self) -> &'static str {
            "the cloud"
        }

        fn sharing_feature(&self) -> &'static str {
            "sharing"
        }

        fn claim_label(&self) -> &'static str {
            "claim-<key>"
        }

        fn required_labels(&self, cluster: &DnsName) -> String {
            format!("cluster-{cluster}")
        }

        fn marker_label(&self, marker: &Marker) -> String {
            match marker {
                Marker::Formatted => "formatted".to_owned(),
                Marker::Founded(key) => format!("founded-{key}"),
            }
        }

        fn bad_claim_remedy(&self) -> &'static str {
            "correct it"
        }

        fn attach_remedy(&self) -> &'static str {
            "allow attaching"
        }

        fn mark_remedy(&self) -> &'static str {
            "allow labelling"
        }

        fn disown_remedy(&self) -> &'static str {
            "delete the labels"
        }

        fn detach_command(&self, volume: &VolumeId, _: &Instance) -> String {
            format!("detach {volume}")
        }

        fn force_detach_command(&self, volume: &VolumeId, _: &Instance) -> String {
            format!("force-detach {volume}")
        }

        fn set_claim_command(&self, id: &VolumeId, key: &ClusterKey, spec: &MemberSpec) -> String {
            format!("label {id} {key} {spec}")
        }

        fn remove_claim_command(&self, volume: &VolumeId, key: &ClusterKey) -> String {
            format!("unlabel {volume} {key}")
        }
    }
}
