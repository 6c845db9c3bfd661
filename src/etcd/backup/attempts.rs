//! What the backup loop has tried since the newest backup, and how that ended.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    archive::{BackupName, SnapshotAbandoned},
    conditions::Failure,
    plan::BackupTask,
};
use crate::reconcile::{Action, Outcome};

/// Each further upload that stalls adds this to the pause before the next, since each holds etcd's
/// snapshot open for a while.
const PAUSE_PER_STALL: Duration = Duration::from_secs(60);

/// The schedule's memory. Upkeep is tried once for each new backup: trying more often would
/// download a backup, or be denied, each minute.
#[derive(Clone, Default)]
pub struct Attempts {
    /// The backup that the other fields refer to. They are reset when another becomes the newest.
    newest: Option<BackupName>,
    /// Whoever took the newest backup does its upkeep, as the leader's agent does.
    created_newest: bool,
    /// This node has taken a backup that no plan has seen yet.
    created_one: bool,
    verification: Attempt,
    deletion: Attempt,
    stalls: Option<Stalls>,
}

/// How far one kind of upkeep has come.
#[derive(Clone, Default)]
enum Attempt {
    #[default]
    Untried,
    Succeeded,
    Failed(Failure),
}

/// Uploads that have stalled one after another.
#[derive(Clone)]
struct Stalls {
    count: u32,
    last: Timestamp,
    failure: Failure,
}

/// How a task ended.
pub enum Ending {
    Succeeded,
    Failed(Failure),
    /// It failed because the store hung while etcd's snapshot was open.
    Stalled(Failure),
}

impl Ending {
    /// Reads the executor's result. A warning counts as a failure.
    pub fn of(action: &impl Action, result: &Result<Outcome>) -> Self {
        let failure = |error: String| Failure {
            summary: action.describe().summary,
            error,
            remedy: action.remedy(),
        };
        match result {
            Ok(Outcome::Done | Outcome::Running) => Self::Succeeded,
            Ok(Outcome::Warning(warning)) => Self::Failed(failure(warning.clone())),
            Err(error) if error.is::<SnapshotAbandoned>() => {
                Self::Stalled(failure(format!("{error:#}")))
            }
            Err(error) => Self::Failed(failure(format!("{error:#}"))),
        }
    }
}

impl Attempt {
    fn ended(ending: Ending) -> Self {
        match ending {
            Ending::Succeeded => Self::Succeeded,
            Ending::Failed(failure) | Ending::Stalled(failure) => Self::Failed(failure),
        }
    }

    fn is_untried(&self) -> bool {
        matches!(self, Self::Untried)
    }

    fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            Self::Untried | Self::Succeeded => None,
        }
    }

    fn forget_failure(&mut self) {
        if self.failure().is_some() {
            *self = Self::Untried;
        }
    }
}

impl Attempts {
    /// Forgets what no longer matters, and gives the `needed` tasks that this node has yet to try.
    pub fn outstanding(
        &mut self,
        mut needed: Vec<BackupTask>,
        newest: Option<BackupName>,
        is_leader: bool,
    ) -> Vec<BackupTask> {
        self.forget_outdated(&needed, newest);
        if !is_leader && !self.created_newest {
            return Vec::new();
        }
        needed.retain(|task| match task {
            BackupTask::Verify(_) => self.verification.is_untried(),
            BackupTask::Delete(_) => self.deletion.is_untried(),
            BackupTask::Create(_) => true,
        });
        needed
    }

    fn forget_outdated(&mut self, needed: &[BackupTask], newest: Option<BackupName>) {
        if newest != self.newest {
            *self = Self {
                newest,
                created_newest: self.created_one,
                ..Self::default()
            };
        }
        // A failure matters only while its task is needed. The operator may have done it by hand.
        let is_verification = |task| matches!(task, &BackupTask::Verify(_));
        if !needed.iter().any(is_verification) {
            self.verification.forget_failure();
        }
        let is_deletion = |task| matches!(task, &BackupTask::Delete(_));
        if !needed.iter().any(is_deletion) {
            self.deletion.forget_failure();
        }
    }

    /// When a backup that is `due` may be taken. The pause is never longer than `interval`.
    pub fn postpone(&self, due: Timestamp, interval: Duration) -> Timestamp {
        let Some(stalls) = &self.stalls else {
            return due;
        };
        let pause = PAUSE_PER_STALL
            .saturating_mul(stalls.count - 1)
            .min(interval);
        due.max(stalls.last + pause)
    }

    /// The failures that are not being retried yet.
    pub fn failures(&self) -> impl Iterator<Item = Failure> {
        let stall = self.stalls.as_ref().map(|stalls| &stalls.failure);
        let failures = [self.verification.failure(), self.deletion.failure(), stall];
        failures.into_iter().flatten().cloned()
    }

    /// Remembers how a task ended.
    pub fn record(&mut self, task: &BackupTask, ending: Ending, now: Timestamp) {
        match task {
            BackupTask::Verify(_) => self.verification = Attempt::ended(ending),
            BackupTask::Delete(_) => self.deletion = Attempt::ended(ending),
            BackupTask::Create(_) => match ending {
                Ending::Succeeded => self.created_one = true,
                Ending::Stalled(failure) => self.record_stall(failure, now),
                // The driver reports this, and retries with its own backoff.
                Ending::Failed(_) => {}
            },
        }
    }

    fn record_stall(&mut self, failure: Failure, now: Timestamp) {
        let earlier = self.stalls.as_ref().map_or(0, |stalls| stalls.count);
        self.stalls = Some(Stalls {
            count: earlier.saturating_add(1),
            last: now,
            failure,
        });
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::reconcile::Change;

    /// Stands for an action whose words do not matter.
    struct AnyAction;

    impl Action for AnyAction {
        fn describe(&self) -> Change {
            Change::default()
        }

        fn remedy(&self) -> String {
            String::new()
        }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn deny_a_deletion(attempts: &mut Attempts) {
        let ending = Ending::of(&AnyAction, &Ok(Outcome::Warning("denied".to_owned())));
        attempts.record(&BackupTask::Delete(Default::default()), ending, at(1));
    }

    #[test]
    fn upkeep_counts_once_it_has_run_and_is_tried_again_after_the_next_backup() {
        let first = Some(BackupName::at(at(1)));
        let second = Some(BackupName::at(at(2)));
        let needed = || vec![BackupTask::Delete(Default::default())];
        let mut attempts = Attempts::default();
        assert_eq!(attempts.outstanding(needed(), first, false), []);
        assert_eq!(attempts.outstanding(needed(), first, true), needed());
        assert_eq!(
            attempts.outstanding(needed(), first, true),
            needed(),
            "it was only planned"
        );

        deny_a_deletion(&mut attempts);
        assert_eq!(attempts.outstanding(needed(), first, true), []);
        assert_eq!(
            Vec::from_iter(attempts.failures().map(|failure| failure.error)),
            ["denied"]
        );
        assert_eq!(attempts.outstanding(needed(), second, true), needed());
        assert_eq!(attempts.failures().count(), 0);
    }

    #[test]
    fn a_failure_is_forgotten_once_its_work_was_done_by_hand() {
        let mut attempts = Attempts::default();
        deny_a_deletion(&mut attempts);
        attempts.outstanding(Vec::new(), None, true);
        assert_eq!(attempts.failures().count(), 0);
    }

    #[test]
    fn uploads_that_keep_stalling_are_spaced_out_up_to_the_interval() {
        let stalled = Err(anyhow!("the store hangs").context(SnapshotAbandoned));
        let mut attempts = Attempts::default();
        let mut pauses = Vec::new();
        for _ in 0..4 {
            attempts.record(
                &BackupTask::Create(None),
                Ending::of(&AnyAction, &stalled),
                at(0),
            );
            let due = attempts.postpone(at(0), Duration::from_secs(150));
            pauses.push(due.as_second());
        }
        assert_eq!(pauses, [0, 60, 120, 150]);
    }
}
