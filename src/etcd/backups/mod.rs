//! The loop that takes one cluster's backups on schedule, verifies them and thins them out.
//!
//! The agent beside the leader does this. Another stands in when a backup is overdue.

mod plan;
mod take;
mod verify;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use plan::{BackupCondition, Chore, Turn};
pub use take::{COVERS, Occasion, Take, none_under_way};
use tokio::{sync::watch, time::Instant};
pub use verify::Verifier;

use super::observation::{Observation, Sightings};
use crate::{
    backup::{BackupName, Catalog, Choice, Shelf, ShelfWriter},
    config::BackupSettings,
    host::HostWriter,
    model::ClusterKey,
    reconcile::{Action, Change, Executor, Metric, Outcome, Patience, Plan, Planner, changed, reached},
};

/// How often a store that has no backup yet is looked at, while this node waits for another to take one.
const RELIST: Duration = Duration::from_secs(2);

pub fn subject(key: &ClusterKey) -> String {
    format!("backup/{key}")
}

/// Why each kind of upkeep last failed. It is not retried at once: that would download a backup, or be denied, each minute.
type Setbacks = watch::Sender<BTreeMap<&'static str, String>>;

pub struct BackupPlanner {
    shelf: Shelf,
    settings: BackupSettings,
    sightings: Sightings,
    setbacks: Setbacks,
    /// An idle node lists the store only when a backup is due.
    listed: Option<(Catalog, Instant)>,
    /// A backup from a clock that is ahead must put off neither the others nor their upkeep.
    misdated: Option<BackupName>,
    due: Option<Timestamp>,
    serving_since: Option<Timestamp>,
    has_just_taken: bool,
    /// The newest backup when upkeep was last done.
    kept_up: Option<BackupName>,
}

impl BackupPlanner {
    pub fn new(shelf: Shelf, settings: BackupSettings, sightings: Sightings) -> Self {
        Self {
            shelf,
            settings,
            sightings,
            setbacks: Setbacks::default(),
            listed: None,
            misdated: None,
            due: None,
            serving_since: None,
            has_just_taken: false,
            kept_up: None,
        }
    }

    pub fn executor(&self, host: HostWriter) -> BackupExecutor {
        BackupExecutor {
            host,
            writer: ShelfWriter::new(self.shelf.clone(), self.settings.encryption),
            setbacks: self.setbacks.clone(),
        }
    }

    async fn catalog(&mut self, turn: Turn, now: Timestamp) -> Result<Catalog> {
        let is_current = |(catalog, at): &(Catalog, Instant)| {
            now < turn.due(catalog, &self.settings) && (catalog.newest().is_some() || at.elapsed() < RELIST)
        };
        let listed = match self.listed.take().filter(is_current) {
            Some(listed) => listed,
            None => {
                let mut catalog = self.shelf.catalog().await?;
                self.misdated = catalog.drop_future(Timestamp::now());
                (catalog, Instant::now())
            }
        };
        Ok(self.listed.insert(listed).0.clone())
    }
}

fn rank(seen: &Observation) -> Option<u32> {
    let (view, quorum) = (&seen.view, seen.view.quorum.as_ref()?);
    let mut voters = Vec::from_iter(quorum.voters());
    voters.sort_by_key(|voter| quorum.leader_name() != Some(voter));
    voters.iter().position(|voter| voter == view.me())?.try_into().ok()
}

impl Planner for BackupPlanner {
    type Action = BackupAction;
    type Condition = BackupCondition;

    const DEADLINE: Duration = Duration::from_secs(120);
    const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

    async fn plan(&mut self) -> Result<Plan<BackupAction, BackupCondition>> {
        let (name, now) = (subject(&self.shelf.key), Timestamp::now());
        self.due = None;
        let seen = self.sightings.borrow_and_update().clone();
        let Some((take, rank, seen)) =
            seen.and_then(|seen| Some((Take::new(&seen, Occasion::Schedule)?, rank(&seen)?, seen)))
        else {
            self.serving_since = None;
            return Ok(Plan::noting(name, BackupCondition::NoMember));
        };
        let turn = Turn { rank, since: *self.serving_since.get_or_insert(now) };
        let catalog = self.catalog(turn, now).await?;
        let (due, newest) = (turn.due(&catalog, &self.settings), catalog.newest().map(|(name, _)| name));

        let mut plan = Plan::default();
        for (metric, backup) in [(Metric::BackupTime, newest), (Metric::VerifiedBackupTime, catalog.newest_verified())]
        {
            plan.measure(metric, &self.shelf.key, backup.map_or(0, |name| name.time.as_second()) as f64);
        }
        let is_on_duty = std::mem::take(&mut self.has_just_taken) || rank == 0;
        let mut chores =
            if is_on_duty && self.kept_up != newest { plan::upkeep(&catalog, &self.settings, now) } else { Vec::new() };
        // Whoever is on duty tries again now, and reports what still fails.
        if self.kept_up != newest {
            self.setbacks.send_replace(BTreeMap::new());
        }
        if is_on_duty {
            self.kept_up = newest;
        }
        if now >= due {
            self.has_just_taken = true;
            chores.push(Chore::Take);
        }
        if chores.is_empty() {
            self.due = Some(due);
            let setbacks: Vec<_> = self.setbacks.borrow().values().cloned().map(BackupCondition::Setback).collect();
            plan.conditions.extend(
                plan::standing(&catalog)
                    .into_iter()
                    .chain(setbacks)
                    .chain(self.misdated.map(BackupCondition::FromTheFuture))
                    .map(|condition| (name.clone(), condition)),
            );
        } else {
            self.listed = None;
        }
        for chore in chores {
            plan.act(
                &name,
                match chore {
                    Chore::Take => {
                        BackupAction::Take { take: take.clone(), store: self.shelf.to_string(), after: newest }
                    }
                    Chore::Verify(backup) => BackupAction::Verify(Verifier::new(&seen), backup),
                    Chore::Delete(backups) => BackupAction::Delete(backups),
                },
            );
        }
        Ok(plan)
    }

    async fn triggered(&mut self) {
        // After a failure only the backoff decides, however often the controller looks.
        if self.due.is_none() && self.serving_since.is_some() {
            return std::future::pending().await;
        }
        tokio::select! {
            () = changed(&mut self.sightings) => {}
            () = reached(self.due) => {}
        }
    }
}

pub enum BackupAction {
    Take { take: Take, store: String, after: Option<BackupName> },
    Verify(Verifier, BackupName),
    Delete(Vec<BackupName>),
}

impl Action for BackupAction {
    fn describe(&self) -> Change {
        match self {
            Self::Take { store, after, .. } => Change::new(
                "backup",
                format!("take a backup to {store}"),
                after.map_or("there is none".to_owned(), |name| format!("the newest is {name}")),
            ),
            Self::Verify(_, name) => Change::new(
                "verify-backup",
                format!("restore {name} into scratch space"),
                "no recent backup is verified",
            ),
            Self::Delete(names) => Change::new(
                "delete-backups",
                format!("delete {} old backups", names.len()),
                "retention no longer keeps them",
            )
            .with_diff(names.iter().map(|name| format!("-{name}\n")).collect()),
        }
    }

    fn remedy(&self) -> String {
        "check that the backup store answers, has room and may be written".to_owned()
    }

    fn patience(&self) -> Patience {
        Patience::Unlimited
    }
}

pub struct BackupExecutor {
    host: HostWriter,
    writer: ShelfWriter,
    setbacks: Setbacks,
}

impl Executor<BackupAction> for BackupExecutor {
    /// Upkeep that fails must not hold up the next backup, so it is reported as a setback and not as an error.
    async fn execute(&self, action: &BackupAction) -> Result<Outcome> {
        let shelf = &self.writer.shelf;
        let upkeep = async {
            match action {
                BackupAction::Take { take, .. } => drop(take.run(&self.writer).await?),
                BackupAction::Verify(verifier, name) => {
                    let backup = shelf.find(&shelf.catalog().await?, Choice::Named(*name)).await?;
                    verifier.run(&self.host, &self.writer, &backup).await?;
                }
                BackupAction::Delete(names) => self.writer.expire(names).await?,
            }
            anyhow::Ok(())
        };
        match (upkeep.await, action) {
            (Err(error), BackupAction::Verify(..) | BackupAction::Delete(_)) => {
                let Change { action, summary, .. } = action.describe();
                self.setbacks.send_modify(|setbacks| drop(setbacks.insert(action, format!("to {summary}: {error:#}"))));
                Ok(())
            }
            (result, _) => result,
        }?;
        Ok(Outcome::Done)
    }
}
