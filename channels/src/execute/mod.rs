//! Carries out a plan's jobs side by side. This is the only module that changes addons.

mod bookkeeping;
mod nodes;
mod object;
mod pace;
mod pki;

use std::collections::HashMap;

use futures::future::join_all;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken as Latch;

use bookkeeping::RecordBatcher;
pub(crate) use bookkeeping::write_ledger;
pub(crate) use nodes::label_control_plane;
use pace::Pace;

use crate::api::Writer;
use crate::object::{Kind, ObjectId, Stage};
use crate::plan::{Apply, Edit, Finish, Job};
use crate::state::{Stamp, encode};

/// Webhooks wait for the other addons' objects, which they might reject while their pods start.
/// They stop waiting when nothing at all has happened for this long.
const HOOK_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(8);
const ERRORS_SHOWN: usize = 3;

/// Something that one job creates and others may need.
#[derive(PartialEq, Eq, Hash)]
enum Foundation {
    Namespace(String),
    Kind(Kind),
}

/// Each opens when its job gets that far, or ends.
#[derive(Default)]
struct Latches {
    founded: Latch,
    before_hooks: Latch,
    before_books: Latch,
}

/// The jobs of one plan. All of them must be run, and at the same time.
pub(crate) struct Batch {
    pub jobs: Vec<Job>,
    latches: Vec<Latches>,
    founders: HashMap<Foundation, usize>,
    intents: OnceCell<Result<(), String>>,
    books: RecordBatcher,
    pub pace: Pace,
}

impl Batch {
    pub fn new(jobs: Vec<Job>) -> Self {
        let mut founders = HashMap::new();
        for (index, job) in jobs.iter().enumerate() {
            for target in job.applies.iter().map(|apply| &apply.target) {
                if target.id.kind.is_namespace() {
                    founders.insert(Foundation::Namespace(target.id.name.clone()), index);
                }
                founders.extend(
                    target
                        .object
                        .defines
                        .iter()
                        .map(|(kind, _)| (Foundation::Kind(kind.clone()), index)),
                );
            }
        }
        let latches = jobs.iter().map(|_| Latches::default()).collect();
        Self {
            jobs,
            latches,
            founders,
            intents: OnceCell::new(),
            books: RecordBatcher::default(),
            pace: Pace::default(),
        }
    }

    pub async fn run(&self, index: usize, writer: &Writer) -> Result<(), String> {
        let (job, latches) = (&self.jobs[index], &self.latches[index]);
        let _open_at_the_end = [
            &latches.founded,
            &latches.before_hooks,
            &latches.before_books,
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
                tokio::select! { _ = others => {}, () = self.pace.stalled(HOOK_TIMEOUT) => {} }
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
            latches.founded.cancel();
        }
        summarize(errors)?;
        match &job.finish {
            Some(finish) => self.finish(job, finish, stamps, latches, writer).await,
            None => Ok(()),
        }
    }

    async fn founded(&self, foundation: Foundation) {
        if let Some(founder) = self.founders.get(&foundation) {
            self.latches[*founder].founded.cancelled().await;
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
            self.founded(Foundation::Namespace(id.namespace.clone()))
                .await;
            self.founded(Foundation::Kind(id.kind.clone())).await;
        }
        match object::apply(writer, &self.pace, job, apply).await {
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
                join_all(prunes.map(|prune| self.pace.request(object::prune(writer, prune)))).await;
            summarize(results.into_iter().filter_map(Result::err).collect())?;
        }
        if let Some(which) = finish.mark_nodes {
            nodes::mark_for_update(writer, &self.pace, which)
                .await
                .map_err(|error| format!("marking nodes for update: {error}"))?;
        }

        let inventory = match &finish.inventory {
            Edit::Set(planned) => {
                let mut inventory = planned.clone();
                inventory.objects.extend(
                    stamps
                        .into_iter()
                        .filter(|(id, _)| planned.objects.contains_key(id)),
                );
                Some(Some(encode(&inventory)))
            }
            Edit::Remove => Some(None),
            Edit::Keep => None,
        };
        let record = match &finish.record {
            Edit::Set(record) => Some(Some(encode(record))),
            Edit::Remove => Some(None),
            Edit::Keep => None,
        };
        self.founded(Foundation::Namespace(job.addon.namespace.clone()))
            .await;
        let receipt = self.books.enter(job.addon.clone(), inventory, record);
        latches.before_books.cancel();
        let everyone = join_all(
            self.latches
                .iter()
                .map(|other| other.before_books.cancelled()),
        );
        self.books.close(writer, everyone, receipt).await
    }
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
