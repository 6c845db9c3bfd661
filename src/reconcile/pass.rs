//! Carries out the actions of one plan, and records how each ended.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use tracing::{info, warn};

use super::{
    Action, ActionRecord, Assessment, Change, Driver, Executor, Finding, Outcome, Plan, Planner,
    State, Subject, Timeout, driver::within, surviving_panic,
};

/// One pass, seen from outside.
#[derive(Default)]
pub(super) struct Pass {
    pub findings: Vec<Finding>,
    pub attempted: Vec<Attempt>,
    /// An action succeeded that the pass before had not tried as well.
    pub progressed: bool,
    /// An action failed or did not stick, or the observation failed.
    pub needs_backoff: bool,
}

pub(super) struct Attempt {
    subject: Subject,
    change: Change,
    /// `None` if it failed.
    outcome: Option<Outcome>,
}

impl Pass {
    pub fn has_error(&self) -> bool {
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
    pub(super) async fn carry_out<P: Planner>(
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
