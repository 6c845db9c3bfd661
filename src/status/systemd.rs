//! Readiness, the status line and the watchdog of a `Type=notify` unit.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::{sleep, timeout};

use super::Monitor;
use crate::reconcile::{Finding, Subject, changed};

/// Keeps a burst of passes from becoming a burst of messages.
const SPACING: Duration = Duration::from_secs(1);

/// The unit is ready once the agent runs. Waiting for convergence would deadlock with units that
/// are ordered after it.
pub async fn notify(monitor: Monitor) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let interval =
        sd_notify::watchdog_enabled().map_or(Duration::from_secs(3600), |limit| limit / 3);
    let mut statuses = monitor.registry.watch();
    loop {
        statuses.mark_unchanged();
        let stalled = monitor.registry.stalled();
        let line = status_line(&stalled, monitor.registry.findings());
        let mut states = vec![NotifyState::Ready, NotifyState::Status(&line)];
        if stalled.is_empty() {
            states.push(NotifyState::Watchdog);
        }
        sd_notify::notify(&states).ok();
        let next_change = timeout(interval, changed(&mut statuses));
        let ((), _) = tokio::join!(sleep(SPACING.min(interval)), next_change);
    }
}

/// The first cause, not one of its effects.
fn status_line(stalled: &[Subject], findings: Vec<Finding>) -> String {
    if let Some(name) = stalled.first() {
        return format!("{name}: stalled");
    }
    let first_cause = findings
        .iter()
        .filter(|finding| !finding.is_settled())
        .min_by_key(|finding| finding.subject.order());
    match first_cause {
        Some(finding) => finding.line().replace('\n', " "),
        None => "converged".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::Assessment;

    #[test]
    fn the_status_line_names_a_stall_or_the_first_cause() {
        let findings = vec![
            Finding::new(
                &Subject::Addons,
                Assessment::Waiting(None),
                "for the API server",
            ),
            Finding::new(
                &Subject::Volume("events".parse().unwrap()),
                Assessment::Ok,
                "mounted",
            ),
            Finding::new(
                &Subject::Volume("main".parse().unwrap()),
                Assessment::blocked("look at it"),
                "it holds data",
            ),
        ];
        assert_eq!(
            status_line(&[], findings.clone()),
            "volume/main: blocked: it holds data"
        );
        assert_eq!(status_line(&[Subject::Dns], findings), "dns: stalled");
    }
}
