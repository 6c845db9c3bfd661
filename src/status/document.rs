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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub format_version: u32,
    pub version: String,
    pub result: Verdict,
    /// Loops that have not been heard from in time.
    pub stalled: Vec<String>,
    pub conditions: Vec<DatedFinding>,
}

#[derive(Serialize, Deserialize)]
pub struct DatedFinding {
    #[serde(flatten)]
    pub finding: Finding,
    pub since: Timestamp,
}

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

    /// What keeps the node from being ready. Once it has been, routine work such as a renewal no longer counts.
    pub async fn unready(&self) -> Vec<Finding> {
        let has_been_ready = self.has_been_ready.load(Ordering::Relaxed);
        let open = || {
            let is_open = |finding: &Finding| {
                !(finding.state.is_settled() || (has_been_ready && finding.state == State::Working))
            };
            let busy = self
                .registry
                .busy()
                .into_iter()
                .filter(|_| !has_been_ready)
                .map(|name| Finding::new(&name, Assessment::Working, "looking"));
            let findings: Vec<_> = self
                .registry
                .findings()
                .into_iter()
                .filter(|finding| is_open(finding) && finding.subject.gates_readiness())
                .collect();
            if findings.is_empty() {
                busy.filter(|finding| finding.subject.gates_readiness())
                    .collect()
            } else {
                findings
            }
        };
        let mut found = open();
        // At first, every loop may be content only because the next has yet to hear of its work.
        if found.is_empty() && !has_been_ready {
            tokio::time::sleep(WAKE_UP_DELAY).await;
            found = open();
            self.has_been_ready
                .fetch_or(found.is_empty(), Ordering::Relaxed);
        }
        found
    }

    pub async fn status(&self) -> Status {
        let (unready, stalled) = (self.unready().await, self.registry.stalled());
        let mut dated = self.registry.dated_findings();
        if dated.iter().all(|(finding, _)| finding.state.is_settled()) {
            dated.extend(
                unready
                    .into_iter()
                    .map(|finding| (finding, Timestamp::now())),
            );
        }
        dated.sort_by_key(|(finding, _)| (finding.subject.order(), finding.subject.clone()));
        let result =
            match Report::from_findings(dated.iter().map(|(finding, _)| finding.clone()).collect())
                .verdict()
            {
                Verdict::Converged if !stalled.is_empty() => Verdict::Unknown,
                verdict => verdict,
            };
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
