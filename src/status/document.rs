//! What `/status` and `/readyz` say.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    cloud::CallTally,
    reconcile::{Assessment, Finding, Report, State, StatusRegistry, Verdict},
};

pub(super) const FORMAT_VERSION: u32 = 1;
/// Long enough for a loop that another has just woken to have begun its pass.
const WAKE_UP_DELAY: Duration = Duration::from_millis(100);

/// The document at `/status`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub format_version: u32,
    /// The agent's release.
    pub version: String,
    pub result: Verdict,
    /// The loops whose heartbeat is overdue.
    pub stalled: Vec<String>,
    pub conditions: Vec<DatedFinding>,
}

/// A finding, with the time since which its subject has been in that state.
#[derive(Serialize, Deserialize)]
pub struct DatedFinding {
    #[serde(flatten)]
    pub finding: Finding,
    pub since: Timestamp,
}

/// The read-only view of the agent from which the status endpoint and systemd are served.
#[derive(Clone)]
pub struct Monitor {
    pub registry: StatusRegistry,
    pub cloud_calls: CallTally,
    has_been_ready: Arc<AtomicBool>,
}

impl Monitor {
    pub fn new(registry: StatusRegistry, cloud_calls: CallTally) -> Self {
        Self {
            registry,
            cloud_calls,
            has_been_ready: Arc::default(),
        }
    }

    /// What keeps the node from being ready. Once it has been, routine work such as a renewal no
    /// longer counts.
    pub async fn unready(&self) -> Vec<Finding> {
        let has_been_ready = self.has_been_ready.load(Ordering::Relaxed);
        let found = self.gating_findings(has_been_ready);
        if has_been_ready || !found.is_empty() {
            return found;
        }
        // At first, every loop may look settled only because the next has yet to be woken.
        tokio::time::sleep(WAKE_UP_DELAY).await;
        let found = self.gating_findings(has_been_ready);
        self.has_been_ready
            .fetch_or(found.is_empty(), Ordering::Relaxed);
        found
    }

    /// The unsettled findings that gate readiness. Until the node has been ready, a loop in the
    /// middle of a pass counts too.
    fn gating_findings(&self, has_been_ready: bool) -> Vec<Finding> {
        let busy = self.registry.busy();
        let mut findings = self.registry.findings();
        findings.retain(|finding| {
            let is_routine = has_been_ready && finding.state == State::Working;
            finding.subject.gates_readiness() && !finding.is_settled() && !is_routine
        });
        if has_been_ready || !findings.is_empty() {
            return findings;
        }
        busy.iter()
            .filter(|name| name.gates_readiness())
            .map(|name| Finding::new(name, Assessment::Working, "looking"))
            .collect()
    }

    /// The findings of every loop, with causes before their effects.
    pub async fn status(&self) -> Status {
        let unready = self.unready().await;
        let stalled = self.registry.stalled();
        let mut dated = self.registry.dated_findings();
        if dated.iter().all(|(finding, _)| finding.is_settled()) {
            for finding in unready {
                dated.push((finding, Timestamp::now()));
            }
        }
        dated.sort_by_key(|(finding, _)| (finding.subject.order(), finding.subject.clone()));
        let findings = dated.iter().map(|(finding, _)| finding.clone()).collect();
        let mut result = Report::from_findings(findings).verdict();
        if result == Verdict::Converged && !stalled.is_empty() {
            result = Verdict::Unknown;
        }
        let conditions = dated
            .into_iter()
            .map(|(finding, since)| DatedFinding { finding, since })
            .collect();
        Status {
            format_version: FORMAT_VERSION,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            result,
            stalled: stalled.iter().map(ToString::to_string).collect(),
            conditions,
        }
    }
}
