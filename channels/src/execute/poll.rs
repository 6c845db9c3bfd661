//! Polling for something that the API server does in its own time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Pauses that start short and grow, up to a deadline.
pub(super) struct Poll {
    pause: Duration,
    deadline: Instant,
}

impl Poll {
    pub fn until(limit: Duration) -> Self {
        Self {
            pause: Duration::from_millis(20),
            deadline: Instant::now() + limit,
        }
    }

    pub async fn again(&mut self) -> bool {
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(500));
        Instant::now() < self.deadline
    }
}
