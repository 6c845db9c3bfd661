//! What planners return. Logs and `kubeboot plan` print these same values.

use std::time::Duration;

use serde::Serialize;

use super::{Gauge, Metric, Subject};

/// Actions and conditions, each under its subject, such as `volume/main`.
///
/// One subject's actions run in order and stop at the first failure; subjects run side by side.
#[derive(Debug)]
pub struct Plan<A, C> {
    pub actions: Vec<(Subject, A)>,
    pub conditions: Vec<(Subject, C)>,
    pub gauges: Vec<Gauge>,
}

impl<A, C> Default for Plan<A, C> {
    fn default() -> Self {
        Self {
            actions: Vec::new(),
            conditions: Vec::new(),
            gauges: Vec::new(),
        }
    }
}

impl<A, C> Plan<A, C> {
    /// Adds an action, after the subject's earlier ones.
    pub fn act(&mut self, subject: Subject, action: A) {
        self.actions.push((subject, action));
    }

    /// Adds a condition.
    pub fn note(&mut self, subject: Subject, condition: C) {
        self.conditions.push((subject, condition));
    }

    /// Adds a gauge for `/metrics`.
    pub fn measure(&mut self, metric: Metric, label: impl ToString, value: f64) {
        self.gauges.push(Gauge {
            metric,
            label: label.to_string(),
            value,
        });
    }

    /// A plan with one condition and nothing to do.
    pub fn noting(subject: Subject, condition: C) -> Self {
        Self {
            conditions: vec![(subject, condition)],
            ..Self::default()
        }
    }
}

/// One change that a planner asks for and an executor makes.
pub trait Action: Send + Sync + 'static {
    /// What it does and why, for logs, the journal and `kubeboot plan`.
    fn describe(&self) -> Change;

    /// What the operator can do if it keeps failing.
    fn remedy(&self) -> String;

    fn timeout(&self) -> Timeout {
        Timeout::Within(Duration::from_secs(60))
    }
}

/// How an action ended, short of an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It failed, for this reason, and the actions after it go ahead. The planner decides when to
    /// try again.
    Warning(String),
    /// It goes on in the background.
    Running,
}

/// How long the driver waits for an action.
#[derive(Clone, Copy, Debug)]
pub enum Timeout {
    Within(Duration),
    /// As long as it takes, but shutdown does not wait for it.
    Unlimited,
    /// As long as it takes, even at shutdown.
    ToTheEnd,
}

/// The description of an action. It must hold no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Change {
    /// A stable identifier for programs, such as `format`.
    pub action: &'static str,
    /// What is done, worded to follow "to", as in "failed to …".
    pub summary: String,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// What follows, where it cannot be planned until this is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub then: Option<String>,
}

impl Change {
    pub fn new(
        action: &'static str,
        summary: impl Into<String>,
        reason: impl Into<String>,
    ) -> Self {
        Self {
            action,
            summary: summary.into(),
            reason: reason.into(),
            diff: None,
            then: None,
        }
    }

    pub fn with_diff(self, diff: String) -> Self {
        Self {
            diff: Some(diff),
            ..self
        }
    }

    /// Says what follows this change.
    pub fn then(self, next: impl Into<String>) -> Self {
        Self {
            then: Some(next.into()),
            ..self
        }
    }
}

/// A unified diff of two texts.
pub fn diff(old: &str, new: &str) -> String {
    similar::TextDiff::from_lines(old, new)
        .unified_diff()
        .context_radius(2)
        .missing_newline_hint(false)
        .to_string()
}
