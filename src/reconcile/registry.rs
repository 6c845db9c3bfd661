//! The latest findings of every loop, its heartbeat and counters, and the changes that it makes.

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

/// What one loop has last reported.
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

/// Totals over all of a loop's passes.
#[derive(Clone, Copy, Default)]
pub struct PassCounts {
    pub passes: u64,
    pub errors: u64,
    pub time_spent: Duration,
    /// When a pass last ended without an error.
    pub last_success: Option<Timestamp>,
}

/// A loop's sign of life. The loop has stalled if it gives no other by `until`.
#[derive(Clone, Copy)]
pub struct Heartbeat {
    /// It is in the middle of a pass.
    pub is_busy: bool,
    pub until: Option<Instant>,
}

/// The number of recorded actions, by action and outcome.
type ActionCounts = BTreeMap<(String, &'static str), u64>;

/// Where the loops report, and what the status endpoint, systemd, Events and the journal read.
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
            .send_modify(|statuses| edit(statuses.entry(name.clone()).or_default()));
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
            for finding in &findings {
                if !status.logged.contains(finding) {
                    log(finding);
                }
            }
            for finding in &findings {
                if needs_operator(finding) && !status.needed_operator(&finding.subject) {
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
            status.counts.passes += 1;
            status.counts.time_spent += time_spent;
            if has_error {
                status.counts.errors += 1;
            } else {
                status.counts.last_success = Some(Timestamp::now());
            }
            if let Some(gauges) = gauges {
                status.gauges = gauges;
            }
        });
    }

    pub fn set_heartbeat(&self, name: &Subject, heartbeat: Heartbeat) {
        self.heartbeats.send_modify(|heartbeats| {
            heartbeats.insert(name.clone(), heartbeat);
        });
    }

    /// Counts an action, and passes it on to the journal and to Events.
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

    /// Forgets a loop that has stopped.
    pub fn remove(&self, name: &Subject) {
        self.statuses.send_modify(|statuses| {
            statuses.remove(name);
        });
        self.heartbeats.send_modify(|heartbeats| {
            heartbeats.remove(name);
        });
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.dated_findings()
            .into_iter()
            .map(|(finding, _)| finding)
            .collect()
    }

    /// Each with the time since which its subject has been in that state.
    pub fn dated_findings(&self) -> Vec<(Finding, Timestamp)> {
        let mut dated = Vec::new();
        for status in self.statuses.borrow().values() {
            for finding in &status.findings {
                let since = status.since.get(&(finding.subject.clone(), finding.state));
                dated.push((
                    finding.clone(),
                    since.copied().unwrap_or_else(Timestamp::now),
                ));
            }
        }
        dated
    }

    /// Whether every loop that has begun has nothing more to do.
    pub fn is_settled(&self) -> bool {
        self.statuses
            .borrow()
            .values()
            .flat_map(|status| &status.findings)
            .all(|finding| finding.is_settled())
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

    /// The loops whose heartbeat is overdue.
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

    /// Wakes its receiver whenever a loop reports.
    pub fn watch(&self) -> watch::Receiver<BTreeMap<Subject, LoopStatus>> {
        self.statuses.subscribe()
    }

    /// Receives each action that is announced from here on.
    pub fn records(&self) -> broadcast::Receiver<ActionRecord> {
        self.records.subscribe()
    }

    /// Receives a finding each time that a subject becomes blocked, or gets an advisory.
    pub fn blocks(&self) -> broadcast::Receiver<(Finding, Timestamp)> {
        self.blocks.subscribe()
    }
}

impl LoopStatus {
    fn needed_operator(&self, subject: &Subject) -> bool {
        self.logged
            .iter()
            .any(|old| old.subject == *subject && needs_operator(old))
    }

    fn set(&mut self, findings: Vec<Finding>) {
        for finding in &findings {
            self.since
                .entry((finding.subject.clone(), finding.state))
                .or_insert_with(Timestamp::now);
        }
        self.findings = findings;
    }
}

fn needs_operator(finding: &Finding) -> bool {
    finding.state == State::Blocked || finding.is_advisory
}

fn log(finding: &Finding) {
    let line = finding.line();
    let remedy = finding
        .remedy()
        .map(|remedy| format!("; {remedy}"))
        .unwrap_or_default();
    match finding.state {
        State::Working => {}
        State::Ok | State::Waiting => info!("{line}{remedy}"),
        State::Skipped | State::Blocked | State::Failed | State::Unknown => {
            warn!("{line}{remedy}")
        }
    }
}
