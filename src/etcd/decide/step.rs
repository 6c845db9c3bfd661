//! What the cluster planner decides: at most one step, and the member's state.

use super::MemberStatus;
use crate::{
    etcd::state::{Id, Provenance, Record},
    model::MemberName,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Replaces our record, provided that it is still the one that was observed.
    Store {
        record: Box<Record>,
        summary: String,
        reason: String,
        fresh_start: bool,
        /// Is written first, if given.
        provenance: Option<Box<Provenance>>,
    },
    AddLearner {
        member: MemberName,
    },
    Promote {
        member: MemberName,
        id: Id,
    },
    Remove {
        member: MemberName,
        id: Id,
        reason: String,
    },
    MoveLeader {
        from: MemberName,
        to: MemberName,
        id: Id,
        reason: &'static str,
    },
    /// Disarms CORRUPT for a member that has left.
    Disarm {
        id: Id,
    },
}

impl Step {
    pub fn store(record: Record, summary: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Store {
            record: Box::new(record),
            summary: summary.into(),
            reason: reason.into(),
            fresh_start: false,
            provenance: None,
        }
    }

    /// Like `store`, after moving aside whatever the data directory holds.
    pub fn start(record: Record, summary: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Store {
            record: Box::new(record),
            summary: summary.into(),
            reason: reason.into(),
            fresh_start: true,
            provenance: None,
        }
    }

    pub fn with_provenance(mut self, new: Provenance) -> Self {
        if let Self::Store { provenance, .. } = &mut self {
            *provenance = Some(new.into());
        }
        self
    }

    pub fn reason(&self) -> &str {
        match self {
            Self::Store { reason, .. } | Self::Remove { reason, .. } => reason,
            Self::AddLearner { .. } => "it is listed, and ready to join",
            Self::Promote { .. } => "it has caught up",
            Self::MoveLeader { reason, .. } => reason,
            Self::Disarm { .. } => "that member has left, and the others agree by hash",
        }
    }

    pub fn summary(&self) -> String {
        match self {
            Self::Store { summary, .. } => summary.clone(),
            Self::AddLearner { member } => format!("add {member} as a learner"),
            Self::Promote { member, id } => format!("promote learner {member} ({id})"),
            Self::Remove { member, id, .. } => format!("remove member {member} ({id})"),
            Self::MoveLeader { from, to, .. } => format!("move the leadership from {from} to {to}"),
            Self::Disarm { id } => format!("disarm the CORRUPT alarm of member {id}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Do(Step),
    Stand(MemberStatus),
}

impl Decision {
    pub fn step(&self) -> Option<&Step> {
        match self {
            Self::Do(step) => Some(step),
            Self::Stand(_) => None,
        }
    }
}

impl From<Step> for Decision {
    fn from(step: Step) -> Self {
        Self::Do(step)
    }
}

impl From<MemberStatus> for Decision {
    fn from(standing: MemberStatus) -> Self {
        Self::Stand(standing)
    }
}
