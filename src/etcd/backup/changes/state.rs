//! What the recorder reports.

use std::time::Duration;

use humantime::format_duration;
use jiff::Timestamp;

use crate::{
    etcd::client::Gap,
    reconcile::{Assessment, Condition},
};

/// The result of the recorder's last look.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamState {
    pub condition: StreamCondition,
    /// `None` if that is not known.
    pub exposure: Option<Exposure>,
}

/// What a disaster would lose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exposure {
    Nothing,
    WritesSince(Timestamp),
}

/// How the stream stands. Its text changes only when that does.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StreamCondition {
    #[error(
        "a disaster would lose up to {} of writes; any point since {since:.0} can be restored",
        format_duration(*interval)
    )]
    Current {
        interval: Duration,
        since: Timestamp,
    },
    #[error("for this node's member to serve")]
    NoMember,
    #[error("for the split to end, since nothing says which side is the cluster")]
    Split,
    #[error("for a backup that the stream of changes can start from")]
    NoBase,
    #[error(
        "for a new backup, since the stream has a gap after revision {revision}: {gap}; {loss}"
    )]
    Gap {
        revision: i64,
        gap: Gap,
        loss: Exposure,
    },
    #[error("for the stream to catch up; {0}")]
    Behind(Exposure),
    #[error("{}: {error}", loss.map_or("the stream cannot be checked".to_owned(), |it| it.to_string()))]
    Failed {
        error: String,
        loss: Option<Exposure>,
    },
}

impl std::fmt::Display for Exposure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Nothing => f.write_str("every write so far is stored"),
            Self::WritesSince(time) => {
                write!(f, "a disaster would lose the writes since {time:.0}")
            }
        }
    }
}

impl Condition for StreamCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Current { .. } => Assessment::Ok,
            Self::NoMember | Self::Split | Self::Behind(_) => Assessment::Waiting(None),
            Self::NoBase | Self::Gap { .. } => Assessment::waiting("see the backup row"),
            Self::Failed { .. } => Assessment::failed(
                "check that the backup store answers, has room and may be written; the agent then \
                 catches up, or takes a new backup",
            ),
        }
    }
}
