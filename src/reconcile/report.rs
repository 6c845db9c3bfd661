//! The result of a dry run or of `run --once`, as text or JSON.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Action, Change, Condition, Finding, Plan, State, Subject, row, table};

const FORMAT_VERSION: u32 = 1;

/// The plans of any number of loops, as text.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub actions: Vec<PlannedChange>,
    pub conditions: Vec<Finding>,
}

/// An action that has yet to be carried out.
#[derive(Debug, Serialize)]
pub struct PlannedChange {
    pub subject: Subject,
    #[serde(flatten)]
    pub change: Change,
}

/// Whether a node has anything left to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Converged,
    Pending,
    Unknown,
}

impl Verdict {
    /// The exit code of `plan`, `status` and `run --once`.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Converged => 0,
            Self::Pending => 1,
            Self::Unknown => 2,
        }
    }
}

impl Report {
    pub fn of(plan: &Plan<impl Action, impl Condition>) -> Self {
        let planned = |(subject, action): &(Subject, _)| PlannedChange {
            subject: subject.clone(),
            change: Action::describe(action),
        };
        Self {
            actions: plan.actions.iter().map(planned).collect(),
            conditions: plan
                .conditions
                .iter()
                .map(|(subject, condition)| Finding::of(subject, condition))
                .collect(),
        }
    }

    pub fn from_findings(conditions: Vec<Finding>) -> Self {
        Self {
            actions: Vec::new(),
            conditions,
        }
    }

    pub fn append(&mut self, other: Self) {
        self.actions.extend(other.actions);
        self.conditions.extend(other.conditions);
    }

    /// What keeps the node from converging, in one line.
    pub fn open_points(&self) -> String {
        let mut points = Vec::new();
        for PlannedChange { subject, change } in &self.actions {
            points.push(format!(
                "{subject}: the agent has yet to {}",
                change.summary
            ));
        }
        points.extend(self.unsettled().map(Finding::line));
        if points.is_empty() {
            "its settings call for none".to_owned()
        } else {
            points.join("; ")
        }
    }

    fn unsettled(&self) -> impl Iterator<Item = &Finding> {
        self.conditions
            .iter()
            .filter(|finding| !finding.is_settled())
    }

    /// Known pending work outranks an unknown, which outranks a wait for another subject.
    pub fn verdict(&self) -> Verdict {
        let open: Vec<_> = self.unsettled().collect();
        let is_work =
            |finding: &&Finding| finding.state != State::Unknown && !finding.is_consequence;
        if !self.actions.is_empty() || open.iter().any(is_work) {
            Verdict::Pending
        } else if open.iter().any(|finding| finding.state == State::Unknown) {
            Verdict::Unknown
        } else if open.is_empty() {
            Verdict::Converged
        } else {
            Verdict::Pending
        }
    }

    pub fn exit_code(&self) -> u8 {
        self.verdict().exit_code()
    }

    /// The conditions, a line each.
    pub fn table(&self) -> String {
        // The heading is padded to the longest state, so that the column never changes its width.
        let mut rows = vec![row(["SUBJECT", "STATE  ", "DETAIL"])];
        for finding in &self.conditions {
            rows.push(vec![
                finding.subject.to_string(),
                finding.state.to_string(),
                finding.detail.clone(),
            ]);
            if let Some(remedy) = finding.remedy() {
                rows.push(row(["", "", remedy]));
            }
        }
        table(&rows)
    }

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "formatVersion": FORMAT_VERSION,
            "result": self.verdict(),
            "actions": self.actions,
            "conditions": self.conditions,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for PlannedChange { subject, change } in &self.actions {
            writeln!(
                f,
                "{subject}: {}\n    why:  {}",
                change.summary, change.reason
            )?;
            if let Some(next) = &change.then {
                writeln!(f, "    then: {next}")?;
            }
            for line in change.diff.iter().flat_map(|diff| diff.lines()) {
                writeln!(f, "    {line}")?;
            }
            writeln!(f)?;
        }
        if !self.conditions.is_empty() {
            writeln!(f, "{}", self.table())?;
        }
        match (self.verdict(), self.actions.len()) {
            (Verdict::Converged, _) => write!(f, "No changes: the node is converged."),
            (Verdict::Unknown, _) => write!(
                f,
                "No changes are known, but not everything could be checked."
            ),
            (Verdict::Pending, 0) => write!(f, "Not converged: see the table for what is awaited."),
            (Verdict::Pending, 1) => write!(f, "1 change is pending."),
            (Verdict::Pending, count) => write!(f, "{count} changes are pending."),
        }
    }
}
