//! A plan as callers see it: a state and some words for each channel and addon.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::error::join_briefly;
use crate::execute::Batch;
use crate::health::Health;
use crate::plan::{Apply, Condition, Verdict};
use crate::shared::Shared;
use crate::work::Work;

/// How a channel or an addon stands, ordered from the least to the most pressing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Installed, and as its manifest says.
    Current,
    /// Left alone on purpose: paused, contested, or no longer in its channel.
    Skipped,
    /// Its work will bring it up to date.
    Pending,
    /// Part of it could not be read.
    Unknown,
    /// It needs something that is expected to come by itself.
    Waiting,
    /// It was refused, or its work failed.
    Failed,
}

/// What a plan says about one channel or addon.
#[non_exhaustive]
pub struct Subject {
    /// `addon/<name>` or `channel/<location>`.
    pub name: String,
    /// The most pressing thing about it.
    pub state: State,
    /// The reason for the state. After `Waiting` it reads as the end of "waiting …".
    pub detail: String,
    /// Remarks that do not bear on the state, such as why an object is not pruned.
    pub notes: Vec<String>,
    /// What can be done now. A subject that waits may still have some.
    pub work: Option<Work>,
    /// Its rollout has failed, and a note says how. That does not bear on the state.
    #[doc(hidden)]
    pub has_failed_rollout: bool,
    /// It is kept at an earlier release than its channel names.
    #[doc(hidden)]
    pub is_rolled_back: bool,
    /// Of what is installed, before any work.
    pub(crate) health: Option<Health>,
    /// An object is kept only until its pods have gone.
    pub(crate) prunes_later: bool,
    /// Drift that a pause or a repair backoff leaves in place.
    pub(crate) withheld: Vec<Apply>,
    /// The state, once the work has succeeded.
    pub(crate) outlook: State,
}

/// One subject for each verdict. Their jobs form one batch, which stops when `term` is cancelled.
pub(crate) fn from_verdicts(
    mut verdicts: Vec<Verdict>,
    shared: &Arc<Shared>,
    term: Option<CancellationToken>,
) -> Vec<Subject> {
    let mut jobs = Vec::new();
    let mut job_indices = Vec::new();
    for verdict in &mut verdicts {
        job_indices.push(verdict.job.is_some().then_some(jobs.len()));
        jobs.extend(verdict.job.take());
    }
    let batch = Arc::new(Batch::new(jobs));
    let mut subjects = Vec::new();
    for (verdict, index) in verdicts.into_iter().zip(job_indices) {
        let work = index.map(|index| Work::new(batch.clone(), index, shared.clone(), term.clone()));
        subjects.push(Subject::new(verdict, work));
    }
    subjects
}

impl Subject {
    fn new(verdict: Verdict, work: Option<Work>) -> Self {
        let least = if work.is_some() {
            State::Pending
        } else {
            State::Current
        };
        let states = verdict.conditions.iter().map(Condition::state);
        let state = states.fold(least, State::max);

        let mut reasons = Vec::new();
        let mut notes = Vec::new();
        for condition in &verdict.conditions {
            if condition.state() == state && state != State::Current {
                reasons.push(condition.to_string());
            } else {
                notes.push(condition.to_string());
            }
        }
        let detail = if !reasons.is_empty() {
            join_briefly(reasons)
        } else if let Some(work) = &work {
            work.reason()
        } else if let Some(installed) = &verdict.installed {
            format!("installed, {}", installed.label())
        } else {
            "read".into()
        };

        let has_failed_rollout = verdict.health.as_ref().and_then(Health::failure).is_some();
        // After an apply it would be out of date.
        if work
            .as_ref()
            .is_none_or(|work| work.job().applies.is_empty())
        {
            notes.splice(..0, verdict.health.as_ref().and_then(remark_on));
        }
        let kind = if verdict.is_channel {
            "channel"
        } else {
            "addon"
        };
        Self {
            name: format!("{kind}/{}", verdict.name.trim_start_matches('/')),
            state,
            detail,
            notes,
            work,
            prunes_later: verdict
                .conditions
                .iter()
                .any(|it| matches!(it, Condition::Kept(_, reason) if reason.is_passing())),
            has_failed_rollout,
            is_rolled_back: verdict
                .conditions
                .iter()
                .any(|it| matches!(it, Condition::RolledBack { .. })),
            health: verdict.health,
            outlook: state_after_success(&verdict.conditions),
            withheld: verdict.withheld,
        }
    }
}

/// Work that succeeds clears an earlier failure and leaves nothing pending.
fn state_after_success(conditions: &[Condition]) -> State {
    conditions
        .iter()
        .filter(|condition| !matches!(condition, Condition::Failed(_)))
        .map(Condition::state)
        .filter(|state| *state > State::Pending)
        .max()
        .unwrap_or(State::Current)
}

fn remark_on(health: &Health) -> Option<String> {
    match health {
        Health::Healthy => None,
        Health::Failing(text) | Health::Stalled(text) => {
            Some(format!("its rollout has failed: {text}"))
        }
        Health::Unknown(text) => Some(format!("its health is unknown: {text}")),
        Health::Progressing(text) | Health::Unhealthy(text) => {
            Some(format!("not healthy yet: {text}"))
        }
    }
}
