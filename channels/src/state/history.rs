//! An addon's last releases, how each fared, and whether one has been rolled back.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Inventory, Record};
use crate::format::entry::Nodes;

const KEPT_RELEASES: usize = 5;
const MAX_REASON: usize = 500;

/// What an addon's sheet says of its past.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct History {
    /// The oldest first.
    pub releases: Vec<Release>,
    /// The last one. It holds only while the release that it left is the newest.
    pub rollback: Option<Rollback>,
}

/// One release that a channel has named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Release {
    pub number: u32,
    pub record: Record,
    pub content_hash: String,
    pub verified: bool,
    pub needs_pki: bool,
    pub needs_rolling_update: Option<Nodes>,
    pub came: Timestamp,
    /// The release that the cluster ran just before.
    pub follows: Option<u32>,
    /// The API server has accepted all of it.
    pub applied: bool,
    /// The number of Secrets that hold it. With none, there is no going back to it.
    pub parts: u8,
    pub outcome: Outcome,
}

/// How a release has fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub(crate) enum Outcome {
    /// It has been seen neither to roll out nor to fail.
    Unknown,
    Healthy {
        since: Timestamp,
    },
    Failed {
        since: Timestamp,
        reason: String,
    },
}

/// A decision to run an earlier release than the channel names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rollback {
    pub from: u32,
    /// The same as `from` once the operator has gone forward again.
    pub to: u32,
    pub at: Timestamp,
    pub automatic: bool,
}

impl Outcome {
    /// A failure keeps its first time and reason.
    pub fn fail(&mut self, reason: &str, now: Timestamp) {
        if !matches!(self, Self::Failed { .. }) {
            *self = Self::Failed {
                since: now,
                reason: format!("{reason:.MAX_REASON$}"),
            };
        }
    }
}

impl Release {
    /// A channel may change a manifest and keep its version, so the record alone does not tell.
    pub fn is_same_as(&self, record: &Record, content_hash: &str) -> bool {
        self.record.is_same_release(record) && self.content_hash == content_hash
    }

    /// Whether the cluster with this inventory has all of it.
    pub fn is_installed(&self, inventory: &Inventory) -> bool {
        self.applied && self.content_hash == inventory.content_hash
    }

    /// For people.
    pub fn label(&self) -> String {
        format!("release {} ({})", self.number, self.record.label())
    }

    /// Whether it was healthy, and can be applied again.
    pub fn is_safe_ground(&self) -> bool {
        self.parts > 0 && matches!(self.outcome, Outcome::Healthy { .. })
    }
}

impl History {
    pub fn newest(&self) -> Option<&Release> {
        self.releases.last()
    }

    pub fn release(&self, number: u32) -> Option<&Release> {
        self.releases
            .iter()
            .find(|release| release.number == number)
    }

    /// The rollback of the newest release, even if it has been undone.
    pub fn current_rollback(&self) -> Option<&Rollback> {
        let newest = self.newest()?;
        self.rollback
            .as_ref()
            .filter(|rollback| rollback.from == newest.number)
    }

    /// The release that a rollback keeps the addon at.
    pub fn held(&self) -> Option<&Release> {
        let rollback = self.current_rollback().filter(|it| it.to != it.from)?;
        self.release(rollback.to)
    }

    /// The release that the cluster is meant to run.
    pub fn running(&self) -> Option<&Release> {
        self.held().or(self.newest())
    }

    /// Leaves out the newest, which is the one to get away from.
    pub fn last_healthy(&self) -> Option<&Release> {
        self.releases
            .iter()
            .rev()
            .skip(1)
            .find(|release| release.is_safe_ground())
    }

    /// Adds a release. A run of bad ones does not push the last healthy one out.
    pub fn push(&mut self, release: Release) {
        self.releases.push(release);
        if self.releases.len() > KEPT_RELEASES {
            let is_oldest_needed = self.last_healthy() == self.releases.first();
            self.releases.remove(is_oldest_needed.into());
        }
    }

    /// Whether some release has been pushed out, whose Secrets may be left.
    pub fn is_full(&self) -> bool {
        self.newest()
            .is_some_and(|newest| newest.number as usize > KEPT_RELEASES)
    }
}
