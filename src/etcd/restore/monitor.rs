//! A restore's picture of the cluster, which it refreshes between and during its steps.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use crate::etcd::{
    observe::{Observation, Observer},
    state::View,
};

const POLL: Duration = Duration::from_millis(100);

/// The latest observation, and the means to make another.
pub struct Monitor {
    observer: Observer,
    pub seen: Observation,
}

impl Monitor {
    /// Starts from the observation that the restore was planned on.
    pub fn new(observer: Observer, seen: Observation) -> Self {
        Self { observer, seen }
    }

    /// Observes the cluster once more.
    pub async fn refresh(&mut self) -> Result<()> {
        self.seen = self.observer.inspect().await?.seen;
        Ok(())
    }

    /// Refreshes until `is_done`. False if that takes longer than `timeout`.
    pub async fn poll_until(
        &mut self,
        timeout: Duration,
        mut is_done: impl FnMut(&View) -> bool,
    ) -> Result<bool> {
        let deadline = Instant::now() + timeout;
        loop {
            self.refresh().await?;
            if is_done(&self.seen.view) {
                return Ok(true);
            }
            if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(POLL).await;
        }
    }
}
