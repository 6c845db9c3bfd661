//! One master at a time: for its own rollout, and for the phases that set up the cluster.

use std::time::Duration;

use super::{Action, Condition, ControlPlanePlan, act, invocation, need::Need, note};
use crate::control_plane::{
    cluster_record::ClusterRecord,
    progress::Progress,
    view::{ClusterState, View},
};

/// The cluster's phases take seconds, and may be repeated. A master that stalls in them is relieved.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(60);
/// With no API server anywhere there are no turns, and a change may be what mends that. A reboot
/// is over sooner.
const GO_ALONE_AFTER: Duration = Duration::from_secs(60);

fn write(cluster: &ClusterState, record: ClusterRecord, summary: &str, reason: &str) -> Action {
    Action::Record {
        record,
        via: cluster.via,
        summary: summary.to_owned(),
        reason: reason.to_owned(),
        then: None,
    }
}

fn take(
    view: &View,
    cluster: &ClusterState,
    keys: &str,
    reason: &str,
    then: &'static str,
) -> Action {
    let record = ClusterRecord {
        turn: Some(view.me.clone()),
        keys: Some(keys.to_owned()),
        ..cluster.record.clone()
    };
    Action::Record {
        record,
        via: cluster.via,
        summary: "take the turn".to_owned(),
        reason: reason.to_owned(),
        then: Some(then),
    }
}

fn is_ours(view: &View, cluster: &ClusterState) -> bool {
    cluster.record.turn.as_ref() == Some(&view.me)
}

/// Whether a rollout may begin now. If not, `plan` takes the turn or says what it waits for.
pub fn acquire(view: &View, need: &Need, keys: &str, plan: &mut ControlPlanePlan) -> bool {
    let is_upgrade = matches!(need, Need::Upgrade(_));
    if matches!(
        need,
        Need::Renew {
            is_urgent: true,
            ..
        }
    ) {
        return true;
    }
    let reason = need.reason();
    let cluster = match &view.cluster {
        Ok(cluster) => cluster,
        Err(why) if is_upgrade => {
            note(plan, Condition::ForApi(why.clone()));
            return false;
        }
        Err(_) if view.api_down >= GO_ALONE_AFTER => return true,
        Err(why) => {
            let why = why.clone();
            note(plan, Condition::ForApiOrTimeout { why, reason });
            return false;
        }
    };
    if let Some(holder) = cluster.record.turn.clone()
        && holder != view.me
    {
        note(plan, Condition::ForTurn { holder, reason });
        return false;
    }
    let own = view.unhealthy();
    if is_upgrade && let Some((component, why)) = own {
        note(plan, Condition::ForComponent(component, why));
        return false;
    }
    // A control plane that is down takes nothing from the others by being changed.
    for (member, readiness) in &view.others {
        if let Err(why) = readiness
            && view.is_api_server_up()
        {
            let wait = Condition::ForOther {
                member: member.clone(),
                why: why.clone(),
                reason,
            };
            note(plan, wait);
            // That master may need the turn in order to come back. One that has failed keeps it.
            let progress = view.files.progress.as_ref();
            if progress.is_some_and(|progress| progress.failed_upgrade.is_none()) {
                release(view, cluster, plan);
            }
            return false;
        }
    }
    if !is_ours(view, cluster) {
        let then = "a rollout, which restarts this master's API server, controller manager and \
                    scheduler";
        act(plan, take(view, cluster, keys, &reason, then));
    }
    is_ours(view, cluster)
}

/// The next of the cluster's phases, or the wait for the master that runs it.
pub fn set_up_cluster(
    view: &View,
    progress: &Progress,
    cluster: &ClusterState,
    phase: &'static str,
    keys: &str,
    plan: &mut ControlPlanePlan,
) {
    let reason = "the cluster is not set up yet";
    match &cluster.record.turn {
        Some(holder) if *holder == view.me => {}
        Some(holder) if view.record_unchanged < TAKE_OVER_AFTER => {
            return note(plan, Condition::ForClusterPhases(holder.clone()));
        }
        _ => {
            return act(
                plan,
                take(view, cluster, keys, reason, "the cluster's phases"),
            );
        }
    }
    let action = Action::RunOnline {
        phase,
        kubeadm: invocation(view, progress),
        reason,
    };
    act(plan, action);
    let mut record = cluster.record.clone();
    record.done.insert(phase.to_owned());
    let summary = format!("note that the phase {phase} has run");
    act(plan, write(cluster, record, &summary, "it runs only once"));
}

/// Passes the turn on, if it is ours.
pub fn release(view: &View, cluster: &ClusterState, plan: &mut ControlPlanePlan) {
    if is_ours(view, cluster) {
        let record = ClusterRecord {
            turn: None,
            ..cluster.record.clone()
        };
        let reason = "this master has no use for it now";
        act(plan, write(cluster, record, "pass the turn", reason));
    }
}
