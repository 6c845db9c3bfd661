//! How many requests one process allows itself, of those that a whole account shares.

use std::time::Duration;

use tokio::time::Instant;

/// The longest that a server, or a burst of our own, can make a caller wait.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// One request for each `interval`, after a first `burst`.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// How many requests can be saved up.
    pub burst: u32,
    /// How long it takes to earn one.
    pub interval: Duration,
}

impl Allowance {
    /// For a service that nobody polls.
    pub const UNLIMITED: Self = Self {
        burst: 0,
        interval: Duration::ZERO,
    };
}

/// What has been spent of an allowance. It holds up no request: those who poll ask it first.
pub struct Spending {
    allowance: Allowance,
    /// When all that was spent will have been earned back.
    settled_at: Instant,
    /// The server has asked for no request before this.
    throttled_until: Instant,
}

impl Spending {
    pub fn new(allowance: Allowance) -> Self {
        Self {
            allowance,
            settled_at: Instant::now(),
            throttled_until: Instant::now(),
        }
    }

    pub fn count_request(&mut self) {
        let Allowance { burst, interval } = self.allowance;
        let now = Instant::now();
        // One longest wait pays off any debt.
        let latest = now + interval * burst + LONGEST_WAIT;
        self.settled_at = (self.settled_at.max(now) + interval).min(latest);
    }

    pub fn throttle(&mut self, wait: Duration) {
        self.throttled_until = Instant::now() + wait.min(LONGEST_WAIT);
    }

    /// How long until a further request is within the allowance.
    pub fn wait(&self) -> Duration {
        let now = Instant::now();
        let spent = self.settled_at.duration_since(now);
        let overdrawn = spent.saturating_sub(self.allowance.interval * self.allowance.burst);
        let throttled = self.throttled_until.duration_since(now);
        overdrawn.max(throttled).min(LONGEST_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_eager_caller_gets_the_burst_and_then_the_rate() {
        let mut spending = Spending::new(Allowance {
            burst: 40,
            interval: Duration::from_secs(10),
        });
        let start = Instant::now();
        let mut sent = 0;
        while start.elapsed() < Duration::from_secs(3600) {
            spending.count_request();
            sent += 1;
            tokio::time::advance(spending.wait()).await;
        }
        assert_eq!(sent, 40 + 360);

        spending.throttle(Duration::MAX);
        assert_eq!(spending.wait(), LONGEST_WAIT);
    }
}
