//! Results, as text or JSON, on standard output.

use std::io::Write;

use serde::Serialize;

use super::args::Output;
use crate::work::Step;
use crate::{State, Subject};

/// Ignores errors: a reader that has gone, such as `head`, is no reason to stop half way through an
/// apply.
pub(super) fn print(text: &str) {
    std::io::stdout().write_all(text.as_bytes()).ok();
}

pub(super) fn print_json(value: &impl Serialize) {
    print(&(serde_json::to_string_pretty(value).unwrap_or_default() + "\n"));
}

/// Aligns the rows in columns. The first row is the heading.
pub(super) fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// A subject as reported: what is planned for it, or what was done.
#[derive(Serialize)]
pub(super) struct Line {
    pub subject: String,
    pub state: State,
    pub detail: String,
    /// Work was done on it in this run.
    pub changed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// Drift that a pause or a repair backoff leaves in place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<Step>,
    #[serde(skip)]
    pub prunes_later: bool,
}

impl Line {
    fn new(subject: &str, state: State, detail: String) -> Self {
        Self {
            subject: subject.into(),
            state,
            detail,
            changed: false,
            notes: Vec::new(),
            steps: Vec::new(),
            withheld: Vec::new(),
            prunes_later: false,
        }
    }

    pub fn of(subject: &Subject) -> Self {
        Self {
            notes: subject.notes.clone(),
            prunes_later: subject.prunes_later,
            ..Self::new(&subject.name, subject.state, subject.detail.clone())
        }
    }

    pub fn failure(subject: &str, error: &anyhow::Error) -> Self {
        Self::new(subject, State::Failed, format!("{error:#}"))
    }

    /// With the steps of its work. With `brief`, long new objects are cut short.
    pub fn with_diffs(subject: &Subject, brief: bool) -> Self {
        let steps = subject
            .work
            .as_ref()
            .map(|work| work.steps(brief))
            .unwrap_or_default();
        Self {
            steps,
            withheld: subject
                .withheld
                .iter()
                .map(|apply| Step::of(apply, brief))
                .collect(),
            ..Self::of(subject)
        }
    }

    /// Whether an apply would do something about it.
    pub fn is_pending(&self) -> bool {
        !self.steps.is_empty() || self.state == State::Pending
    }

    /// The state as the table and the log show it.
    pub fn word(&self) -> &'static str {
        match self.state {
            State::Current if self.changed => "updated",
            State::Current => "current",
            State::Skipped => "skipped",
            State::Pending => "pending",
            State::Unknown => "unknown",
            State::Waiting => "waiting",
            State::Failed => "failed",
        }
    }
}

/// Prints the diffs and a table of the subjects, or all of it as JSON.
pub(super) fn report(lines: &[Line], output: Output) {
    if output == Output::Json {
        return print_json(&serde_json::json!({"subjects": lines}));
    }
    for line in lines {
        if line.steps.is_empty() && line.withheld.is_empty() {
            continue;
        }
        let mut steps: String = line.steps.iter().map(Step::to_string).collect();
        for step in &line.withheld {
            steps += &format!("would {step}");
        }
        print(&format!("== {}\n{steps}\n", line.subject));
    }
    let mut rows = vec![["SUBJECT", "STATE", "DETAIL"].map(String::from).to_vec()];
    for line in lines {
        rows.push(vec![
            line.subject.clone(),
            line.word().into(),
            line.detail.clone(),
        ]);
        for note in &line.notes {
            rows.push(vec![String::new(), "note".into(), note.clone()]);
        }
    }
    if !lines.is_empty() {
        print(&table(&rows));
    }
}
