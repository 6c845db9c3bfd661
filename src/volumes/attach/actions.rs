//! What the attach loop does and waits for.

use jiff::Timestamp;

use crate::{
    model::{CloudWording, ClusterKey, Marker, MemberName, VolumeId, join},
    reconcile::{Action, Assessment, Change, Condition},
};

const LIST_REMEDY: &str = "name every member in --etcd-members, and restart the agent; \
                           or, under kops, run `kops update cluster --yes`";

/// A request to the cloud about one volume.
#[derive(Debug, PartialEq)]
pub struct AttachAction {
    pub volume: VolumeId,
    /// The API's own name for the volume.
    pub handle: String,
    pub request: Request,
    pub wording: &'static dyn CloudWording,
}

/// What the cloud is asked to do.
#[derive(Debug, PartialEq)]
pub enum Request {
    Attach {
        member: MemberName,
        /// The volume's claims, in words.
        holds: String,
        /// To be tried in turn.
        slots: Vec<String>,
    },
    Mark(Marker),
}

/// Why a volume is not used, or not yet. A `service` is the cloud's, such as `EC2`.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AttachCondition {
    #[error("it is the root disk of instance {0}")]
    RootDisk(String),
    #[error("it has {feature} enabled, so attaching it would not keep other nodes off it")]
    Shareable { feature: &'static str },
    #[error("it has no {label} tag")]
    Untagged { label: &'static str },
    #[error("{problem}")]
    BadTag {
        problem: String,
        remedy: &'static str,
    },
    #[error("for the member list of etcd cluster {0}, which the volume's tags do not give: {1}")]
    NoMemberList(ClusterKey, String),
    #[error("the member list of etcd cluster {0} stays as it is on the volume: {1}")]
    MemberListKept(ClusterKey, String),
    #[error("it is for member {0}, which etcdMembers does not name")]
    NotListed(MemberName),
    #[error("volumes {} all claim {claim}", join(rivals, ", "))]
    Contested {
        claim: String,
        rivals: Vec<VolumeId>,
        label: &'static str,
    },
    #[error("it also claims {claim}, for which {chosen} is in use or pinned")]
    Outranked { claim: String, chosen: VolumeId },
    #[error("it is attached here, but belongs to member {theirs}, and this node is member {ours}")]
    OtherMember {
        theirs: MemberName,
        ours: MemberName,
        detach: String,
    },
    #[error("for a free volume of cluster {cluster} in zone {zone}: {found}")]
    NoneFree {
        cluster: String,
        zone: String,
        found: String,
    },
    #[error("for instance {0} to release it")]
    HeldElsewhere(String),
    #[error("for {service} to make it available")]
    NotReady { service: &'static str },
    #[error("for {service} to attach it")]
    Attaching { service: &'static str },
    #[error("it has been attaching for more than {minutes} min, since {since}")]
    StuckAttaching {
        since: Timestamp,
        minutes: i64,
        force_detach: String,
    },
    #[error("{service} calls it attached, but this node has no device for it")]
    NoDevice {
        service: &'static str,
        force_detach: String,
    },
    #[error("for {service} to finish detaching it")]
    Detaching { service: &'static str },
    #[error("for its other volumes to be attached first")]
    Queued,
    #[error("{0}")]
    PeersUnknown(String),
    #[error("it lacks the tags that would guard it: {why}")]
    Unmarked { why: String, remedy: &'static str },
}

impl Action for AttachAction {
    fn describe(&self) -> Change {
        let volume = &self.volume;
        match &self.request {
            Request::Attach { holds, slots, .. } => {
                let summary = match slots.first() {
                    Some(slot) => format!("attach {volume} as {slot}"),
                    None => format!("attach {volume}"),
                };
                Change::new("attach", summary, format!("it is free, and holds {holds}"))
                    .then("find its device, format it if it is new, mount it and start etcd")
            }
            Request::Mark(marker) => {
                let label = self.wording.marker_label(marker);
                let reason = match marker {
                    Marker::Formatted => "so that it is never taken for a new volume",
                    Marker::Founded(_) => "so that blank disks never lead to a second cluster",
                };
                Change::new("tag", format!("tag {volume} with {label}"), reason)
            }
        }
    }

    fn remedy(&self) -> String {
        match self.request {
            Request::Attach { .. } => self.wording.attach_remedy().to_owned(),
            Request::Mark(_) => self.wording.mark_remedy().to_owned(),
        }
    }
}

impl Condition for AttachCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::RootDisk(_)
            | Self::Shareable { .. }
            | Self::Untagged { .. }
            | Self::NotListed(_)
            | Self::Outranked { .. } => Assessment::Skipped(None),
            Self::BadTag { remedy, .. } => Assessment::blocked(*remedy),
            Self::Contested { label, .. } => Assessment::blocked(format!(
                "remove the {label} tags from the copies, \
                 or restart the agent with --pinned-volumes ID"
            )),
            Self::OtherMember { detach, .. } => Assessment::blocked(format!(
                "if its tag is wrong, correct that; \
                 otherwise see that it is not mounted, and detach it: {detach}"
            )),
            // Nothing on this node can be writing to it, so forcing loses nothing.
            Self::StuckAttaching { force_detach, .. } | Self::NoDevice { force_detach, .. } => {
                Assessment::blocked(format!(
                    "detach it, and kubeboot attaches it again: {force_detach}"
                ))
            }
            Self::PeersUnknown(_) => Assessment::Unknown,
            Self::Unmarked { remedy, .. } => {
                Assessment::skipped(format!("{remedy}; or set --volume-tags=false"))
            }
            Self::NoMemberList(..) => Assessment::Waiting(Some(LIST_REMEDY.to_owned())),
            Self::MemberListKept(..) => Assessment::skipped(LIST_REMEDY),
            Self::NoneFree { .. }
            | Self::HeldElsewhere(_)
            | Self::NotReady { .. }
            | Self::Attaching { .. }
            | Self::Detaching { .. }
            | Self::Queued => Assessment::Waiting(None),
        }
    }
}
