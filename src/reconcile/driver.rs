//! Runs a loop: again at once after progress, soon while it waits, with backoff after a failure,
//! on a trigger, and every sync interval regardless.

use std::{panic::AssertUnwindSafe, time::Duration};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::{
    ActionRecord, Assessment, Change, Executor, Finding, Heartbeat, Outcome, Plan, Planner, Report,
    StatusRegistry, Subject, pass::Pass,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// A wait is checked on at this fraction of its age: promptly when young, cheaply when old.
const WAIT_FRACTION: u32 = 10;
/// How far past its own deadline a loop may be before it counts as stalled.
const STALL_SLACK: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Driver {
    pub registry: StatusRegistry,
    pub sync_interval: Duration,
    pub stop: CancellationToken,
}

impl Driver {
    /// Runs until `stop` is cancelled. The loop is on the board from this call, and not only from the first poll.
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
        let mut last = Pass::default();
        let mut backoff = FIRST_BACKOFF;
        let mut unchanged_since = Instant::now();
        loop {
            let started = Instant::now();
            self.set_heartbeat(&name, true, Some(P::DEADLINE));
            let Some(mut plan) = self
                .stop
                .run_until_cancelled(observe(&name, &mut planner))
                .await
            else {
                break;
            };
            let gauges = plan
                .as_mut()
                .ok()
                .map(|plan| std::mem::take(&mut plan.gauges));
            let pass = match plan {
                Ok(plan) => {
                    self.carry_out(&name, plan, &mut planner, &executor, &last)
                        .await
                }
                Err(unknown) => Pass {
                    findings: vec![unknown],
                    needs_backoff: true,
                    ..Pass::default()
                },
            };
            if self.stop.is_cancelled() {
                break;
            }
            self.registry.post(&name, pass.findings.clone());
            self.registry
                .count_pass(&name, started.elapsed(), pass.has_error(), gauges);
            if pass.progressed || pass.findings != last.findings {
                unchanged_since = Instant::now();
            }
            if !pass.needs_backoff {
                backoff = FIRST_BACKOFF;
            }
            let (shortest, longest) = P::RETRY;
            let pause = if pass.progressed {
                Duration::ZERO
            } else if pass.needs_backoff {
                let jittered = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
                backoff = (backoff * 2).min(longest);
                jittered
            } else if pass
                .findings
                .iter()
                .all(|finding| finding.state.is_settled())
            {
                self.sync_interval
            } else {
                (unchanged_since.elapsed() / WAIT_FRACTION).clamp(shortest, longest)
            };
            last = pass;
            if !pause.is_zero() {
                self.set_heartbeat(&name, false, Some(pause.min(self.sync_interval)));
                tokio::select! {
                    () = self.stop.cancelled() => {}
                    () = sleep(pause.min(self.sync_interval)) => {}
                    _ = AssertUnwindSafe(planner.triggered()).catch_unwind() => {}
                }
            }
        }
        self.registry.remove(&name);
    }

    /// Waits for an action that was left running, and records how it ends.
    pub async fn follow(
        self,
        subject: Subject,
        change: Change,
        work: impl Future<Output = Result<()>>,
    ) {
        let result = self.stop.run_until_cancelled(work).await;
        let result =
            result.unwrap_or_else(|| Err(anyhow!("the agent stopped before it had ended")));
        self.registry.announce(ActionRecord::of(
            &subject,
            &change,
            &result.map(|()| Outcome::Done),
        ));
    }

    pub(super) fn set_heartbeat(&self, name: &Subject, is_busy: bool, limit: Option<Duration>) {
        self.registry.set_heartbeat(
            name,
            Heartbeat {
                is_busy,
                until: limit.map(|limit| Instant::now() + limit + STALL_SLACK),
            },
        );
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

pub async fn surviving_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .map_err(|panic| {
            let message = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            anyhow!(
                "internal error; please report this panic: {}",
                message.unwrap_or_default()
            )
        })?
}

#[cfg(test)]
#[path = "driver_tests.rs"]
mod tests;
