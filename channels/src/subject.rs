//! A plan as callers see it: a state and some words for each channel and addon.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::execute::Batch;
use crate::plan::{Apply, Condition, Verdict};
use crate::shared::Shared;
use crate::work::Work;

/// From the least to the most pressing.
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
    pub(crate) withheld: Vec<Apply>,
    /// The state, once the work has succeeded.
    pub(crate) outlook: State,
}

/// Of many conditions of one state, this many are spelt out.
const DETAILS_SHOWN: usize = 3;

pub(crate) fn from_verdicts(
    mut verdicts: Vec<Verdict>,
    shared: &Arc<Shared>,
    term: Option<CancellationToken>,
) -> Vec<Subject> {
    let has_job: Vec<_> = verdicts
        .iter()
        .map(|verdict| verdict.job.is_some())
        .collect();
    let batch = Arc::new(Batch::new(
        verdicts
            .iter_mut()
            .filter_map(|verdict| verdict.job.take())
            .collect(),
    ));
    let mut all_work =
        (0..).map(|index| Work::new(batch.clone(), index, shared.clone(), term.clone()));
    let subject = |(verdict, has_job): (Verdict, bool)| {
        Subject::new(verdict, has_job.then(|| all_work.next()).flatten())
    };
    verdicts.into_iter().zip(has_job).map(subject).collect()
}

impl Subject {
    fn new(verdict: Verdict, work: Option<Work>) -> Self {
        let least = if work.is_some() {
            State::Pending
        } else {
            State::Current
        };
        let state = verdict
            .conditions
            .iter()
            .map(Condition::state)
            .fold(least, State::max);
        let (reasons, remarks): (Vec<_>, Vec<_>) = verdict
            .conditions
            .iter()
            .partition(|condition| condition.state() == state && state != State::Current);
        let mut reasons: Vec<_> = reasons.into_iter().map(ToString::to_string).collect();
        if reasons.len() > DETAILS_SHOWN {
            let more = reasons.split_off(DETAILS_SHOWN).len();
            reasons.push(format!("and {more} more"));
        }
        let detail = match (&work, &verdict.installed) {
            _ if !reasons.is_empty() => reasons.join("; "),
            (Some(work), _) => work.reason(),
            (None, Some(installed)) => format!("installed, {}", installed.label()),
            (None, None) => "read".into(),
        };
        let name = format!(
            "{}/{}",
            if verdict.is_channel {
                "channel"
            } else {
                "addon"
            },
            verdict.name.trim_start_matches('/')
        );
        let notes = remarks.into_iter().map(ToString::to_string).collect();
        let lasting = verdict
            .conditions
            .iter()
            .filter(|condition| !matches!(condition, Condition::Failed(_)));
        let outlook = lasting
            .map(Condition::state)
            .max()
            .filter(|state| *state > State::Pending)
            .unwrap_or(State::Current);
        Self {
            name,
            state,
            detail,
            notes,
            work,
            withheld: verdict.withheld,
            outlook,
        }
    }
}
