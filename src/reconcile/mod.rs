//! The shape that every subsystem has: observe, plan, execute, observe again.

mod backoff;
mod condition;
mod driver;
mod gauge;
mod nothing;
mod pass;
mod plan;
mod record;
mod registry;
mod report;
mod subject;
mod table;

use std::time::Duration;

use anyhow::Result;
pub use backoff::jittered_backoff;
pub use condition::{Assessment, Condition, Finding, State};
pub use driver::{Driver, preview, surviving_panic};
pub use gauge::{Gauge, Metric};
pub use nothing::NoAction;
pub use plan::{Action, Change, Outcome, Plan, Timeout, diff};
pub use record::{ActionRecord, Ending};
pub use registry::{Heartbeat, StatusRegistry};
pub use report::{Report, Verdict};
pub use subject::Subject;
pub use table::{row, table};

/// The reading side of a subsystem. A dry run builds only this.
pub trait Planner: Send + 'static {
    /// A change that its plans can ask for.
    type Action: Action;
    /// A reason that its plans can give for a subject's state.
    type Condition: Condition;

    /// How long one observation may take.
    const DEADLINE: Duration = Duration::from_secs(30);
    /// The shortest and the longest pause before looking again at something that is not ready.
    const RETRY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(5));

    /// Observes, then hands what it saw to a pure planning function. An error means "unknown".
    fn plan(&mut self) -> impl Future<Output = Result<Plan<Self::Action, Self::Condition>>> + Send;

    /// How long a service's allowance of requests makes the loop wait, whatever triggers it. Only
    /// progress is followed by another pass at once.
    fn pause_owed(&self) -> Duration {
        Duration::ZERO
    }

    /// Is told how each action of its last plan ended. One that never began is not reported.
    fn executed(&mut self, _action: &Self::Action, _result: &Result<Outcome>) {}

    /// Completes when there is a reason to plan again early. Must be cancel safe.
    fn triggered(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// The writing side of a subsystem.
pub trait Executor<A>: Send + Sync + 'static {
    /// Makes the change. An error holds up the subject's later actions.
    fn execute(&self, action: &A) -> impl Future<Output = Result<Outcome>> + Send;
}

/// Completes when the channel has a new value; never, once its sender is gone.
pub async fn changed<T>(receiver: &mut tokio::sync::watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        std::future::pending().await
    }
}

/// Stores `value`, and wakes the receivers only if it is new.
pub fn publish<T: PartialEq>(sender: &tokio::sync::watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| {
        let differs = *current != value;
        *current = value;
        differs
    });
}

/// Completes at `time`; never, if there is none.
pub async fn reached(time: Option<jiff::Timestamp>) {
    let Some(time) = time else {
        return std::future::pending().await;
    };
    let remaining = time.duration_since(jiff::Timestamp::now());
    tokio::time::sleep(remaining.try_into().unwrap_or_default()).await
}
