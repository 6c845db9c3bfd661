//! Decides what to do. Nothing here does I/O or reads a clock.

mod addon;
mod claims;
mod condition;
mod dependencies;
mod draft;
#[cfg(test)]
mod fixture;
mod history;
mod job;
pub(crate) mod memory;
mod prune;
mod removal;
mod sequence;
mod usable;

pub(crate) use condition::Condition;
use jiff::Timestamp;
pub(crate) use job::{Apply, ApplyReason, Cause, Edit, Finish, HistoryChange, Job, Prune};
use memory::Memory;
pub(crate) use removal::removal;

use crate::health::Health;
use crate::observe::Observation;
use crate::source::Download;
use crate::state::Record;

/// The operator's choices about pruning and waiting.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// Prune even when no hash shows that the manifest is whole.
    pub prune_unverified: bool,
    /// Prune CRDs, namespaces, volumes and their claims without an annotation on each.
    pub prune_data: bool,
    /// How long an addon waits for a CRD from elsewhere before it counts as failed.
    pub crd_timeout: std::time::Duration,
    /// Store how a release fares, even where there is nothing else to write.
    pub tracks_outcomes: bool,
    /// Go back by ourselves when a healthy release is followed by one that fails.
    pub auto_rollback: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            prune_unverified: false,
            prune_data: false,
            tracks_outcomes: false,
            auto_rollback: false,
            crd_timeout: std::time::Duration::from_secs(300),
        }
    }
}

/// What was decided about one channel or addon.
#[derive(Debug, Default)]
pub(crate) struct Verdict {
    pub name: String,
    pub is_channel: bool,
    pub installed: Option<Record>,
    /// Of what is installed, before any job.
    pub health: Option<Health>,
    pub conditions: Vec<Condition>,
    pub job: Option<Job>,
    /// What would be applied, but for a pause or a repair backoff.
    pub withheld: Vec<Apply>,
}

/// The inputs of one plan.
struct Context<'a> {
    observation: &'a Observation,
    memory: &'a Memory,
    policy: &'a Policy,
    now: Timestamp,
}

/// A verdict for each addon, and for each channel about which there is something to say.
pub(crate) fn plan(
    observation: &Observation,
    memory: &Memory,
    policy: &Policy,
    now: Timestamp,
) -> Vec<Verdict> {
    let context = Context {
        observation,
        memory,
        policy,
        now,
    };
    let claims = claims::ClaimedObjects::of(observation, now);
    let mut verdicts = channels(observation);
    for (addon, targets) in observation.addons() {
        verdicts.push(addon::plan(&context, &claims, addon, targets));
    }
    verdicts.extend(not_offered(observation));
    verdicts
}

fn channels(observation: &Observation) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for channel in &observation.catalog.channels {
        let warnings = channel.warnings.iter().cloned();
        let mut conditions: Vec<_> = warnings.map(Condition::Warning).collect();
        match &channel.file {
            Download::Done(file) if file.entries.is_empty() => {
                conditions.push(Condition::Warning("it lists no addons".into()))
            }
            Download::Done(_) => {}
            Download::Failed(problem) => conditions.push(Condition::Refused(problem.clone())),
            Download::Running if channel.copy.is_some() => {}
            Download::Running => conditions.push(Condition::Downloading(channel.location.short())),
        }
        if !conditions.is_empty() {
            verdicts.push(Verdict {
                name: channel.location.short(),
                is_channel: true,
                conditions,
                ..Verdict::default()
            });
        }
    }
    verdicts
}

/// Addons that one of our channels installed and no longer offers. They stay as they are.
fn not_offered(observation: &Observation) -> Vec<Verdict> {
    let catalog = &observation.catalog;
    let was_read = |location: &str| {
        catalog
            .channels
            .iter()
            .any(|channel| channel.copy.is_some() && channel.location.to_string() == location)
    };
    let mut verdicts = Vec::new();
    for (id, record) in &observation.cluster.records {
        if was_read(&record.channel) && !catalog.addons.iter().any(|addon| addon.id.name == id.name)
        {
            let name = id.name.clone();
            let condition = if catalog.listed.contains(&name) {
                Condition::NoEntry
            } else {
                Condition::LeftChannel(name.clone())
            };
            verdicts.push(Verdict {
                name,
                installed: Some(record.clone()),
                conditions: vec![condition],
                ..Verdict::default()
            });
        }
    }
    verdicts
}
