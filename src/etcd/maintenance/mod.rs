//! The loop that keeps one cluster's database within its quota, and clears scratch space away.
//!
//! It is apart from the controller, so that a slow defragmentation holds up no repair. The agent
//! beside the leader works on every member, which keeps the work to one at a time.

mod plan;

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use plan::{Attempts, Job, MaintenanceCondition};
use tokio::time::Instant;

use super::{
    admin::Admin,
    backups::none_under_way,
    client::Endpoint,
    cluster::{Etcd, RestartState, Status},
    layout::Layout,
    observation::{Observation, Sightings},
    record::Id,
    scratch::{self, Scratch},
};
use crate::{
    host::{Host, HostWriter, blocking},
    model::{ClusterKey, MemberName},
    reconcile::{Action, Change, Executor, Metric, Outcome, Patience, Plan, Planner, changed},
};

pub fn subject(key: &ClusterKey) -> String {
    format!("maintenance/{key}")
}

pub struct MaintenancePlanner {
    host: Host,
    sightings: Sightings,
    attempts: Attempts,
    started: Instant,
}

impl MaintenancePlanner {
    pub fn new(host: Host, sightings: Sightings) -> Self {
        Self { host, sightings, attempts: Attempts::default(), started: Instant::now() }
    }
}

/// Every voter's status as it is now, the leader last; `None` unless the work is ours and the cluster is at rest.
async fn ask_again(seen: &Observation) -> Option<Vec<(MemberName, Status)>> {
    let view = &seen.view;
    let quorum = view.quorum.as_ref().filter(|quorum| quorum.leader_name() == Some(view.me()))?;
    if view.all_reports().any(|report| report.restart == RestartState::Claimed || report.fence.is_some()) {
        return None;
    }
    let ask = async |member: &MemberName| match seen.endpoints.get(member)?.ask(&view.own.addressing).await.etcd {
        Etcd::Answers(status) if status.serving && status.leader == quorum.leader => Some((member.clone(), status)),
        _ => None,
    };
    let mut members: Vec<_> = join_all(quorum.members.keys().map(ask)).await.into_iter().collect::<Option<_>>()?;
    members.sort_by_key(|(member, _)| member == view.me());
    Some(members)
}

impl Planner for MaintenancePlanner {
    type Action = MaintenanceAction;
    type Condition = MaintenanceCondition;

    const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));

    async fn plan(&mut self) -> Result<Plan<MaintenanceAction, MaintenanceCondition>> {
        let mut plan = Plan::default();
        let Some(seen) = self.sightings.borrow_and_update().clone() else { return Ok(plan) };
        let (view, name, quota) = (&seen.view, subject(&seen.layout.key), seen.view.quota());
        let (host, layout) = (self.host.clone(), seen.layout.clone());
        let (space, is_abandoned) =
            blocking(move || Ok((host.space(&layout.mount.path)?, scratch::is_abandoned(&host, &layout)?))).await?;
        plan.measure(Metric::VolumeUse, &seen.layout.key, 1.0 - space.free as f64 / space.total.max(1) as f64);
        if is_abandoned {
            plan.act(&name, MaintenanceAction::ClearScratch(seen.layout.clone()));
        }
        for warning in plan::warnings(view.me(), view.status(view.me()), quota, &seen.layout.mount.path, space) {
            plan.note(&name, warning);
        }

        let has_work =
            view.etcds.keys().filter_map(|member| view.status(member)).any(|status| plan::may_need_work(status, quota));
        if !has_work {
            self.attempts.next(&[], quota, self.started.elapsed()).ok();
        } else if let Some(members) = ask_again(&seen).await {
            let room = plan::check_room(&members, &seen.layout.mount.path, space);
            match room.and_then(|()| self.attempts.next(&members, quota, self.started.elapsed())) {
                Err(condition) => plan.note(name, condition),
                Ok(None) => {}
                Ok(Some(job)) => {
                    let member = if let Job::Defragment { member, .. } = &job { member } else { view.me() };
                    if let Some((endpoint, quorum)) = seen.endpoints.get(member).zip(view.quorum.as_ref()) {
                        plan.act(
                            name,
                            MaintenanceAction::Job { endpoint: endpoint.clone(), cluster_id: quorum.cluster_id, job },
                        );
                    }
                }
            }
        }
        Ok(plan)
    }

    async fn triggered(&mut self) {
        changed(&mut self.sightings).await;
    }
}

pub enum MaintenanceAction {
    Job { job: Job, endpoint: Endpoint, cluster_id: Id },
    ClearScratch(Layout),
}

impl Action for MaintenanceAction {
    fn describe(&self) -> Change {
        match self {
            Self::ClearScratch(layout) => Change::new(
                "clear-scratch",
                format!("remove {} and its pod", layout.scratch()),
                "a verification or a restore was cut short",
            ),
            Self::Job { job: Job::Compact { revision }, .. } => Change::new(
                "compact",
                format!("compact the history before revision {revision}"),
                "etcd has raised NOSPACE",
            )
            .then("defragment each member, and disarm the alarm"),
            Self::Job { job: Job::Defragment { member, size, in_use }, .. } => Change::new(
                "defragment",
                format!("defragment {member}"),
                format!("it uses {} of its {} KiB", in_use >> 10, size >> 10),
            ),
            Self::Job { job: Job::Disarm, .. } => {
                Change::new("disarm", "disarm the NOSPACE alarm", "every member is within its quota again")
            }
        }
    }

    fn remedy(&self) -> String {
        "see which member is in trouble: kubeboot etcd members".to_owned()
    }

    /// etcd would finish a defragmentation even if the request were given up.
    fn patience(&self) -> Patience {
        Patience::Unlimited
    }
}

pub struct MaintenanceExecutor(pub HostWriter);

impl Executor<MaintenanceAction> for MaintenanceExecutor {
    async fn execute(&self, action: &MaintenanceAction) -> Result<Outcome> {
        match action {
            MaintenanceAction::ClearScratch(layout) => Scratch::take(&self.0, layout).await.map(drop),
            MaintenanceAction::Job { job, endpoint, cluster_id } => {
                if matches!(job, Job::Defragment { .. }) {
                    // The member would serve nothing until the snapshot had been read to its end.
                    none_under_way().await;
                }
                let admin = Admin::connect(endpoint, *cluster_id).await?;
                match job {
                    Job::Compact { revision } => admin.compact(*revision).await,
                    Job::Defragment { .. } => admin.defragment().await,
                    Job::Disarm => admin.disarm_no_space().await,
                }
            }
        }?;
        Ok(Outcome::Done)
    }
}
