//! A member's promise to stay out of service, so that a restored cluster can take over from its
//! own.
//!
//! A restore needs that promise from a majority, so the old cluster has no quorum left and two
//! restores cannot both go ahead. It binds until the member belongs to a cluster of that epoch.

use serde::{Deserialize, Serialize};

use super::Id;
use crate::model::MemberName;

/// Keeps a member out of service until it belongs to a cluster of this epoch or a later one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fence {
    /// The token of the cluster that is to take over. `epoch` and `cluster_id` are its too.
    pub token: String,
    pub epoch: u32,
    pub cluster_id: Id,
    /// Where the command runs. Only it can start that cluster, and so only it may withdraw the
    /// fence.
    pub founder: MemberName,
    /// Such as `the restore of backup X`.
    pub purpose: String,
}

/// What a restore asks of each agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FenceRequest {
    /// Store this fence, and stop the member.
    Raise(Fence),
    /// Drop the fence with this token, since its restore was called off.
    Withdraw { token: String },
}
