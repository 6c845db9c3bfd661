//! The latest findings of every loop, how each loop fares, and the changes that they make.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};
use tracing::{info, warn};

use super::{Assessment, Deed, Finding, Gauge, State};

/// A listener that falls further behind than this misses the oldest changes.
const BACKLOG: usize = 256;

#[derive(Default)]
pub struct Posting {
    pub findings: Vec<Finding>,
    pub gauges: Vec<Gauge>,
    pub tally: Tally,
    /// The findings of the last whole pass, so that a retry does not log them again.
    logged: Vec<Finding>,
    /// When each subject entered each state that it is in.
    since: BTreeMap<(String, State), Timestamp>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub passes: u64,
    pub errors: u64,
    pub time_spent: Duration,
    pub last_success: Option<Timestamp>,
}

/// What a loop is at. It has stalled if it is not heard from by `until`.
#[derive(Clone, Copy)]
pub struct Pulse {
    pub is_busy: bool,
    pub until: Option<Instant>,
}

/// By action and outcome.
type DeedCounts = BTreeMap<(String, &'static str), u64>;

#[derive(Clone)]
pub struct Board {
    postings: watch::Sender<BTreeMap<String, Posting>>,
    pulses: watch::Sender<BTreeMap<String, Pulse>>,
    deeds: broadcast::Sender<Deed>,
    deed_counts: watch::Sender<DeedCounts>,
    blocks: broadcast::Sender<(Finding, Timestamp)>,
}

impl Default for Board {
    fn default() -> Self {
        Self {
            postings: Default::default(),
            pulses: Default::default(),
            deeds: broadcast::Sender::new(BACKLOG),
            deed_counts: Default::default(),
            blocks: broadcast::Sender::new(BACKLOG / 8),
        }
    }
}

impl Board {
    fn edit(&self, name: &str, edit: impl FnOnce(&mut Posting)) {
        self.postings
            .send_modify(|board| edit(board.entry(name.to_owned()).or_default()));
    }

    /// Shows what a loop is doing now.
    pub fn show(&self, name: &str, findings: Vec<Finding>) {
        self.edit(name, |posting| posting.set(findings));
    }

    /// Keeps the node from looking ready before this loop has made its first pass.
    pub fn expect(&self, name: &str) {
        self.show(
            name,
            vec![Finding::new(name, Assessment::Working, "starting")],
        );
    }

    /// Shows the outcome of a pass, and logs what is new in it.
    pub fn post(&self, name: &str, findings: Vec<Finding>) {
        self.edit(name, |posting| {
            findings
                .iter()
                .filter(|finding| !posting.logged.contains(finding))
                .for_each(log);
            for finding in findings
                .iter()
                .filter(|finding| finding.state == State::Blocked)
            {
                if !posting
                    .logged
                    .iter()
                    .any(|old| old.subject == finding.subject && old.state == State::Blocked)
                {
                    self.blocks.send((finding.clone(), Timestamp::now())).ok();
                }
            }
            posting.since.retain(|(subject, state), _| {
                findings
                    .iter()
                    .any(|finding| finding.subject == *subject && finding.state == *state)
            });
            posting.logged = findings.clone();
            posting.set(findings);
        });
    }

    /// `gauges` is `None` if nothing could be observed, which keeps the last ones.
    pub fn count_pass(
        &self,
        name: &str,
        time_spent: Duration,
        has_error: bool,
        gauges: Option<Vec<Gauge>>,
    ) {
        self.edit(name, |posting| {
            let Tally {
                passes,
                errors,
                time_spent: total,
                last_success,
            } = &mut posting.tally;
            (*passes, *errors, *total) = (
                *passes + 1,
                *errors + u64::from(has_error),
                *total + time_spent,
            );
            *last_success = (!has_error).then(Timestamp::now).or(*last_success);
            posting.gauges = gauges.unwrap_or(std::mem::take(&mut posting.gauges));
        });
    }

    pub fn beat(&self, name: &str, pulse: Pulse) {
        self.pulses
            .send_modify(|pulses| pulses.extend([(name.to_owned(), pulse)]));
    }

    pub fn announce(&self, deed: Deed) {
        self.deed_counts.send_modify(|counts| {
            *counts
                .entry((deed.action.clone(), deed.outcome()))
                .or_default() += 1
        });
        self.deeds.send(deed).ok();
    }

    pub fn deed_counts(&self) -> DeedCounts {
        self.deed_counts.borrow().clone()
    }

    pub fn remove(&self, name: &str) {
        self.postings.send_modify(|board| drop(board.remove(name)));
        self.pulses
            .send_modify(|pulses| pulses.retain(|other, _| other != name));
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.dated_findings()
            .into_iter()
            .map(|(finding, _)| finding)
            .collect()
    }

    /// Each with the time since which its subject has been in that state.
    pub fn dated_findings(&self) -> Vec<(Finding, Timestamp)> {
        let dated = |posting: &Posting, finding: &Finding| {
            (
                finding.clone(),
                posting
                    .since
                    .get(&(finding.subject.clone(), finding.state))
                    .copied()
                    .unwrap_or_else(Timestamp::now),
            )
        };
        self.postings
            .borrow()
            .values()
            .flat_map(|posting| {
                posting
                    .findings
                    .iter()
                    .map(move |finding| dated(posting, finding))
            })
            .collect()
    }

    /// Whether every loop that has begun has nothing more to do.
    pub fn is_settled(&self) -> bool {
        self.postings
            .borrow()
            .values()
            .flat_map(|posting| &posting.findings)
            .all(|finding| finding.state.is_settled())
    }

    /// The loops that are in the middle of a pass.
    pub fn busy(&self) -> Vec<String> {
        self.pulses
            .borrow()
            .iter()
            .filter(|(_, pulse)| pulse.is_busy)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn stalled(&self) -> Vec<String> {
        let is_late = |pulse: &Pulse| pulse.until.is_some_and(|until| Instant::now() > until);
        self.pulses
            .borrow()
            .iter()
            .filter(|(_, pulse)| is_late(pulse))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn watch(&self) -> watch::Receiver<BTreeMap<String, Posting>> {
        self.postings.subscribe()
    }

    pub fn deeds(&self) -> broadcast::Receiver<Deed> {
        self.deeds.subscribe()
    }

    /// Each time that a subject comes to need an operator.
    pub fn blocks(&self) -> broadcast::Receiver<(Finding, Timestamp)> {
        self.blocks.subscribe()
    }
}

impl Posting {
    fn set(&mut self, findings: Vec<Finding>) {
        for finding in &findings {
            self.since
                .entry((finding.subject.clone(), finding.state))
                .or_insert_with(Timestamp::now);
        }
        self.findings = findings;
    }
}

fn log(finding: &Finding) {
    let Finding {
        subject,
        state,
        detail,
        ..
    } = finding;
    let remedy = finding
        .remedy()
        .map(|remedy| format!("; {remedy}"))
        .unwrap_or_default();
    match state {
        State::Working => {}
        State::Ok | State::Waiting => info!("{subject}: {state}: {detail}{remedy}"),
        State::Skipped | State::Blocked | State::Failed | State::Unknown => {
            warn!("{subject}: {state}: {detail}{remedy}")
        }
    }
}
