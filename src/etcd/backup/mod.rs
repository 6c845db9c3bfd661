//! The loop that takes one cluster's backups on schedule, verifies them and thins them out.
//!
//! The agent beside the leader does this. Another stands in when a backup is overdue.

mod actions;
mod agreement;
pub mod archive;
mod attempts;
mod conditions;
mod job;
mod lineage;
mod plan;
mod verify;

use std::time::Duration;

pub use actions::BackupExecutor;
use actions::{BackupAction, Operation};
use anyhow::Result;
use attempts::Attempts;
use conditions::BackupCondition;
use jiff::Timestamp;
pub use job::{BackupJob, BackupReason, COVERS, hold_off_snapshots};
pub use lineage::lineage;
use plan::{BackupTask, Candidate};
use tokio::time::Instant;
pub use verify::Verifier;

use super::{
    backup::archive::{BackupName, BackupStore, Catalog, Lineage, Unmounted},
    observe::{Observation, ObservationReceiver},
};
use crate::{
    config::BackupSettings,
    reconcile::{Condition, Metric, Outcome, Plan, Planner, Subject, changed, reached},
};

/// How often the store is listed while something is amiss, since another master or a command may put that right.
const RELIST: Duration = Duration::from_secs(2);

type BackupPlan = Plan<BackupAction, BackupCondition>;

pub struct BackupPlanner {
    backup_store: BackupStore,
    settings: BackupSettings,
    observations: ObservationReceiver,
    attempts: Attempts,
    /// An idle node lists the store only when a backup is due.
    listed: Option<(Catalog, Instant)>,
    is_settled: bool,
    /// A backup from a clock that is ahead must put off neither the others nor their upkeep.
    misdated: Option<BackupName>,
    due: Option<Timestamp>,
    /// The cluster in which this node's member serves, and since when.
    serving: Option<(Lineage, Timestamp)>,
}

impl BackupPlanner {
    pub fn new(
        backup_store: BackupStore,
        settings: BackupSettings,
        observations: ObservationReceiver,
    ) -> Self {
        Self {
            backup_store,
            settings,
            observations,
            attempts: Attempts::default(),
            listed: None,
            is_settled: false,
            misdated: None,
            due: None,
            serving: None,
        }
    }

    /// Follows the cluster through a restore. `None` unless this node's member serves.
    fn follow_cluster(&mut self, seen: &Observation, now: Timestamp) -> Option<Candidate> {
        let rank = rank(seen)?;
        let lineage = lineage(&seen.view)?;
        let since = match &self.serving {
            Some((known, since)) if known.current == lineage.current => *since,
            _ => now,
        };
        let serving = Some((lineage.clone(), since));
        if self.serving != serving {
            self.serving = serving;
            self.backup_store = self.backup_store.with_lineage(Some(Lineage {
                serving_at: Some(since),
                ..lineage
            }));
            self.listed = None;
        }
        Some(Candidate { rank, since })
    }

    async fn catalog(&mut self, candidate: Candidate, now: Timestamp) -> Result<Catalog> {
        if let Some((catalog, at)) = &self.listed
            && now < candidate.due(catalog, &self.settings)
            && (self.is_settled || at.elapsed() < RELIST)
        {
            return Ok(catalog.clone());
        }
        self.listed = None;
        let mut catalog = self.backup_store.catalog().await?;
        self.misdated = catalog.drop_future(Timestamp::now());
        self.listed = Some((catalog.clone(), Instant::now()));
        Ok(catalog)
    }

    fn measure(&self, catalog: &Catalog, plan: &mut BackupPlan) {
        let second =
            |backup: Option<BackupName>| backup.map_or(0, |name| name.time.as_second()) as f64;
        plan.measure(
            Metric::BackupTime,
            &self.backup_store.key,
            second(catalog.newest().map(|(name, _)| name)),
        );
        plan.measure(
            Metric::VerifiedBackupTime,
            &self.backup_store.key,
            second(catalog.newest_verified()),
        );
    }
}

fn rank(seen: &Observation) -> Option<u32> {
    let (view, quorum) = (&seen.view, seen.view.quorum.as_ref()?);
    let mut voters = Vec::from_iter(quorum.voters());
    voters.sort_by_key(|voter| quorum.leader_name() != Some(voter));
    voters
        .iter()
        .position(|voter| voter == view.me())?
        .try_into()
        .ok()
}

impl Planner for BackupPlanner {
    type Action = BackupAction;
    type Condition = BackupCondition;

    const DEADLINE: Duration = Duration::from_secs(120);
    const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

    async fn plan(&mut self) -> Result<BackupPlan> {
        let name = Subject::Backup(self.backup_store.key.clone());
        let now = Timestamp::now();
        self.due = None;
        let seen = self.observations.borrow_and_update().clone();
        // The side that will be given up must not leave the newest backup, nor thin out the other's.
        if seen.as_ref().is_some_and(|seen| seen.view.sides.is_split()) {
            self.serving = None;
            return Ok(Plan::noting(name, BackupCondition::Split));
        }
        let ready = seen.and_then(|seen| {
            Some((
                BackupJob::new(&seen, BackupReason::Schedule)?,
                self.follow_cluster(&seen, now)?,
                seen,
            ))
        });
        let Some((job, candidate, seen)) = ready else {
            self.serving = None;
            return Ok(Plan::noting(name, BackupCondition::NoMember));
        };
        let catalog = match self.catalog(candidate, now).await {
            Ok(catalog) => catalog,
            Err(error) => {
                return Ok(Plan::noting(
                    name,
                    BackupCondition::Unmounted(error.downcast::<Unmounted>()?),
                ));
            }
        };
        let newest = catalog.newest().map(|(name, _)| name);
        let mut plan = Plan::default();
        self.measure(&catalog, &mut plan);

        let upkeep = plan::upkeep(&catalog, &self.settings, now);
        let mut operations = Vec::new();
        for task in self
            .attempts
            .outstanding(upkeep, newest, candidate.rank == 0)
        {
            operations.push(match task {
                BackupTask::Verify(backup) => {
                    Operation::Verify(Verifier::new(&seen).into(), backup)
                }
                BackupTask::Delete(backups) => Operation::Delete(backups),
            });
        }
        let due = self.attempts.postpone(
            candidate.due(&catalog, &self.settings),
            self.settings.interval,
        );
        if now >= due {
            operations.push(Operation::Create(job));
        }

        if operations.is_empty() {
            let mut conditions = conditions::of_catalog(&catalog, &self.backup_store.key);
            conditions.extend(self.attempts.failures().map(BackupCondition::Failed));
            conditions.extend(self.misdated.map(BackupCondition::FromTheFuture));
            self.due = Some(due);
            self.is_settled = conditions
                .iter()
                .all(|condition| condition.state().is_settled());
            conditions
                .into_iter()
                .for_each(|condition| plan.note(name.clone(), condition));
        }
        for operation in operations {
            plan.act(
                name.clone(),
                BackupAction {
                    operation,
                    backup_store: self.backup_store.clone(),
                    newest,
                },
            );
        }
        Ok(plan)
    }

    fn executed(&mut self, action: &BackupAction, result: &Result<Outcome>) {
        self.listed = None;
        self.attempts.record(action, result, Timestamp::now());
    }

    async fn triggered(&mut self) {
        // After a failure only the backoff decides, however often the controller looks.
        if self.due.is_none() && self.serving.is_some() {
            return std::future::pending().await;
        }
        tokio::select! {
            () = changed(&mut self.observations) => {}
            () = reached(self.due) => {}
        }
    }
}
