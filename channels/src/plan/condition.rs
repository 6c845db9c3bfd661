//! Why a channel or an addon is not simply up to date.

use std::fmt;

use jiff::Timestamp;

use crate::State;
use crate::object::ObjectId;
use crate::observe::live::PRUNE_ANNOTATION;

/// One finding about a channel or an addon.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    /// A file could not be read, verified or understood; nothing is touched.
    Refused(String),
    /// This file is still being downloaded.
    Downloading(String),
    /// The last attempt failed, and will be made again.
    Failed(String),
    /// An earlier job is still running.
    Applying,
    /// Something in the cluster could not be read.
    Unreadable {
        what: String,
        cause: String,
    },
    /// Nothing serves an object's kind. Once `overdue`, this is a failure.
    NeedsCrd {
        object: Box<ObjectId>,
        api_version: String,
        deadline: Timestamp,
        overdue: bool,
    },
    /// The aggregated API that may serve the object does not answer.
    GroupSilent(ObjectId),
    /// The object is being deleted, and can be created only after that.
    Terminating(ObjectId),
    /// It was installed from another of our channels, which cannot be read now.
    OtherChannel(String),
    /// Another process holds the Lease, and does the work.
    Standby {
        holder: String,
    },
    Paused {
        addon: String,
        until: Timestamp,
    },
    /// Someone keeps changing an object, so its repair is held back.
    Contested {
        object: Box<ObjectId>,
        editor: String,
        until: Timestamp,
    },
    /// The channel that this addon was installed from no longer lists it.
    LeftChannel(String),
    /// The channel lists it only for other Kubernetes versions.
    NoEntry,
    /// It was installed from `channel`, which has dropped it. `fallback` has another release.
    LeftOverride {
        channel: String,
        fallback: String,
    },
    /// Only kops ever applied it.
    NoInventory(String),
    /// An object has left the manifest, but is not pruned.
    Kept(ObjectId, KeepReason),
    Warning(String),
}

/// Why an object that left its manifest is not deleted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeepReason {
    /// No hash shows that the manifest is whole.
    Unverified,
    HoldsData,
    /// Its annotation forbids pruning.
    OptedOut,
    /// A namespace or CRD that would take a wanted object with it.
    StillUsed,
    /// This source could not be read, and may have the object.
    MayHaveMoved(String),
}

impl Condition {
    /// The state that this gives its subject: `Current` for a mere remark.
    pub fn state(&self) -> State {
        match self {
            Self::Refused(_) | Self::Failed(_) | Self::NeedsCrd { overdue: true, .. } => {
                State::Failed
            }
            Self::Unreadable { .. } => State::Unknown,
            Self::Downloading(_)
            | Self::Applying
            | Self::NeedsCrd { .. }
            | Self::GroupSilent(_)
            | Self::Terminating(_)
            | Self::OtherChannel(_)
            | Self::Standby { .. } => State::Waiting,
            Self::Paused { .. }
            | Self::Contested { .. }
            | Self::LeftChannel(_)
            | Self::LeftOverride { .. }
            | Self::NoEntry => State::Skipped,
            Self::Kept(..) | Self::NoInventory(_) | Self::Warning(_) => State::Current,
        }
    }

    /// When this ends by itself.
    pub fn expiry(&self) -> Option<Timestamp> {
        match self {
            Self::Paused { until, .. } | Self::Contested { until, .. } => Some(*until),
            _ => None,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(text) | Self::Failed(text) | Self::Warning(text) => f.write_str(text),
            Self::Downloading(location) => write!(f, "for the download of {location}"),
            Self::Applying => write!(f, "for the API server to accept its objects"),
            Self::Unreadable { what, cause } => write!(f, "could not check {what}: {cause}"),
            Self::NeedsCrd {
                object,
                api_version,
                deadline,
                overdue: false,
            } => {
                write!(
                    f,
                    "until {deadline:.0} for a CRD that serves {object} as {api_version}"
                )
            }
            Self::NeedsCrd {
                object,
                api_version,
                ..
            } => {
                write!(
                    f,
                    "nothing serves {object} as {api_version}: install its CRD, \
                     or correct its kind and apiVersion"
                )
            }
            Self::GroupSilent(object) => write!(
                f,
                "for the aggregated API {}, to apply {object}",
                object.kind.group
            ),
            Self::Terminating(object) => {
                write!(f, "for the deletion of {object} to end, to create it again")
            }
            Self::OtherChannel(channel) => write!(f, "for {channel}, which it was installed from"),
            Self::Standby { holder } => {
                write!(f, "for {holder}, which holds the lease, to apply it")
            }
            Self::Paused { addon, until } => write!(
                f,
                "paused until {until:.0}; to end that: channels resume {addon}"
            ),
            Self::Contested {
                object,
                editor,
                until,
            } => {
                write!(
                    f,
                    "{editor} keeps changing {object}; next repair at {until:.0}. If it should, \
                     drop the field from the manifest"
                )
            }
            Self::LeftChannel(addon) => {
                write!(
                    f,
                    "no longer in its channel; to remove it: channels delete addon {addon} --yes"
                )
            }
            Self::LeftOverride { channel, fallback } => {
                write!(
                    f,
                    "no longer in {channel}; to go back to the other release: \
                     channels apply channel {fallback} --yes"
                )
            }
            Self::NoEntry => write!(
                f,
                "its channel has no entry for this Kubernetes version, so it is left as it is"
            ),
            Self::NoInventory(addon) => {
                write!(
                    f,
                    "it has no inventory, so its objects stay; \
                     kops labels them addon.kops.k8s.io/name={addon}"
                )
            }
            Self::Kept(object, reason) => write!(f, "{object} is kept: {reason}"),
        }
    }
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unverified => {
                write!(
                    f,
                    "with no SHA-256 as manifestHash, the manifest may just be cut short; \
                     add one to prune"
                )
            }
            Self::HoldsData => write!(
                f,
                "it may hold data; to prune it, annotate it {PRUNE_ANNOTATION}=true"
            ),
            Self::OptedOut => write!(f, "its annotation {PRUNE_ANNOTATION} says so"),
            Self::StillUsed => write!(f, "it holds objects that an addon has, or that are kept"),
            Self::MayHaveMoved(source) => {
                write!(f, "it may have moved to {source}, which cannot be read")
            }
        }
    }
}
