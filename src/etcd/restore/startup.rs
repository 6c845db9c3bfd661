//! Waiting for the agents to start the restored cluster and to join it.

use std::time::Duration;

use anyhow::{Result, bail};
use tracing::{info, warn};

use super::monitor::Monitor;
use crate::{
    etcd::state::{Id, View},
    model::{MemberName, join},
};

const START_TIMEOUT: Duration = Duration::from_secs(300);

/// Fails unless our member comes to serve in cluster `id`.
pub async fn wait_until_serving(monitor: &mut Monitor, id: Id) -> Result<()> {
    info!("starting cluster {id}");
    let is_serving = |view: &View| serves(view, id);
    if monitor.poll_until(START_TIMEOUT, is_serving).await? {
        return Ok(());
    }
    let view = &monitor.seen.view;
    let why = match &view.exit_reason {
        Some(reason) => reason.clone(),
        None => view.describe([view.me()]),
    };
    bail!("the restored cluster does not serve yet ({why}); run this again to go on waiting")
}

/// Waits for the members whose agents answer. One that is late only earns a warning.
pub async fn wait_for_members(monitor: &mut Monitor, id: Id) -> Result<()> {
    let mut awaited = Vec::new();
    let all_joined = |view: &View| {
        let absent = yet_to_join(view);
        if !absent.is_empty() && absent != awaited {
            info!(
                "the cluster serves; waiting for {} to join",
                join(&absent, " and ")
            );
        }
        awaited = absent;
        awaited.is_empty() && serves(view, id)
    };
    if !monitor.poll_until(START_TIMEOUT, all_joined).await? {
        warn!("not every member has joined yet; their agents go on trying");
    }
    Ok(())
}

fn serves(view: &View, id: Id) -> bool {
    let cluster_id = view.quorum.as_ref().map(|quorum| quorum.cluster_id);
    view.is_healthy(view.me()) && cluster_id == Some(id)
}

fn yet_to_join(view: &View) -> Vec<MemberName> {
    let mut members = Vec::from_iter(view.own.members.iter().cloned());
    members.retain(|member| view.report(member).is_some() && !view.is_healthy(member));
    members
}
