//! `run --once`.

use std::time::Duration;

use tokio::time::timeout;

use super::{Agent, plan};
use crate::reconcile::{Report, changed};

/// How soon to check again when the loops are settled and a fresh plan is not.
const RECHECK: Duration = Duration::from_secs(1);

/// Waits until the node has converged, or until `limit`, and reports its state then.
pub async fn until_converged(agent: &Agent, limit: Duration) -> Report {
    let registry = &agent.runtime.driver.registry;
    let mut statuses = registry.watch();
    let converged = async {
        loop {
            statuses.mark_unchanged();
            // A loop may look settled only because it has yet to be woken for its next work, so
            // confirm with a fresh plan.
            if registry.is_settled() {
                let report = plan(&agent.settings, &agent.host).await;
                if report.exit_code() == 0 {
                    return report;
                }
            }
            timeout(RECHECK, changed(&mut statuses)).await.ok();
        }
    };
    match timeout(limit, converged).await {
        Ok(report) => report,
        Err(_) if registry.is_settled() => plan(&agent.settings, &agent.host).await,
        Err(_) => Report::from_findings(registry.findings()),
    }
}
