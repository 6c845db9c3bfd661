//! Stopping the old cluster with a fence, and letting it start again if the restore is called off.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use futures::future::join_all;
use tokio::time::Instant;
use tracing::{info, warn};

use super::{monitor::Monitor, rebuild::Rebuild};
use crate::{
    etcd::{
        decide::known_clusters,
        observe::Observation,
        scratch::wait_until_released,
        state::{Fence, FenceRequest, View},
    },
    host::Host,
    model::{MemberName, join},
};

const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// How the agents answered a request.
#[derive(Default)]
struct Replies {
    granted: BTreeSet<MemberName>,
    /// Each names a member, and says why it did not grant the request.
    refusals: Vec<String>,
}

/// Stops enough members, and gives the time by which ours had stopped.
///
/// Ours goes last, so that its data, which an undo goes back to, misses as little as it can.
pub async fn raise(
    host: &Host,
    monitor: &mut Monitor,
    fence: &Fence,
    rebuild: &Rebuild,
) -> Result<Instant> {
    let before = monitor.seen.view.clone();
    let me = before.me();
    let request = FenceRequest::Raise(fence.clone());

    // A retired member has no vote, and nothing would lift its fence.
    let retired = before.standing().retired;
    let members = before.etcds.keys();
    let others = members.filter(|member| *member != me && !retired.contains(*member));
    let replies = ask(&monitor.seen, others.collect(), &request).await;
    let mut fenced = replies.granted;
    fenced.insert(me.clone());
    ensure!(
        rebuild.is_enough(&before, &fenced),
        "too few agents agreed to stop: {}",
        replies.refusals.join("; ")
    );
    info!("stopping etcd on {}", join(&fenced, ", "));

    let enough_others_stopped = |view: &View| {
        let mut stopped = fenced.clone();
        stopped.retain(|member| view.is_stopped(member) || member == me);
        rebuild.is_enough(&before, &stopped)
    };
    // Running out of time here is no failure yet. The wait below decides.
    monitor
        .poll_until(STOP_TIMEOUT, enough_others_stopped)
        .await?;

    let refusals = ask(&monitor.seen, vec![me], &request).await.refusals;
    ensure!(refusals.is_empty(), "{}", refusals.join("; "));
    let enough_stopped =
        |view: &View| view.is_stopped(me) && !view.pod_is_linked && enough_others_stopped(view);
    let have_stopped = monitor.poll_until(STOP_TIMEOUT, enough_stopped).await?;
    ensure!(
        have_stopped,
        "too few members have stopped; is kubelet running on each? {}",
        monitor.seen.view.describe(&fenced)
    );
    wait_until_released(host, monitor.seen.layout.database()).await?;
    Ok(Instant::now())
}

/// Asks every agent to drop the fence. Fails if one that is known to hold it does not.
pub async fn withdraw(seen: &Observation, fence: &Fence) -> Result<()> {
    let view = &seen.view;
    let request = FenceRequest::Withdraw {
        token: fence.token.clone(),
    };
    let replies = ask(seen, view.etcds.keys().collect(), &request).await;
    let is_free = |member| replies.granted.contains(member) || !holds(view, member, fence);
    ensure!(
        view.etcds.keys().all(is_free),
        "some members are still stopped; run `kubeboot backup restore --undo` again: {}",
        replies.refusals.join("; ")
    );
    if !replies.refusals.is_empty() {
        warn!(
            "if one of these turns out to be stopped, run `kubeboot backup restore --undo` again: \
             {}",
            replies.refusals.join("; ")
        );
    }
    Ok(())
}

/// Says what has become of the cluster, once the restore with this fence is called off.
pub async fn describe_aftermath(monitor: &mut Monitor, fence: &Fence) -> String {
    let old_clusters = known_clusters(&monitor.seen.view);
    if monitor.refresh().await.is_err() {
        return "this restore is called off".to_owned();
    }
    let view = &monitor.seen.view;
    if let Some(rival) = reported_fences(view).find(|other| other.token != fence.token) {
        return format!(
            "this restore is called off, but {} on {} is replacing the cluster",
            rival.purpose, rival.founder
        );
    }
    let is_replaced = view
        .all_reports()
        .any(|report| report.data.epoch() >= fence.epoch);
    if is_replaced || !known_clusters(view).is_subset(&old_clusters) {
        return "this restore is called off, but another has replaced the cluster".to_owned();
    }
    "the restore is called off, and the cluster is as it was".to_owned()
}

/// The fences that the agents say they hold.
pub fn reported_fences(view: &View) -> impl Iterator<Item = &Fence> {
    view.all_reports()
        .filter_map(|report| report.fence.as_ref())
}

/// Whether this member's agent says that it holds the fence.
fn holds(view: &View, member: &MemberName, fence: &Fence) -> bool {
    let held = view.report(member).and_then(|report| report.fence.as_ref());
    held.is_some_and(|held| held.token == fence.token)
}

/// Sends a request to these members' agents, all at once.
async fn ask(seen: &Observation, members: Vec<&MemberName>, request: &FenceRequest) -> Replies {
    let results = join_all(members.iter().map(|member| ask_one(seen, member, request))).await;
    let mut replies = Replies::default();
    for (member, result) in members.into_iter().zip(results) {
        match result {
            Ok(()) => {
                replies.granted.insert(member.clone());
            }
            Err(why) => replies.refusals.push(format!("{member}: {why}")),
        }
    }
    replies
}

async fn ask_one(
    seen: &Observation,
    member: &MemberName,
    request: &FenceRequest,
) -> Result<(), String> {
    let etcd = seen.endpoints.get(member).ok_or("its address is unknown")?;
    let reply = seen.peer_client.fence(member, etcd.address.ip(), request);
    reply.await.map_err(|why| why.to_string())
}
