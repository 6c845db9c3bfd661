//! Polling for something that the API server does in its own time.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();

/// Pauses that start short and double, up to a deadline.
pub(super) struct Poll {
    pauses: ExponentialBackoff,
    deadline: Instant,
}

impl Poll {
    /// The deadline is `limit` from now, and counts the time of the requests too.
    pub fn until(limit: Duration) -> Self {
        Self {
            pauses: PAUSES.build(),
            deadline: Instant::now() + limit,
        }
    }

    /// Sleeps, then says whether there is time for another try.
    pub async fn again(&mut self) -> bool {
        sleep(self.pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        Instant::now() < self.deadline
    }
}
