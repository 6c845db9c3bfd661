//! What `decide` gives: one step to take, or else the member's status.

use super::MemberStatus;
use crate::{
    etcd::state::{Id, Provenance, Record},
    model::MemberName,
};

/// One change, to our own volume or to the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Record(RecordUpdate),
    Membership(MembershipChange),
}

/// Replaces our record, provided that it is still the one that was observed.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordUpdate {
    pub record: Box<Record>,
    /// What the step does, for the log and the dry run.
    pub summary: String,
    /// Why it is taken.
    pub reason: String,
    /// Whatever the data directory holds is moved aside first.
    pub fresh_start: bool,
    /// If given, it is written before the record.
    pub provenance: Option<Box<Provenance>>,
}

/// A request to etcd.
#[derive(Clone, Debug, PartialEq)]
pub enum MembershipChange {
    /// Adds a member that has no vote yet.
    AddLearner { member: MemberName },
    /// Makes a learner a voter.
    Promote { member: MemberName, id: Id },
    /// Removes a voter or a learner.
    Remove {
        member: MemberName,
        id: Id,
        reason: String,
    },
    /// Asks the leader `from` to hand over to `to`, whose ID is `id`.
    MoveLeader {
        from: MemberName,
        to: MemberName,
        id: Id,
        reason: &'static str,
    },
    /// Disarms CORRUPT for a member that has left.
    Disarm { id: Id },
}

impl Step {
    /// Stores `record`, and leaves the data alone.
    pub fn store(record: Record, summary: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Record(RecordUpdate::new(record, summary, reason))
    }

    /// Like `store`, after moving aside whatever the data directory holds.
    pub fn start(record: Record, summary: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Record(RecordUpdate {
            fresh_start: true,
            ..RecordUpdate::new(record, summary, reason)
        })
    }

    /// Makes a change of the record write this provenance too.
    pub fn with_provenance(mut self, provenance: Provenance) -> Self {
        if let Self::Record(update) = &mut self {
            update.provenance = Some(provenance.into());
        }
        self
    }

    /// What the step does, for the log and the dry run.
    pub fn summary(&self) -> String {
        match self {
            Self::Record(update) => update.summary.clone(),
            Self::Membership(change) => change.summary(),
        }
    }

    /// Why the step is taken.
    pub fn reason(&self) -> &str {
        match self {
            Self::Record(update) => &update.reason,
            Self::Membership(change) => change.reason(),
        }
    }
}

impl RecordUpdate {
    fn new(record: Record, summary: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            record: Box::new(record),
            summary: summary.into(),
            reason: reason.into(),
            fresh_start: false,
            provenance: None,
        }
    }
}

impl MembershipChange {
    /// Its name in JSON, Events and metrics.
    pub fn action(&self) -> &'static str {
        match self {
            Self::AddLearner { .. } => "add-learner",
            Self::Promote { .. } => "promote",
            Self::Remove { .. } => "remove-member",
            Self::MoveLeader { .. } => "move-leader",
            Self::Disarm { .. } => "disarm",
        }
    }

    pub fn summary(&self) -> String {
        match self {
            Self::AddLearner { member } => format!("add {member} as a learner"),
            Self::Promote { member, id } => format!("promote learner {member} ({id})"),
            Self::Remove { member, id, .. } => format!("remove member {member} ({id})"),
            Self::MoveLeader { from, to, .. } => format!("move the leadership from {from} to {to}"),
            Self::Disarm { id } => format!("disarm the CORRUPT alarm of member {id}"),
        }
    }

    pub fn reason(&self) -> &str {
        match self {
            Self::AddLearner { .. } => "it is listed, and ready to join",
            Self::Promote { .. } => "it has caught up",
            Self::Remove { reason, .. } => reason,
            Self::MoveLeader { reason, .. } => reason,
            Self::Disarm { .. } => "that member has left, and the others agree by hash",
        }
    }
}

/// The result of one pass of `decide`.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// Take this step, and then look again.
    Do(Step),
    /// There is no step to take now.
    Status(MemberStatus),
}

impl From<Step> for Decision {
    fn from(step: Step) -> Self {
        Self::Do(step)
    }
}

impl From<MembershipChange> for Decision {
    fn from(change: MembershipChange) -> Self {
        Self::Do(Step::Membership(change))
    }
}

impl From<MemberStatus> for Decision {
    fn from(status: MemberStatus) -> Self {
        Self::Status(status)
    }
}
