//! Carries out the actions of one plan, and records how each ended.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, anyhow};
use futures::future::join_all;
use tracing::{info, warn};

use super::{
    Action, ActionRecord, Assessment, Change, Driver, Executor, Finding, Outcome, Plan, Planner,
    State, Subject, Timeout, driver::within, surviving_panic,
};

/// What came of one pass of a loop.
#[derive(Default)]
pub(super) struct Pass {
    pub findings: Vec<Finding>,
    pub attempted: Vec<Attempt>,
    /// An action succeeded that the previous pass had not tried.
    pub progressed: bool,
    /// An action failed or had to be repeated, or the observation failed.
    pub needs_backoff: bool,
}

/// An action that a pass began.
pub(super) struct Attempt {
    subject: Subject,
    change: Change,
    /// `None` if it failed.
    outcome: Option<Outcome>,
}

impl Pass {
    pub fn has_error(&self) -> bool {
        let is_error = |finding: &Finding| {
            matches!(finding.state, State::Failed | State::Unknown) && !finding.is_advisory
        };
        let has_warned = |attempt: &Attempt| matches!(attempt.outcome, Some(Outcome::Warning(_)));
        self.findings.iter().any(is_error) || self.attempted.iter().any(has_warned)
    }

    pub fn is_settled(&self) -> bool {
        self.findings.iter().all(|finding| finding.is_settled())
    }

    fn has_failed(&self, subject: &Subject) -> bool {
        self.findings.iter().any(|finding| {
            finding.subject == *subject && finding.state == State::Failed && !finding.is_advisory
        })
    }

    fn attempt_at(&self, subject: &Subject, change: &Change) -> Option<&Attempt> {
        self.attempted
            .iter()
            .find(|attempt| attempt.subject == *subject && attempt.change == *change)
    }
}

/// How long these actions may take in all. `None` if one has no limit, as a format has none: the
/// watchdog must not cut it short.
fn total_timeout(actions: &[(Subject, impl Action)]) -> Option<Duration> {
    let mut total = Duration::ZERO;
    for (_, action) in actions {
        match action.timeout() {
            Timeout::Within(limit) => total += limit,
            Timeout::Unlimited | Timeout::ToTheEnd => return None,
        }
    }
    Some(total)
}

impl Driver {
    /// Runs the subjects side by side, and tells the planner how each action ended.
    pub(super) async fn carry_out<P: Planner>(
        &self,
        name: &Subject,
        plan: Plan<P::Action, P::Condition>,
        planner: &mut P,
        executor: &impl Executor<P::Action>,
        last: &Pass,
    ) -> Pass {
        let mut pass = Pass::default();
        for (subject, condition) in plan.conditions {
            pass.findings.push(Finding::of(&subject, &condition));
        }
        let mut by_subject: BTreeMap<Subject, Vec<(P::Action, Change)>> = BTreeMap::new();
        let mut under_way = pass.findings.clone();
        self.set_heartbeat(name, true, total_timeout(&plan.actions));
        for (subject, action) in plan.actions {
            let change = action.describe();
            under_way.push(Finding::new(&subject, Assessment::Working, &change.summary));
            by_subject
                .entry(subject)
                .or_default()
                .push((action, change));
        }
        // A failure stays visible until its retry has succeeded.
        for finding in &last.findings {
            if finding.state == State::Failed
                && !finding.is_advisory
                && by_subject.contains_key(&finding.subject)
            {
                under_way.push(finding.clone());
            }
        }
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

    /// Runs one subject's actions in order, up to the first failure.
    async fn run_steps<A: Action>(
        &self,
        subject: Subject,
        steps: Vec<(A, Change)>,
        executor: &impl Executor<A>,
        last: &Pass,
    ) -> (Pass, Vec<(A, Result<Outcome>)>) {
        let mut pass = Pass::default();
        let mut results = Vec::new();
        let failed_before = last.has_failed(&subject);
        let mut finding = Finding::new(&subject, Assessment::Working, "checking the result");
        for (action, change) in steps {
            if self.stop.is_cancelled() {
                break;
            }
            let Change {
                summary, reason, ..
            } = &change;
            let earlier = last.attempt_at(&subject, &change);
            let repeated = earlier.is_some();
            if !repeated {
                info!("{subject}: {summary} ({reason})");
            }
            let result = self.execute(&action, executor).await;
            // An action that keeps ending in the same way is recorded once.
            let is_new = match &result {
                Ok(ended) => {
                    failed_before
                        || earlier.is_none_or(|attempt| attempt.outcome.as_ref() != Some(ended))
                }
                Err(error) => {
                    let failed = Assessment::Failed(action.remedy());
                    finding = Finding::new(&subject, failed, format!("to {summary}: {error:#}"));
                    !last.findings.contains(&finding)
                }
            };
            if is_new {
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
        pass.progressed |= failed_before && finding.state != State::Failed;
        pass.findings.push(finding);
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
