//! The latest findings of every loop.

use std::collections::BTreeMap;

use tokio::sync::watch;
use tracing::{info, warn};

use super::{Finding, State};

#[derive(Default)]
pub struct Posting {
    pub findings: Vec<Finding>,
    /// The findings of the last whole pass, so that a retry does not log them again.
    logged: Vec<Finding>,
}

#[derive(Clone, Default)]
pub struct Board(watch::Sender<BTreeMap<String, Posting>>);

impl Board {
    /// Shows what a loop is doing now.
    pub fn show(&self, name: &str, findings: Vec<Finding>) {
        self.0.send_modify(|board| board.entry(name.to_owned()).or_default().findings = findings);
    }

    /// Shows the outcome of a pass, and logs what is new in it.
    pub fn post(&self, name: &str, findings: Vec<Finding>) {
        self.0.send_modify(|board| {
            let posting = board.entry(name.to_owned()).or_default();
            findings.iter().filter(|finding| !posting.logged.contains(finding)).for_each(log);
            *posting = Posting { logged: findings.clone(), findings };
        });
    }

    pub fn remove(&self, name: &str) {
        self.0.send_modify(|board| drop(board.remove(name)));
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.0.borrow().values().flat_map(|posting| posting.findings.clone()).collect()
    }

    /// Whether every loop that has begun has nothing more to do.
    pub fn is_settled(&self) -> bool {
        self.0.borrow().values().flat_map(|posting| &posting.findings).all(|finding| finding.state.is_settled())
    }

    pub fn watch(&self) -> watch::Receiver<BTreeMap<String, Posting>> {
        self.0.subscribe()
    }
}

fn log(Finding { subject, state, detail, remedy }: &Finding) {
    let remedy = remedy.as_ref().map(|remedy| format!("; {remedy}")).unwrap_or_default();
    match state {
        State::Working => {}
        State::Ok | State::Waiting => info!("{subject}: {state}: {detail}{remedy}"),
        State::Skipped | State::Blocked | State::Failed | State::Unknown => {
            warn!("{subject}: {state}: {detail}{remedy}")
        }
    }
}
