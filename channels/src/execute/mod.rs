//! Carries out a plan's jobs side by side. This is the only module that changes addons.

mod bookkeeping;
mod nodes;
mod object;
mod pki;
mod poll;
mod refusal;
mod throttle;

use std::collections::HashMap;

use futures::future::join_all;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken as Latch;

use bookkeeping::RecordBatcher;
pub(crate) use bookkeeping::write_ledger;
pub(crate) use nodes::label_control_plane;
use throttle::Throttle;

use crate::api::Writer;
use crate::object::{Kind, ObjectId, Stage};
use crate::plan::{Apply, Finish, Job};
use crate::state::{Inventory, Stamp, encode};

/// Webhooks wait for the other addons' objects, which they might reject while their pods start.
/// They stop waiting when nothing at all has happened for this long.
const HOOK_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(8);
const ERRORS_SHOWN: usize = 3;

/// Something that one job creates and others may need.
#[derive(PartialEq, Eq, Hash)]
enum Prerequisite {
    Namespace(String),
    Kind(Kind),
}

/// Each opens when its job gets that far, or ends.
#[derive(Default)]
struct Latches {
    prerequisites_applied: Latch,
    before_hooks: Latch,
    record_queued: Latch,
}

/// The jobs of one plan. All of them must be run, and at the same time.
pub(crate) struct Batch {
    pub jobs: Vec<Job>,
    latches: Vec<Latches>,
    providers: HashMap<Prerequisite, usize>,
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
                providers.extend(
                    target
                        .object
                        .defines
                        .iter()
                        .map(|(kind, _)| (Prerequisite::Kind(kind.clone()), index)),
                );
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

    pub async fn run(&self, index: usize, writer: &Writer) -> Result<(), String> {
        let (job, latches) = (&self.jobs[index], &self.latches[index]);
        let _open_at_the_end = [
            &latches.prerequisites_applied,
            &latches.before_hooks,
            &latches.record_queued,
        ]
        .map(|latch| latch.drop_guard_ref());
        // All at once if that works. One addon's may be what overfills the ledger.
        if job.intent.is_some()
            && self
                .intents
                .get_or_init(|| write_intents(writer, &self.jobs))
                .await
                .is_err()
        {
            write_intents(writer, std::slice::from_ref(job)).await?;
        }

        let (mut stamps, mut errors) = (Vec::new(), Vec::new());
        for stage in [
            Stage::Foundation,
            Stage::Configuration,
            Stage::Workload,
            Stage::Custom,
            Stage::Hook,
        ] {
            let applies: Vec<_> = job
                .applies
                .iter()
                .filter(|apply| apply.target.stage == stage)
                .collect();
            if stage == Stage::Hook {
                latches.before_hooks.cancel();
                // A webhook whose pods may never come would block the whole cluster.
                if !errors.is_empty() || applies.is_empty() {
                    break;
                }
                let others = join_all(
                    self.latches
                        .iter()
                        .map(|other| other.before_hooks.cancelled()),
                );
                tokio::select! { _ = others => {}, () = self.throttle.stalled(HOOK_TIMEOUT) => {} }
            }
            for result in join_all(
                applies
                    .into_iter()
                    .map(|apply| self.apply(job, apply, writer)),
            )
            .await
            {
                match result {
                    Ok(stamp) => stamps.push(stamp),
                    Err(error) => errors.push(error),
                }
            }
            latches.prerequisites_applied.cancel();
        }
        summarize(errors)?;
        match &job.finish {
            Some(finish) => self.finish(job, finish, stamps, latches, writer).await,
            None => Ok(()),
        }
    }

    async fn await_prerequisite(&self, prerequisite: Prerequisite) {
        if let Some(provider) = self.providers.get(&prerequisite) {
            self.latches[*provider]
                .prerequisites_applied
                .cancelled()
                .await;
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
        // The reverse of the order of creation: a webhook goes before its pods, an object before its CRD.
        for stage in [
            Stage::Hook,
            Stage::Custom,
            Stage::Workload,
            Stage::Configuration,
            Stage::Foundation,
        ] {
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

        let inventory = finish
            .inventory
            .map(|planned| encode(&with_stamps(planned, stamps)));
        let record = finish.record.map(encode);
        self.await_prerequisite(Prerequisite::Namespace(job.addon.namespace.clone()))
            .await;
        let receipt = self.records.enqueue(job.addon.clone(), inventory, record);
        latches.record_queued.cancel();
        let everyone = join_all(
            self.latches
                .iter()
                .map(|other| other.record_queued.cancelled()),
        );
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

async fn write_intents(writer: &Writer, jobs: &[Job]) -> Result<(), String> {
    let intent = |job: &Job| {
        Some((
            job.addon.inventory_key(),
            Some(encode(job.intent.as_ref()?)),
        ))
    };
    write_ledger(writer, jobs.iter().filter_map(intent).collect()).await
}

fn summarize(mut errors: Vec<String>) -> Result<(), String> {
    if errors.len() > ERRORS_SHOWN {
        let more = errors.len() - ERRORS_SHOWN;
        errors.truncate(ERRORS_SHOWN);
        errors.push(format!("and {more} more"));
    }
    if errors.is_empty() {
        Ok(())
    } else {
        Err(errors.join("; "))
    }
}
