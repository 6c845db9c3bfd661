//! Handing the leadership over, before our member is stopped.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::select_ok;

use super::{Admin, Endpoint};
use crate::{etcd::state::View, model::MemberName};

const MANAGER_HANDICAP: Duration = Duration::from_millis(300);

/// Gives the successor, or `None` if our member does not lead or is alone.
///
/// `view` may be a minute old, so etcd is asked afresh who leads and who follows.
pub async fn hand_over_leadership(
    view: &View,
    endpoints: &BTreeMap<MemberName, Endpoint>,
) -> Result<Option<MemberName>> {
    let own = endpoints
        .get(view.me())
        .context("our member has no address")?;
    let leader = own.status().await?;
    if leader.leader != leader.member_id || endpoints.len() == 1 {
        return Ok(None);
    }
    let mut followers = Vec::new();
    for (member, endpoint) in endpoints.iter().filter(|(member, _)| *member != view.me()) {
        followers.push(Box::pin(async move {
            let status = endpoint.status().await?;
            let follows = status.leader == leader.member_id && !status.learner;
            ensure!(follows, "no other voter follows this one");
            // A real etcd-manager would be stopped with no such care, so it is the last choice.
            if view.managers.contains(member) {
                tokio::time::sleep(MANAGER_HANDICAP).await;
            }
            Ok((member, status.member_id))
        }));
    }
    let ((successor, id), _) = select_ok(followers).await?;
    Admin::connect(own, leader.cluster_id)
        .await?
        .move_leader(id)
        .await?;
    Ok(Some(successor.clone()))
}
