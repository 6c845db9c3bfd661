//! Carries out a plan's jobs side by side. This is the only module that changes addons.

mod bookkeeping;
mod nodes;
mod object;
mod pki;
mod poll;
mod refusal;
mod rewrite;
mod sheet;
mod throttle;

use std::collections::{BTreeMap, HashMap};

use bookkeeping::RecordBatcher;
pub(crate) use bookkeeping::write_ledger;
use futures::future::join_all;
pub(crate) use nodes::label_control_plane;
pub(crate) use sheet::write as write_sheet;
use throttle::Throttle;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken as Latch;

use crate::api::Writer;
use crate::error::join_briefly;
use crate::object::{Kind, ObjectId, Stage};
use crate::plan::{Apply, ApplyReason, Finish, Job};
use crate::state::ledger::MOVED;
use crate::state::sheet::Entries;
use crate::state::{Inventory, Stamp, encode};

/// Webhooks wait for the other addons' objects, which they might reject while their pods start.
/// They stop waiting when nothing at all has happened for this long.
const HOOK_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(8);
/// The order in which objects are applied. They are pruned in the reverse order.
const STAGES: [Stage; 6] = [
    Stage::Foundation,
    Stage::Configuration,
    Stage::Dependent,
    Stage::Workload,
    Stage::Custom,
    Stage::Hook,
];

/// Something that one job creates and others may need.
#[derive(PartialEq, Eq, Hash)]
enum Prerequisite {
    Namespace(String),
    Kind(Kind),
    /// A service account, by namespace and name.
    Account(String, String),
}

/// How far one job has got. Each latch opens when the job gets that far, or ends.
#[derive(Default)]
struct Latches {
    prerequisites_applied: Latch,
    accounts_applied: Latch,
    before_hooks: Latch,
    record_queued: Latch,
}

/// The jobs of one plan. All of them must be run, and at the same time.
pub(crate) struct Batch {
    pub jobs: Vec<Job>,
    latches: Vec<Latches>,
    /// The index of the job that creates each prerequisite.
    providers: HashMap<Prerequisite, usize>,
    /// The result of writing all jobs' intents at once.
    intents: OnceCell<Result<(), String>>,
    records: RecordBatcher,
    pub throttle: Throttle,
}

impl Batch {
    pub fn new(jobs: Vec<Job>) -> Self {
        let mut providers = HashMap::new();
        for (index, job) in jobs.iter().enumerate() {
            for target in job.applies.iter().map(|apply| &apply.target) {
                if target.id.kind.is_namespace() {
                    providers.insert(Prerequisite::Namespace(target.id.name.clone()), index);
                }
                if target.id.kind.pair() == ("", "ServiceAccount") {
                    let ObjectId {
                        namespace, name, ..
                    } = target.id.clone();
                    providers.insert(Prerequisite::Account(namespace, name), index);
                }
                for (kind, _) in &target.object.defines {
                    providers.insert(Prerequisite::Kind(kind.clone()), index);
                }
            }
        }
        let latches = jobs.iter().map(|_| Latches::default()).collect();
        Self {
            jobs,
            latches,
            providers,
            intents: OnceCell::new(),
            records: RecordBatcher::default(),
            throttle: Throttle::default(),
        }
    }

    /// Runs the job with this index to its end.
    pub async fn run(&self, index: usize, writer: &Writer) -> Result<(), String> {
        let result = self.run_stages(index, writer).await;
        let ended = writer.end_exemptions(&self.jobs[index].exempted).await;
        result.and(ended.map_err(|error| format!("ending our exemption from a webhook: {error}")))
    }

    async fn run_stages(&self, index: usize, writer: &Writer) -> Result<(), String> {
        let job = &self.jobs[index];
        let latches = &self.latches[index];
        let _open_at_the_end = [
            &latches.prerequisites_applied,
            &latches.accounts_applied,
            &latches.before_hooks,
            &latches.record_queued,
        ]
        .map(|latch| latch.drop_guard_ref());
        self.write_intent(job, writer).await?;

        let mut stamps = Vec::new();
        let mut errors = Vec::new();
        for stage in STAGES {
            let mut applies = Vec::new();
            for apply in &job.applies {
                if apply.target.stage == stage {
                    applies.push(apply);
                }
            }
            if stage == Stage::Hook {
                latches.before_hooks.cancel();
                // A webhook whose pods may never come would block the whole cluster.
                // One that exists may be what has denied the other objects, though, so that is updated.
                if !errors.is_empty() {
                    let is_denied = errors
                        .iter()
                        .any(|error: &String| refusal::is_denial(error));
                    applies.retain(|apply| {
                        is_denied && matches!(apply.why, ApplyReason::Differs { .. })
                    });
                }
                if applies.is_empty() {
                    break;
                }
                self.await_other_jobs_before_hooks().await;
            }
            let requests = applies.iter().map(|apply| self.apply(job, apply, writer));
            for result in join_all(requests).await {
                match result {
                    Ok(stamp) => stamps.push(stamp),
                    Err(error) => errors.push(error),
                }
            }
            latches.prerequisites_applied.cancel();
            if stage == Stage::Configuration {
                latches.accounts_applied.cancel();
            }
        }
        summarize(errors)?;
        match &job.finish {
            Some(finish) => self.finish(job, finish, stamps, latches, writer).await,
            None => Ok(()),
        }
    }

    /// Stores what must be known before the first apply.
    async fn write_intent(&self, job: &Job, writer: &Writer) -> Result<(), String> {
        let mut inventory = job.intent.as_ref();
        if shares_intent(job) {
            // All at once; or else alone, since another addon's may be what overfills the ledger.
            let write_all = || write_intents(writer, &self.jobs);
            let mut written = self.intents.get_or_init(write_all).await.clone();
            if written.is_err() {
                written = write_intents(writer, std::slice::from_ref(job)).await;
            }
            if written.is_ok() || job.storage.is_shared {
                inventory = None;
                written?;
            }
        }
        let entries = Entries {
            inventory,
            history: job.history.before.as_ref(),
            rollback: job.history.rollback.as_ref(),
        };
        sheet::write(writer, &job.addon, job.storage, &entries).await?;
        if inventory.is_some() && !job.storage.is_marked {
            write_ledger(
                writer,
                [(job.addon.inventory_key(), Some(MOVED.into()))].into(),
            )
            .await?;
        }
        Ok(())
    }

    async fn await_other_jobs_before_hooks(&self) {
        let others = self.latches.iter().map(|job| job.before_hooks.cancelled());
        tokio::select! {
            _ = join_all(others) => {}
            () = self.throttle.stalled(HOOK_TIMEOUT) => {}
        }
    }

    /// Waits for the job that creates this, if one does.
    async fn await_prerequisite(&self, prerequisite: Prerequisite) {
        let Some(provider) = self.providers.get(&prerequisite) else {
            return;
        };
        let latches = &self.latches[*provider];
        match prerequisite {
            Prerequisite::Account(..) => latches.accounts_applied.cancelled().await,
            _ => latches.prerequisites_applied.cancelled().await,
        }
    }

    async fn apply(
        &self,
        job: &Job,
        apply: &Apply,
        writer: &Writer,
    ) -> Result<(ObjectId, Stamp), String> {
        let id = &apply.target.id;
        if apply.target.stage != Stage::Foundation {
            self.await_prerequisite(Prerequisite::Namespace(id.namespace.clone()))
                .await;
            self.await_prerequisite(Prerequisite::Kind(id.kind.clone()))
                .await;
        }
        if let Some(account) = &apply.target.object.account {
            self.await_prerequisite(Prerequisite::Account(id.namespace.clone(), account.clone()))
                .await;
        }
        match object::apply(writer, &self.throttle, job, apply).await {
            Ok(stamp) => Ok((id.clone(), stamp)),
            Err(error) if apply.target.object.line == 0 => Err(format!("needsPKI: {id}: {error}")),
            Err(error) => Err(format!(
                "{}:{}: {id}: {error}",
                job.source, apply.target.object.line
            )),
        }
    }

    async fn finish(
        &self,
        job: &Job,
        finish: &Finish,
        stamps: Vec<(ObjectId, Stamp)>,
        latches: &Latches,
        writer: &Writer,
    ) -> Result<(), String> {
        // A webhook goes before its pods, and an object before its CRD.
        for stage in STAGES.into_iter().rev() {
            let prunes = finish
                .prunes
                .iter()
                .filter(|prune| Stage::of(&prune.id.kind, false) == stage);
            let results =
                join_all(prunes.map(|prune| self.throttle.request(object::prune(writer, prune))))
                    .await;
            summarize(results.into_iter().filter_map(Result::err).collect())?;
        }
        if let Some(which) = finish.mark_nodes {
            nodes::mark_for_update(writer, &self.throttle, which)
                .await
                .map_err(|error| format!("marking nodes for update: {error}"))?;
        }

        let stamped = finish.inventory.map(|planned| with_stamps(planned, stamps));
        let inventory = self
            .throttle
            .request(Box::pin(sheet::conclude(writer, job, stamped)))
            .await?;
        let record = finish.record.map(encode);
        self.await_prerequisite(Prerequisite::Namespace(job.addon.namespace.clone()))
            .await;
        let receipt = self.records.enqueue(job.addon.clone(), inventory, record);
        latches.record_queued.cancel();
        let everyone = join_all(self.latches.iter().map(|job| job.record_queued.cancelled()));
        self.records.flush(writer, everyone, receipt).await
    }
}

/// The planned inventory, with the stamps of those of its objects that were just applied.
fn with_stamps(planned: &Inventory, stamps: Vec<(ObjectId, Stamp)>) -> Inventory {
    let mut inventory = planned.clone();
    for (id, stamp) in stamps {
        if let Some(listed) = inventory.objects.get_mut(&id) {
            *listed = stamp;
        }
    }
    inventory
}

/// An addon with no sheet yet puts its intent in the ledger too. That is one write for a whole channel.
fn shares_intent(job: &Job) -> bool {
    let storage = job.storage;
    job.intent.is_some() && (storage.is_shared || !(storage.has_sheet || storage.is_marked))
}

async fn write_intents(writer: &Writer, jobs: &[Job]) -> Result<(), String> {
    let mut changes = BTreeMap::new();
    for job in jobs.iter().filter(|job| shares_intent(job)) {
        if let Some(intent) = &job.intent {
            changes.insert(job.addon.inventory_key(), Some(encode(intent)));
        }
    }
    write_ledger(writer, changes).await
}

fn summarize(errors: Vec<String>) -> Result<(), String> {
    if errors.is_empty() {
        Ok(())
    } else {
        Err(join_briefly(errors))
    }
}
