//! What the EBS loop does and waits for.

use std::fmt;

use jiff::Timestamp;

use crate::{
    model::{MemberName, VolumeId, join},
    reconcile::{Action, Assessment, Change, Condition},
};

#[derive(Debug, PartialEq)]
pub enum AttachAction {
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
pub enum AttachCondition {
    #[error("it is the root disk of instance {0}")]
    RootDisk(String),
    #[error("it has Multi-Attach enabled, so attaching it would not keep other nodes off it")]
    MultiAttach,
    #[error("it has no k8s.io/etcd/<key> tag")]
    Untagged,
    #[error("{0}")]
    BadTag(String),
    #[error("volumes {} all claim {claim}", join(rivals, ", "))]
    Contested {
        claim: String,
        rivals: Vec<VolumeId>,
    },
    #[error("it also claims {claim}, for which {chosen} is in use or pinned")]
    Outranked { claim: String, chosen: VolumeId },
    #[error("it is attached here, but belongs to member {theirs}, and this node is member {ours}")]
    OtherMember {
        theirs: MemberName,
        ours: MemberName,
        detach: DetachCommand,
    },
    #[error("for a free volume of cluster {cluster} in zone {zone}: {found}")]
    NoneFree {
        cluster: String,
        zone: String,
        found: String,
    },
    #[error("for instance {0} to release it")]
    HeldElsewhere(String),
    #[error("for EC2 to make it available")]
    NotReady,
    #[error("for EC2 to attach it")]
    Attaching,
    #[error("it has been attaching for more than {minutes} min, since {since}")]
    StuckAttaching {
        since: Timestamp,
        minutes: i64,
        detach: DetachCommand,
    },
    #[error("EC2 calls it attached, but this node has no device for it")]
    NoDevice(DetachCommand),
    #[error("for EC2 to finish detaching it")]
    Detaching,
    #[error("for its other volumes to be attached first")]
    Queued,
    #[error("{0}")]
    PeersUnknown(String),
}

/// It names the region, so that it works from anywhere. It names the instance, so that it does no harm when it is
/// typed after the volume has moved on.
#[derive(Debug, PartialEq)]
pub struct DetachCommand {
    pub volume: VolumeId,
    pub instance: String,
    pub region: String,
}

impl fmt::Display for DetachCommand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            volume,
            instance,
            region,
        } = self;
        write!(
            f,
            "aws ec2 detach-volume --volume-id {volume} --instance-id {instance} --region {region}"
        )
    }
}

impl Action for AttachAction {
    fn describe(&self) -> Change {
        match self {
            Self::Attach {
                volume,
                holds,
                device_names,
                ..
            } => {
                let name = device_names
                    .first()
                    .map(|name| format!(" as {name}"))
                    .unwrap_or_default();
                Change::new(
                    "attach",
                    format!("attach {volume}{name}"),
                    format!("it is free, and holds {holds}"),
                )
                .then("find its device, format it if it is new, mount it and start etcd")
            }
            Self::Tag {
                volume,
                key,
                reason,
            } => Change::new("tag", format!("tag {volume} with {key}"), *reason),
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::Attach { .. } => {
                "allow the instance's role ec2:AttachVolume, and the use of the volume's KMS key; \
                                    if the instance has no room for another volume, detach one"
                    .to_owned()
            }
            Self::Tag { .. } => {
                "allow the instance's role ec2:CreateTags on the cluster's volumes".to_owned()
            }
        }
    }
}

impl Condition for AttachCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::RootDisk(_) | Self::MultiAttach | Self::Untagged | Self::Outranked { .. } => {
                Assessment::Skipped(None)
            }
            Self::BadTag(_) => Assessment::blocked(
                "replace that tag with one such as k8s.io/etcd/main = a/a,b,c: this volume's member, then all members",
            ),
            Self::Contested { .. } => Assessment::blocked(
                "remove the k8s.io/etcd/<key> tags from the copies, or restart the agent with --pinned-volumes ID",
            ),
            Self::OtherMember { detach, .. } => Assessment::blocked(format!(
                "if its tag is wrong, correct that; otherwise see that it is not mounted, and detach it: {detach}"
            )),
            // Nothing on this node can be writing to it, so forcing loses nothing.
            Self::StuckAttaching { detach, .. } | Self::NoDevice(detach) => Assessment::blocked(
                format!("detach it, and kubeboot attaches it again: {detach} --force"),
            ),
            Self::PeersUnknown(_) => Assessment::Unknown,
            Self::NoneFree { .. }
            | Self::HeldElsewhere(_)
            | Self::NotReady
            | Self::Attaching
            | Self::Detaching
            | Self::Queued => Assessment::Waiting(None),
        }
    }
}
