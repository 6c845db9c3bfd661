//! Runs a loop: again at once after progress, soon while it waits, with backoff after a failure,
//! on a trigger, and every sync interval regardless.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, time::Duration};

use anyhow::{Result, anyhow};
use futures::{FutureExt, future::join_all};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use super::{
    Action, ActionRecord, Assessment, Change, Executor, Finding, Heartbeat, Outcome, Plan, Planner,
    Report, State, StatusRegistry, Subject, Timeout,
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

/// One pass, seen from outside.
#[derive(Default)]
struct Pass {
    findings: Vec<Finding>,
    attempted: Vec<Attempt>,
    /// An action succeeded that the pass before had not tried as well.
    progressed: bool,
    /// An action failed or did not stick, or the observation failed.
    needs_backoff: bool,
}

struct Attempt {
    subject: Subject,
    change: Change,
    /// `None` if it failed.
    outcome: Option<Outcome>,
}

impl Pass {
    fn has_error(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| matches!(finding.state, State::Failed | State::Unknown))
            || self
                .attempted
                .iter()
                .any(|attempt| matches!(attempt.outcome, Some(Outcome::Warning(_))))
    }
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

    fn set_heartbeat(&self, name: &Subject, is_busy: bool, limit: Option<Duration>) {
        self.registry.set_heartbeat(
            name,
            Heartbeat {
                is_busy,
                until: limit.map(|limit| Instant::now() + limit + STALL_SLACK),
            },
        );
    }

    async fn carry_out<P: Planner>(
        &self,
        name: &Subject,
        plan: Plan<P::Action, P::Condition>,
        planner: &mut P,
        executor: &impl Executor<P::Action>,
        last: &Pass,
    ) -> Pass {
        let mut pass = Pass::default();
        pass.findings.extend(
            plan.conditions
                .into_iter()
                .map(|(subject, condition)| Finding::of(&subject, &condition)),
        );
        let mut by_subject: BTreeMap<Subject, Vec<(P::Action, Change)>> = BTreeMap::new();
        let mut under_way = pass.findings.clone();
        // An action that may take as long as it takes, such as a format, must not be cut short by a watchdog.
        let limits = plan.actions.iter().map(|(_, action)| {
            if let Timeout::Within(limit) = action.timeout() {
                Some(limit)
            } else {
                None
            }
        });
        self.set_heartbeat(name, true, limits.sum());
        for (subject, action) in plan.actions {
            let change = action.describe();
            under_way.push(Finding::new(&subject, Assessment::Working, &change.summary));
            by_subject
                .entry(subject)
                .or_default()
                .push((action, change));
        }
        // A failure stands until its retry has succeeded.
        let is_retried = |finding: &&Finding| {
            finding.state == State::Failed && by_subject.contains_key(&finding.subject)
        };
        under_way.extend(last.findings.iter().filter(is_retried).cloned());
        if !by_subject.is_empty() {
            self.registry.show(name, under_way);
        }
        let subjects = by_subject
            .into_iter()
            .map(|(subject, steps)| self.run_steps(subject, steps, executor, last));
        for (part, results) in join_all(subjects).await {
            for (action, result) in &results {
                planner.executed(action, result);
            }
            pass.findings.extend(part.findings);
            pass.attempted.extend(part.attempted);
            pass.progressed |= part.progressed;
            pass.needs_backoff |= part.needs_backoff;
        }
        pass
    }

    async fn run_steps<A: Action>(
        &self,
        subject: Subject,
        steps: Vec<(A, Change)>,
        executor: &impl Executor<A>,
        last: &Pass,
    ) -> (Pass, Vec<(A, Result<Outcome>)>) {
        let mut pass = Pass::default();
        let mut results = Vec::new();
        let failed_before = last
            .findings
            .iter()
            .any(|f| f.subject == subject && f.state == State::Failed);
        let mut outcome = Finding::new(&subject, Assessment::Working, "checking the result");
        for (action, change) in steps {
            if self.stop.is_cancelled() {
                break;
            }
            let Change {
                summary, reason, ..
            } = &change;
            let earlier = last
                .attempted
                .iter()
                .find(|attempt| attempt.subject == subject && attempt.change == change);
            let repeated = earlier.is_some();
            if !repeated {
                info!("{subject}: {summary} ({reason})");
            }
            let result = self.execute(&action, executor).await;
            let is_news = match &result {
                Ok(ended) => {
                    failed_before
                        || earlier.is_none_or(|attempt| attempt.outcome.as_ref() != Some(ended))
                }
                Err(error) => {
                    let failed = Assessment::Failed(action.remedy());
                    outcome = Finding::new(&subject, failed, format!("to {summary}: {error:#}"));
                    !last.findings.contains(&outcome)
                }
            };
            if is_news {
                if let Ok(Outcome::Warning(warning)) = &result {
                    warn!("{subject}: failed to {summary}, and going on: {warning}");
                }
                self.registry
                    .announce(ActionRecord::of(&subject, &change, &result));
            }
            pass.attempted.push(Attempt {
                subject: subject.clone(),
                change,
                outcome: result.as_ref().ok().cloned(),
            });
            pass.progressed |= result.is_ok() && !repeated;
            pass.needs_backoff |= result.is_err() || (repeated && !failed_before);
            let has_failed = result.is_err();
            results.push((action, result));
            if has_failed {
                break;
            }
        }
        // A retry that ends a failure is progress too.
        pass.progressed |= failed_before && outcome.state != State::Failed;
        pass.findings.push(outcome);
        (pass, results)
    }

    async fn execute<A: Action>(&self, action: &A, executor: &impl Executor<A>) -> Result<Outcome> {
        let work = surviving_panic(Box::pin(executor.execute(action)));
        let result = match action.timeout() {
            Timeout::ToTheEnd => Some(work.await),
            Timeout::Unlimited => self.stop.run_until_cancelled(work).await,
            Timeout::Within(limit) => self.stop.run_until_cancelled(within(limit, work)).await,
        };
        result.unwrap_or_else(|| Err(anyhow!("the agent is stopping")))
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

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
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
