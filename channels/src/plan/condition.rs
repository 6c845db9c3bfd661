//! Why a channel or an addon is not simply up to date.

use std::fmt;

use jiff::Timestamp;

use crate::State;
use crate::object::ObjectId;
use crate::observe::live::PRUNE_ANNOTATION;
use crate::state::history::Rollback;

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
        /// The `apiVersion` in which the kind is served.
        served_as: Option<Box<str>>,
        deadline: Timestamp,
        overdue: bool,
    },
    /// The aggregated API that may serve the object does not answer.
    GroupSilent(ObjectId),
    /// The object is being deleted, and can be created only after that.
    Terminating(ObjectId),
    /// A pruned object has not gone yet.
    Finalizing {
        object: Box<ObjectId>,
        finalizer: Option<Box<str>>,
    },
    /// An addon that is being removed has an object which pods still need.
    InUse(Box<ObjectId>),
    /// An addon in its `dependsOn` is not healthy.
    Dependency {
        addon: String,
        why: String,
    },
    /// This addon in its `dependsOn` is rolled back, so it stays at the release that it has.
    DependencyRolledBack(String),
    /// It runs an earlier release than its channel names.
    RolledBack {
        addon: String,
        rollback: Rollback,
    },
    /// It will be rolled back then, if it is still failing.
    RollbackDue {
        to: String,
        at: Timestamp,
    },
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
    Kept(Box<ObjectId>, KeepReason),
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
    /// A rollback deletes nothing that may lead to data.
    RolledBack,
    /// This pod names it.
    InUse(String),
    /// The pods could not be listed, for this reason.
    MayBeInUse(String),
    /// This object must have gone first.
    After(String),
}

impl KeepReason {
    /// Whether the object will be pruned without anyone's help.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::InUse(_) | Self::MayBeInUse(_) | Self::After(_))
    }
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
            | Self::Finalizing { .. }
            | Self::InUse(_)
            | Self::Dependency { .. }
            | Self::OtherChannel(_)
            | Self::Standby { .. } => State::Waiting,
            Self::Paused { .. }
            | Self::Contested { .. }
            | Self::LeftChannel(_)
            | Self::RolledBack { .. }
            | Self::DependencyRolledBack(_)
            | Self::LeftOverride { .. }
            | Self::NoEntry => State::Skipped,
            Self::Kept(..) | Self::NoInventory(_) | Self::RollbackDue { .. } | Self::Warning(_) => {
                State::Current
            }
        }
    }

    /// Whether it rests on something that no watch would report a change of.
    pub fn needs_polling(&self) -> bool {
        matches!(
            self,
            Self::Unreadable { .. }
                | Self::NeedsCrd { .. }
                | Self::GroupSilent(_)
                | Self::Applying
                | Self::Kept(_, KeepReason::MayBeInUse(_))
        )
    }

    /// When this ends by itself.
    pub fn expiry(&self) -> Option<Timestamp> {
        match self {
            Self::Paused { until, .. } | Self::Contested { until, .. } => Some(*until),
            Self::RollbackDue { at, .. } => Some(*at),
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
                ..
            } => {
                write!(
                    f,
                    "until {deadline:.0} for a CRD that serves {object} as {api_version}"
                )
            }
            Self::NeedsCrd {
                object,
                api_version,
                served_as,
                ..
            } => {
                write!(f, "nothing serves {object} as {api_version}: ")?;
                match (served_as, object.kind.is_built_in()) {
                    (Some(other), true) => write!(
                        f,
                        "that version is retired, or not enabled; its successor here is {other}"
                    ),
                    (Some(other), false) => write!(f, "its CRD serves {other}"),
                    (None, true) if object.kind.name == "PodSecurityPolicy" => write!(
                        f,
                        "that kind is retired; its successor is Pod Security Admission, set by labels on namespaces"
                    ),
                    (None, true) => write!(f, "that kind is retired, not enabled, or misspelt"),
                    (None, false) => {
                        write!(f, "install its CRD, or correct its kind and apiVersion")
                    }
                }
            }
            Self::Finalizing {
                object,
                finalizer: Some(finalizer),
            } => write!(
                f,
                "for {object} to go, which has the finalizer {finalizer}; if its controller is gone for good, remove that"
            ),
            Self::Finalizing { object, .. } => write!(f, "for {object} to go, with its objects"),
            Self::InUse(object) => write!(
                f,
                "for the pods that use {object} to end; to keep it, annotate it {PRUNE_ANNOTATION}=false"
            ),
            Self::Dependency { addon, why } => write!(f, "for addon {addon} to be healthy: {why}"),
            Self::RolledBack {
                addon,
                rollback:
                    Rollback {
                        from,
                        to,
                        at,
                        automatic,
                    },
            } => {
                let how = if *automatic {
                    "by itself"
                } else {
                    "on request"
                };
                write!(
                    f,
                    "rolled back {how} from release {from} to {to} at {at:.0}, until its channel names a new one; to try {from} again: channels rollback {addon} --to {from} --yes"
                )
            }
            Self::DependencyRolledBack(addon) => write!(
                f,
                "not updated while addon {addon}, which it depends on, is rolled back"
            ),
            Self::RollbackDue { to, at } => {
                write!(f, "if it is still failing at {at:.0}, it goes back to {to}")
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
            Self::RolledBack => write!(
                f,
                "it may hold data, or lead to some, and a rollback deletes none"
            ),
            Self::InUse(pod) => write!(f, "{pod} still uses it, so it is pruned later"),
            Self::MayBeInUse(cause) => write!(f, "pods may still use it: {cause}"),
            Self::After(object) => write!(f, "it is deleted after {object} has gone"),
            Self::OptedOut => write!(f, "its annotation {PRUNE_ANNOTATION} says so"),
            Self::StillUsed => write!(f, "it holds objects that an addon has, or that are kept"),
            Self::MayHaveMoved(source) => {
                write!(f, "it may have moved to {source}, which cannot be read")
            }
        }
    }
}
