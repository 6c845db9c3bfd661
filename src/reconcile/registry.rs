//! The latest findings of every loop, how each loop fares, and the changes that they make.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};
use tracing::{info, warn};

use super::{ActionRecord, Assessment, Finding, Gauge, State, Subject};

/// A listener that falls further behind than this misses the oldest changes.
const BACKLOG: usize = 256;

#[derive(Default)]
pub struct LoopStatus {
    pub findings: Vec<Finding>,
    pub gauges: Vec<Gauge>,
    pub counts: PassCounts,
    /// The findings of the last whole pass, so that a retry does not log them again.
    logged: Vec<Finding>,
    /// When each subject entered each state that it is in.
    since: BTreeMap<(Subject, State), Timestamp>,
}

#[derive(Clone, Copy, Default)]
pub struct PassCounts {
    pub passes: u64,
    pub errors: u64,
    pub time_spent: Duration,
    pub last_success: Option<Timestamp>,
}

/// What a loop is at. It has stalled if it is not heard from by `until`.
#[derive(Clone, Copy)]
pub struct Heartbeat {
    pub is_busy: bool,
    pub until: Option<Instant>,
}

/// By action and outcome.
type ActionCounts = BTreeMap<(String, &'static str), u64>;

#[derive(Clone)]
pub struct StatusRegistry {
    statuses: watch::Sender<BTreeMap<Subject, LoopStatus>>,
    heartbeats: watch::Sender<BTreeMap<Subject, Heartbeat>>,
    records: broadcast::Sender<ActionRecord>,
    action_counts: watch::Sender<ActionCounts>,
    blocks: broadcast::Sender<(Finding, Timestamp)>,
}

impl Default for StatusRegistry {
    fn default() -> Self {
        Self {
            statuses: Default::default(),
            heartbeats: Default::default(),
            records: broadcast::Sender::new(BACKLOG),
            action_counts: Default::default(),
            blocks: broadcast::Sender::new(BACKLOG / 8),
        }
    }
}

impl StatusRegistry {
    fn edit(&self, name: &Subject, edit: impl FnOnce(&mut LoopStatus)) {
        self.statuses
            .send_modify(|registry| edit(registry.entry(name.clone()).or_default()));
    }

    /// Shows what a loop is doing now.
    pub fn show(&self, name: &Subject, findings: Vec<Finding>) {
        self.edit(name, |status| status.set(findings));
    }

    /// Keeps the node from looking ready before this loop has made its first pass.
    pub fn expect(&self, name: &Subject) {
        self.show(
            name,
            vec![Finding::new(name, Assessment::Working, "starting")],
        );
    }

    /// Shows the outcome of a pass, and logs what is new in it.
    pub fn post(&self, name: &Subject, findings: Vec<Finding>) {
        self.edit(name, |status| {
            findings
                .iter()
                .filter(|finding| !status.logged.contains(finding))
                .for_each(log);
            for finding in findings
                .iter()
                .filter(|finding| finding.state == State::Blocked)
            {
                if !status
                    .logged
                    .iter()
                    .any(|old| old.subject == finding.subject && old.state == State::Blocked)
                {
                    self.blocks.send((finding.clone(), Timestamp::now())).ok();
                }
            }
            status.since.retain(|(subject, state), _| {
                findings
                    .iter()
                    .any(|finding| finding.subject == *subject && finding.state == *state)
            });
            status.logged = findings.clone();
            status.set(findings);
        });
    }

    /// `gauges` is `None` if nothing could be observed, which keeps the last ones.
    pub fn count_pass(
        &self,
        name: &Subject,
        time_spent: Duration,
        has_error: bool,
        gauges: Option<Vec<Gauge>>,
    ) {
        self.edit(name, |status| {
            let PassCounts {
                passes,
                errors,
                time_spent: total,
                last_success,
            } = &mut status.counts;
            (*passes, *errors, *total) = (
                *passes + 1,
                *errors + u64::from(has_error),
                *total + time_spent,
            );
            *last_success = (!has_error).then(Timestamp::now).or(*last_success);
            status.gauges = gauges.unwrap_or(std::mem::take(&mut status.gauges));
        });
    }

    pub fn set_heartbeat(&self, name: &Subject, heartbeat: Heartbeat) {
        self.heartbeats
            .send_modify(|heartbeats| heartbeats.extend([(name.clone(), heartbeat)]));
    }

    pub fn announce(&self, record: ActionRecord) {
        self.action_counts.send_modify(|counts| {
            *counts
                .entry((record.action.clone(), record.outcome()))
                .or_default() += 1
        });
        self.records.send(record).ok();
    }

    pub fn action_counts(&self) -> ActionCounts {
        self.action_counts.borrow().clone()
    }

    pub fn remove(&self, name: &Subject) {
        self.statuses
            .send_modify(|registry| drop(registry.remove(name)));
        self.heartbeats
            .send_modify(|heartbeats| heartbeats.retain(|other, _| other != name));
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.dated_findings()
            .into_iter()
            .map(|(finding, _)| finding)
            .collect()
    }

    /// Each with the time since which its subject has been in that state.
    pub fn dated_findings(&self) -> Vec<(Finding, Timestamp)> {
        let dated = |status: &LoopStatus, finding: &Finding| {
            (
                finding.clone(),
                status
                    .since
                    .get(&(finding.subject.clone(), finding.state))
                    .copied()
                    .unwrap_or_else(Timestamp::now),
            )
        };
        self.statuses
            .borrow()
            .values()
            .flat_map(|status| {
                status
                    .findings
                    .iter()
                    .map(move |finding| dated(status, finding))
            })
            .collect()
    }

    /// Whether every loop that has begun has nothing more to do.
    pub fn is_settled(&self) -> bool {
        self.statuses
            .borrow()
            .values()
            .flat_map(|status| &status.findings)
            .all(|finding| finding.state.is_settled())
    }

    /// The loops that are in the middle of a pass.
    pub fn busy(&self) -> Vec<Subject> {
        self.heartbeats
            .borrow()
            .iter()
            .filter(|(_, heartbeat)| heartbeat.is_busy)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn stalled(&self) -> Vec<Subject> {
        let is_late =
            |heartbeat: &Heartbeat| heartbeat.until.is_some_and(|until| Instant::now() > until);
        self.heartbeats
            .borrow()
            .iter()
            .filter(|(_, heartbeat)| is_late(heartbeat))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn watch(&self) -> watch::Receiver<BTreeMap<Subject, LoopStatus>> {
        self.statuses.subscribe()
    }

    pub fn records(&self) -> broadcast::Receiver<ActionRecord> {
        self.records.subscribe()
    }

    /// Each time that a subject comes to need an operator.
    pub fn blocks(&self) -> broadcast::Receiver<(Finding, Timestamp)> {
        self.blocks.subscribe()
    }
}

impl LoopStatus {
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
