//! The result of a dry run or of `run --once`, as text or JSON.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Action, Change, Condition, Finding, Plan, State, Subject};

const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub actions: Vec<PlannedChange>,
    pub conditions: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct PlannedChange {
    pub subject: Subject,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Converged,
    Pending,
    Unknown,
}

impl Verdict {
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
        let pending = self.actions.iter().map(|planned| {
            format!(
                "{}: the agent has yet to {}",
                planned.subject, planned.change.summary
            )
        });
        let open = self
            .conditions
            .iter()
            .filter(|finding| !finding.state.is_settled());
        let points: Vec<_> = pending
            .chain(open.map(|finding| {
                format!("{}: {}: {}", finding.subject, finding.state, finding.detail)
            }))
            .collect();
        if points.is_empty() {
            "its settings call for none".to_owned()
        } else {
            points.join("; ")
        }
    }

    /// Known pending work outranks an unknown.
    pub fn verdict(&self) -> Verdict {
        let open: Vec<_> = self
            .conditions
            .iter()
            .filter(|finding| !finding.state.is_settled())
            .collect();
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
        let width = self
            .conditions
            .iter()
            .map(|finding| finding.subject.to_string().len())
            .fold("SUBJECT".len(), usize::max);
        let mut table = format!("{:width$}  {:7}  DETAIL\n", "SUBJECT", "STATE");
        for finding in &self.conditions {
            let Finding {
                subject,
                state,
                detail,
                ..
            } = finding;
            table += &format!("{subject:width$}  {state:7}  {detail}\n");
            table.extend(
                finding
                    .remedy()
                    .map(|remedy| format!("{:width$}  {:7}  {remedy}\n", "", "")),
            );
        }
        table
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
