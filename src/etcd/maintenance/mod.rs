//! The loop that keeps one cluster's database within its quota, and clears scratch space away.
//!
//! It is apart from the controller, so that a slow defragmentation holds up no repair. The leader's
//! agent works on every member, which keeps the work to one at a time.

mod actions;
mod conditions;
mod plan;

use std::time::Duration;

use actions::MaintenanceAction;
pub use actions::MaintenanceExecutor;
use anyhow::Result;
use conditions::{MaintenanceCondition, Problem};
use futures::future::join_all;
use plan::{Attempts, Job};
use tokio::time::Instant;

use super::{
    disk::Layout,
    observe::{Observation, ObservationReceiver},
    scratch,
    state::{EtcdStatus, Probe, RestartState},
};
use crate::{
    host::{Host, SerialBlocking, Space},
    model::MemberName,
    reconcile::{Metric, Outcome, Plan, Planner, Subject, changed},
};

/// The reading side of the maintenance loop.
pub struct MaintenancePlanner {
    host: Host,
    /// A volume that hangs then costs one thread, and not one for each pass.
    calls: SerialBlocking,
    observations: ObservationReceiver,
    attempts: Attempts,
    started: Instant,
}

impl MaintenancePlanner {
    pub fn new(host: Host, observations: ObservationReceiver) -> Self {
        Self {
            host,
            calls: SerialBlocking::default(),
            observations,
            attempts: Attempts::default(),
            started: Instant::now(),
        }
    }

    /// The volume's space, and whether scratch space was left behind on it.
    async fn read_volume(&self, layout: Layout) -> Result<(Space, bool)> {
        let host = self.host.clone();
        let read = move || {
            let space = host.space(&layout.mount.path)?;
            Ok((space, scratch::is_abandoned(&host, &layout)?))
        };
        self.calls.blocking(read).await
    }

    async fn next_job(&mut self, seen: &Observation, space: Space) -> Result<Option<Job>, Problem> {
        let view = &seen.view;
        let quota = view.quota();
        let statuses: Vec<_> = view
            .etcds
            .keys()
            .filter_map(|member| view.status(member))
            .collect();
        if !statuses
            .iter()
            .any(|status| plan::may_need_work(status, quota))
        {
            self.attempts.end_round();
            return Ok(None);
        }
        if view.quorum.as_ref().and_then(|quorum| quorum.leader_name()) != Some(view.me()) {
            return Ok(None);
        }
        let Some(members) = current_statuses(seen).await else {
            return if statuses.into_iter().any(plan::has_no_space) {
                Err(Problem::NotAtRest)
            } else {
                Ok(None)
            };
        };
        match plan::without_room(&members, quota, &seen.layout.mount.path, space) {
            Some(outcome) => outcome.map(Some),
            None => self.attempts.next(&members, quota, self.started.elapsed()),
        }
    }
}

fn action(seen: &Observation, job: Job) -> Option<MaintenanceAction> {
    let member = if let Job::Defragment { member, .. } = &job {
        member
    } else {
        seen.view.me()
    };
    let endpoint = seen.endpoints.get(member)?.clone();
    Some(MaintenanceAction::Job {
        endpoint,
        cluster_id: seen.view.quorum.as_ref()?.cluster_id,
        job,
    })
}

/// Every voter's status as it is now, the leader last; `None` unless the cluster is at rest.
async fn current_statuses(seen: &Observation) -> Option<Vec<(MemberName, EtcdStatus)>> {
    let view = &seen.view;
    let quorum = view.quorum.as_ref()?;
    let is_busy = view
        .all_reports()
        .any(|report| report.restart == RestartState::Claimed || report.fence.is_some());
    if is_busy || view.sides.is_split() {
        return None;
    }
    let ask = async |member: &MemberName| {
        let endpoint = seen.endpoints.get(member)?;
        let Probe::Answers(status) = endpoint.ask(&view.own.addressing).await.etcd else {
            return None;
        };
        if !status.serving || status.leader != quorum.leader {
            return None;
        }
        Some((member.clone(), status))
    };
    let mut members = Vec::new();
    for answer in join_all(quorum.members.keys().map(ask)).await {
        members.push(answer?);
    }
    members.sort_by_key(|(member, _)| member == view.me());
    Some(members)
}

impl Planner for MaintenancePlanner {
    type Action = MaintenanceAction;
    type Condition = MaintenanceCondition;

    const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));

    async fn plan(&mut self) -> Result<Plan<MaintenanceAction, MaintenanceCondition>> {
        let mut plan = Plan::default();
        let Some(seen) = self.observations.borrow_and_update().clone() else {
            return Ok(plan);
        };
        let Observation { view, layout, .. } = &*seen;
        let subject = Subject::Maintenance(layout.key.clone());
        let (space, is_abandoned) = self.read_volume(layout.clone()).await?;
        plan.measure(
            Metric::VolumeUse,
            &layout.key,
            1.0 - space.free as f64 / space.total.max(1) as f64,
        );

        let mut problems = conditions::warnings(
            view.me(),
            view.status(view.me()),
            view.quota(),
            &layout.mount.path,
            space,
        );
        match self.next_job(&seen, space).await {
            Ok(Some(job)) => {
                if let Some(action) = action(&seen, job) {
                    plan.act(subject.clone(), action);
                }
            }
            Ok(None) => {}
            Err(problem) => problems.push(problem),
        }
        // Clearing waits for kubelet and may fail, so it must not hold up a job that lets etcd
        // write.
        if is_abandoned && plan.actions.is_empty() {
            plan.act(
                subject.clone(),
                MaintenanceAction::ClearScratch(layout.clone()),
            );
        }
        for problem in problems {
            plan.note(
                subject.clone(),
                MaintenanceCondition {
                    key: layout.key.clone(),
                    problem,
                },
            );
        }
        Ok(plan)
    }

    fn executed(&mut self, action: &MaintenanceAction, result: &Result<Outcome>) {
        if let MaintenanceAction::Job { job, .. } = action {
            let error = result.as_ref().err().map(|error| format!("{error:#}"));
            self.attempts.record(job, error, self.started.elapsed());
        }
    }

    async fn triggered(&mut self) {
        changed(&mut self.observations).await;
    }
}
