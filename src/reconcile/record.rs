//! An action as the journal, Events and metrics record it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Change, Outcome, Subject};

/// An action that was carried out, or that failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionRecord {
    pub time: Timestamp,
    pub subject: String,
    pub action: String,
    pub summary: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Absent if it was done, or if it failed and held up what followed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
}

/// How an action ended, if it was neither simply done nor simply failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    /// It failed, and what followed went ahead.
    Warned,
    /// It went on in the background. How it ended is in a later record.
    Running,
}

impl ActionRecord {
    /// Records, at the present time, an action that was done or has failed with `error`.
    pub fn new(subject: &Subject, change: &Change, error: Option<String>) -> Self {
        let Change {
            action,
            summary,
            reason,
            ..
        } = change.clone();
        Self {
            time: Timestamp::now(),
            subject: subject.to_string(),
            action: action.to_owned(),
            summary,
            reason,
            error,
            ending: None,
        }
    }

    /// Records what an executor returned.
    pub fn of(subject: &Subject, change: &Change, result: &anyhow::Result<Outcome>) -> Self {
        let (error, ending) = match result {
            Ok(Outcome::Done) => (None, None),
            Ok(Outcome::Warning(warning)) => (Some(warning.clone()), Some(Ending::Warned)),
            Ok(Outcome::Running) => (None, Some(Ending::Running)),
            Err(error) => (Some(format!("{error:#}")), None),
        };
        Self {
            ending,
            ..Self::new(subject, change, error)
        }
    }

    /// One word for programs: `done`, `failed`, `warned` or `running`.
    pub fn outcome(&self) -> &'static str {
        match (self.ending, &self.error) {
            (Some(Ending::Warned), _) => "warned",
            (Some(Ending::Running), _) => "running",
            (None, Some(_)) => "failed",
            (None, None) => "done",
        }
    }
}

impl fmt::Display for ActionRecord {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            summary, reason, ..
        } = self;
        match (self.ending, &self.error) {
            (Some(Ending::Warned), Some(error)) => {
                write!(f, "FAILED to {summary}, and went on: {error}")
            }
            (_, Some(error)) => write!(f, "FAILED to {summary}: {error}"),
            (Some(Ending::Running), None) => {
                write!(f, "BEGAN to {summary} ({reason}), and left it running")
            }
            (_, None) => write!(f, "{summary} ({reason})"),
        }
    }
}
