//! What the EBS loop does and waits for.

use jiff::Timestamp;

use crate::{
    model::{MemberName, VolumeId, join},
    reconcile::{Action, Assessment, Change, Condition},
};

#[derive(Debug, PartialEq)]
pub enum EbsAction {
    /// Tries the device names in turn.
    Attach {
        volume: VolumeId,
        member: MemberName,
        holds: String,
        device_names: Vec<String>,
    },
    Tag {
        volume: VolumeId,
        key: String,
        reason: &'static str,
    },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EbsCondition {
    #[error("it is the root disk of instance {0}")]
    RootDisk(String),
    #[error("it has Multi-Attach enabled, so attaching it would not keep other nodes off it")]
    MultiAttach,
    #[error("it has no k8s.io/etcd/<key> tag")]
    Untagged,
    #[error("{0}")]
    BadTag(String),
    #[error("volumes {} all claim {claim}", join(rivals, ", "))]
    Contested { claim: String, rivals: Vec<VolumeId> },
    #[error("it also claims {claim}, for which {chosen} is in use or pinned")]
    Outranked { claim: String, chosen: VolumeId },
    #[error("it is attached here, but belongs to member {theirs}, and this node is member {ours}")]
    OtherMember { theirs: MemberName, ours: MemberName, volume: VolumeId },
    #[error("for a free volume of cluster {cluster} in zone {zone}: {found}")]
    NoneFree { cluster: String, zone: String, found: String },
    #[error("for instance {0} to release it")]
    HeldElsewhere(String),
    #[error("for EC2 to make it available")]
    NotReady,
    #[error("for EC2 to attach it")]
    Attaching,
    #[error("it has been attaching for more than {minutes} min, since {since}")]
    StuckAttaching { volume: VolumeId, since: Timestamp, minutes: i64 },
    #[error("for EC2 to finish detaching it")]
    Detaching,
    #[error("for its other volumes to be attached first")]
    Queued,
    #[error("{0}")]
    PeersUnknown(String),
}

impl Action for EbsAction {
    fn describe(&self) -> Change {
        match self {
            Self::Attach { volume, holds, device_names, .. } => {
                let name = device_names.first().map(|name| format!(" as {name}")).unwrap_or_default();
                Change::new("attach", format!("attach {volume}{name}"), format!("it is free, and holds {holds}"))
                    .then("find its device, format it if it is new, mount it and start etcd")
            }
            Self::Tag { volume, key, reason } => Change::new("tag", format!("tag {volume} with {key}"), *reason),
        }
    }

    fn remedy(&self) -> String {
        "check the volume's state in EC2, and the instance role's permissions".to_owned()
    }
}

impl Condition for EbsCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::RootDisk(_) | Self::MultiAttach | Self::Untagged | Self::Outranked { .. } => {
                Assessment::Skipped(None)
            }
            Self::BadTag(_) => Assessment::blocked("correct the tag"),
            Self::Contested { .. } => {
                Assessment::blocked("remove the tag from the copies, or choose one with --pinned-volumes ID")
            }
            Self::OtherMember { volume, .. } | Self::StuckAttaching { volume, .. } => {
                Assessment::Blocked(format!("detach it: aws ec2 detach-volume --volume-id {volume}"))
            }
            Self::PeersUnknown(_) => Assessment::Unknown,
            _ => Assessment::Waiting(None),
        }
    }
}
