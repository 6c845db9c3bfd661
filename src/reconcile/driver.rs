//! Runs a loop: again at once after progress, soon while it waits, with backoff after a failure,
//! on a trigger, and every sync interval regardless.

use std::{panic::AssertUnwindSafe, time::Duration};

use anyhow::{Result, anyhow};
use backon::BackoffBuilder;
use futures::FutureExt;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::{
    ActionRecord, Assessment, Change, Executor, Finding, Heartbeat, Outcome, Plan, Planner, Report,
    StatusRegistry, Subject, jittered_backoff, pass::Pass,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// While a loop waits, its pause is the age of the wait divided by this. A short wait thus ends
/// promptly, and a long one costs little.
const WAIT_FRACTION: u32 = 10;
/// How far past its own deadline a loop may be before it counts as stalled.
const STALL_SLACK: Duration = Duration::from_secs(30);

/// Runs loops, and reports on them to the registry.
#[derive(Clone)]
pub struct Driver {
    pub registry: StatusRegistry,
    /// The longest pause between two passes.
    pub sync_interval: Duration,
    pub stop: CancellationToken,
}

impl Driver {
    /// Runs until `stop` is cancelled. The loop is in the registry from this call on, even before
    /// the future is polled.
    pub fn run<P: Planner>(
        self,
        name: Subject,
        planner: P,
        executor: impl Executor<P::Action>,
    ) -> impl Future<Output = ()> {
        self.registry.expect(&name);
        self.make_passes(name, planner, executor)
    }

    async fn make_passes<P: Planner>(
        self,
        name: Subject,
        mut planner: P,
        executor: impl Executor<P::Action>,
    ) {
        let (shortest, longest) = P::RETRY;
        let backoff = jittered_backoff(FIRST_BACKOFF, longest);
        let mut backoff_pauses = backoff.build();
        let mut last = Pass::default();
        let mut unchanged_since = Instant::now();
        while let Some(pass) = self.make_pass(&name, &mut planner, &executor, &last).await {
            if pass.progressed || pass.findings != last.findings {
                unchanged_since = Instant::now();
            }
            if !pass.needs_backoff {
                backoff_pauses = backoff.build();
            }
            let pause = if pass.progressed {
                Duration::ZERO
            } else if pass.needs_backoff {
                backoff_pauses.next().unwrap_or(longest)
            } else if pass.is_settled() {
                self.sync_interval
            } else {
                (unchanged_since.elapsed() / WAIT_FRACTION).clamp(shortest, longest)
            };
            last = pass;
            if !pause.is_zero() {
                self.rest(&name, &mut planner, pause).await;
            }
        }
        self.registry.remove(&name);
    }

    /// Until `pause` is over or the loop is triggered, but at least for the pause that it owes.
    async fn rest(&self, name: &Subject, planner: &mut impl Planner, pause: Duration) {
        let pause = pause.min(self.sync_interval);
        let owed = planner.pause_owed();
        let earliest = Instant::now() + owed;
        self.set_heartbeat(name, false, Some(pause.max(owed)));
        tokio::select! {
            () = self.stop.cancelled() => {}
            () = sleep(pause) => {}
            _ = AssertUnwindSafe(planner.triggered()).catch_unwind() => {}
        }
        if !owed.is_zero() {
            self.stop.run_until_cancelled(sleep_until(earliest)).await;
        }
    }

    /// Plans, executes and reports once. `None` if the loop is told to stop meanwhile.
    async fn make_pass<P: Planner>(
        &self,
        name: &Subject,
        planner: &mut P,
        executor: &impl Executor<P::Action>,
        last: &Pass,
    ) -> Option<Pass> {
        let started = Instant::now();
        self.set_heartbeat(name, true, Some(P::DEADLINE));
        let planned = self
            .stop
            .run_until_cancelled(observe(name, planner))
            .await?;
        let mut gauges = None;
        let pass = match planned {
            Ok(mut plan) => {
                gauges = Some(std::mem::take(&mut plan.gauges));
                self.carry_out(name, plan, planner, executor, last).await
            }
            Err(unknown) => Pass {
                findings: vec![unknown],
                needs_backoff: true,
                ..Pass::default()
            },
        };
        if self.stop.is_cancelled() {
            return None;
        }
        self.registry.post(name, pass.findings.clone());
        self.registry
            .count_pass(name, started.elapsed(), pass.has_error(), gauges);
        Some(pass)
    }

    /// Waits for an action that was left running, and records how it ends.
    pub async fn follow(
        self,
        subject: Subject,
        change: Change,
        work: impl Future<Output = Result<()>>,
    ) {
        let result = match self.stop.run_until_cancelled(work).await {
            Some(result) => result.map(|()| Outcome::Done),
            None => Err(anyhow!("the agent stopped before it had ended")),
        };
        self.registry
            .announce(ActionRecord::of(&subject, &change, &result));
    }

    /// Says that the loop will report again within `limit`. With `None` it never counts as stalled.
    pub(super) fn set_heartbeat(&self, name: &Subject, is_busy: bool, limit: Option<Duration>) {
        let until = limit.map(|limit| Instant::now() + limit + STALL_SLACK);
        self.registry
            .set_heartbeat(name, Heartbeat { is_busy, until });
    }
}

/// Plans once, for a dry run.
pub async fn preview<P: Planner>(name: &Subject, planner: &mut P) -> Report {
    match observe(name, planner).await {
        Ok(plan) => Report::of(&plan),
        Err(unknown) => Report::from_findings(vec![unknown]),
    }
}

async fn observe<P: Planner>(
    name: &Subject,
    planner: &mut P,
) -> Result<Plan<P::Action, P::Condition>, Finding> {
    let started = Instant::now();
    let plan = within(P::DEADLINE, surviving_panic(Box::pin(planner.plan()))).await;
    debug!("{name}: planned in {:?}", started.elapsed());
    plan.map_err(|error| Finding::new(name, Assessment::Unknown, format!("{error:#}")))
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work)
        .await
        .map_err(|_| anyhow!("no result within {}", humantime::format_duration(limit)))?
}

/// Turns a panic in `work` into an error.
pub async fn surviving_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let panic = match AssertUnwindSafe(work).catch_unwind().await {
        Ok(result) => return result,
        Err(panic) => panic,
    };
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let literal = panic.downcast_ref::<&str>().copied();
    let message = formatted.or(literal).unwrap_or_default();
    Err(anyhow!(
        "internal error; please report this panic: {message}"
    ))
}

#[cfg(test)]
#[path = "driver_tests.rs"]
mod tests;
