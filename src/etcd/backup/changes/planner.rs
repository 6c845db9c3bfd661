//! Shows the recorder's state in `status` and `/metrics`.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::watch;

use super::state::{Exposure, StreamCondition, StreamState};
use crate::{
    model::ClusterKey,
    reconcile::{Metric, NoAction, Plan, Planner, Subject, changed},
};

/// A dry run has no recorder, and so no row.
pub struct ChangesPlanner {
    pub key: ClusterKey,
    pub recorder: Option<watch::Receiver<StreamState>>,
}

impl Planner for ChangesPlanner {
    type Action = NoAction;
    type Condition = StreamCondition;

    /// The recorder says when there is news. These passes keep the gauge rising while it is stuck.
    const RETRY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(5));

    async fn plan(&mut self) -> Result<Plan<NoAction, StreamCondition>> {
        let Some(recorder) = &mut self.recorder else {
            return Ok(Plan::default());
        };
        anyhow::ensure!(recorder.has_changed().is_ok(), "the recorder has stopped");
        let StreamState {
            condition,
            exposure,
        } = recorder.borrow_and_update().clone();
        let mut plan = Plan::noting(Subject::Changes(self.key.clone()), condition);
        if let Some(exposure) = exposure {
            let seconds = match exposure {
                Exposure::Nothing => 0.0,
                Exposure::WritesSince(time) => Timestamp::now().duration_since(time).as_secs_f64(),
            };
            plan.measure(Metric::UnstoredTime, &self.key, seconds.max(0.0));
        }
        Ok(plan)
    }

    async fn triggered(&mut self) {
        match &mut self.recorder {
            Some(recorder) => changed(recorder).await,
            None => std::future::pending().await,
        }
    }
}
