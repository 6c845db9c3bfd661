//! Readiness, the status line and the watchdog of a `Type=notify` unit.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::{sleep, timeout};

use super::Monitor;
use crate::reconcile::changed;

/// Keeps a burst of passes from becoming a burst of messages.
const SPACING: Duration = Duration::from_secs(1);

/// The unit is ready once the agent runs. Waiting for convergence would deadlock with units that are ordered after it.
pub async fn notify(monitor: Monitor) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let beat = sd_notify::watchdog_enabled().map_or(Duration::from_secs(3600), |limit| limit / 3);
    let mut postings = monitor.board.watch();
    loop {
        postings.mark_unchanged();
        let open = monitor.board.findings().into_iter().find(|finding| !finding.state.is_settled());
        let line = open.map_or("converged".to_owned(), |open| {
            format!("{}: {}: {}", open.subject, open.state, open.detail).replace('\n', " ")
        });
        let watchdog = monitor.board.stalled().is_empty().then_some(NotifyState::Watchdog);
        sd_notify::notify(&Vec::from_iter(
            [NotifyState::Ready, NotifyState::Status(&line)].into_iter().chain(watchdog),
        ))
        .ok();
        tokio::join!(sleep(SPACING.min(beat)), async { timeout(beat, changed(&mut postings)).await.ok() });
    }
}
