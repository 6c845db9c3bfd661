//! The state of a subject, and what the operator can do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Subject;

/// A typed reason for a subject's state. Its text should hold no age or counter: each new text is
/// logged.
pub trait Condition: fmt::Display + Send + 'static {
    /// Its state, and the remedy if there is one.
    fn assess(&self) -> Assessment;

    fn state(&self) -> State {
        self.assess().state()
    }

    /// Whether it only follows from another subject's state, and so is no pending work itself.
    fn is_consequence(&self) -> bool {
        false
    }
}

/// A state with its remedy: what the operator can type or change. Nothing is blocked or failed
/// without one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Assessment {
    Ok,
    Skipped(Option<String>),
    Working,
    Waiting(Option<String>),
    Blocked(String),
    Failed(String),
    /// Something has failed that the agent only reports on. The node converges all the same.
    Advisory(String),
    Unknown,
}

impl Assessment {
    pub fn skipped(remedy: impl Into<String>) -> Self {
        Self::Skipped(Some(remedy.into()))
    }

    pub fn waiting(remedy: impl Into<String>) -> Self {
        Self::Waiting(Some(remedy.into()))
    }

    pub fn blocked(remedy: impl Into<String>) -> Self {
        Self::Blocked(remedy.into())
    }

    pub fn failed(remedy: impl Into<String>) -> Self {
        Self::Failed(remedy.into())
    }

    pub fn state(&self) -> State {
        match self {
            Self::Ok => State::Ok,
            Self::Skipped(_) => State::Skipped,
            Self::Working => State::Working,
            Self::Waiting(_) => State::Waiting,
            Self::Blocked(_) => State::Blocked,
            Self::Failed(_) | Self::Advisory(_) => State::Failed,
            Self::Unknown => State::Unknown,
        }
    }

    fn into_remedy(self) -> Option<String> {
        match self {
            Self::Skipped(remedy) | Self::Waiting(remedy) => remedy,
            Self::Blocked(remedy) | Self::Failed(remedy) | Self::Advisory(remedy) => Some(remedy),
            Self::Ok | Self::Working | Self::Unknown => None,
        }
    }
}

/// Where a subject is on its way to convergence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// Left alone on purpose. It does not keep the node from converging.
    Skipped,
    /// An action is under way.
    Working,
    /// Expected to resolve by itself.
    Waiting,
    /// Needs the operator.
    Blocked,
    /// An action failed, and will be tried again.
    Failed,
    /// Could not be observed.
    Unknown,
}

impl State {
    /// Whether there is nothing left to do or to wait for.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Ok | Self::Skipped)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A subject's condition as text, as logs, `/status` and the commands show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub subject: Subject,
    pub state: State,
    pub detail: String,
    /// Private, so that a finding can be made only from an [`Assessment`].
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
    /// It bears neither on readiness nor on an exit code.
    #[serde(
        default,
        rename = "advisory",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_advisory: bool,
    #[serde(skip)]
    pub(super) is_consequence: bool,
}

impl Finding {
    pub fn new(subject: &Subject, assessment: Assessment, detail: impl Into<String>) -> Self {
        let state = assessment.state();
        Self {
            subject: subject.clone(),
            state,
            detail: detail.into(),
            is_advisory: matches!(assessment, Assessment::Advisory(_)),
            remedy: assessment.into_remedy(),
            is_consequence: false,
        }
    }

    /// Renders a typed condition.
    pub fn of(subject: &Subject, condition: &impl Condition) -> Self {
        let finding = Self::new(subject, condition.assess(), condition.to_string());
        Self {
            is_consequence: condition.is_consequence(),
            ..finding
        }
    }

    /// Whether there is nothing left for the agent to do or to wait for.
    pub fn is_settled(&self) -> bool {
        self.state.is_settled() || self.is_advisory
    }

    /// What the operator can type or change.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }

    /// `subject: state: detail`.
    pub fn line(&self) -> String {
        format!("{}: {}: {}", self.subject, self.state, self.detail)
    }
}
