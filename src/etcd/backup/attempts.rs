//! What the backup loop has tried since the newest backup, and how that ended.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    actions::{BackupAction, Operation},
    archive::{BackupName, SnapshotAbandoned},
    conditions::Failure,
    plan::BackupTask,
};
use crate::reconcile::{Action, Outcome};

/// Each further upload that stalls adds this to the pause before the next, since each holds etcd's snapshot open for a while.
const PAUSE_PER_STALL: Duration = Duration::from_secs(60);

/// Upkeep is tried once for each new backup. More often would download a backup, or be denied, each minute.
#[derive(Default)]
pub struct Attempts {
    newest: Option<BackupName>,
    /// Whoever took the newest backup does its upkeep, as the leader's agent does.
    created_newest: bool,
    created_one: bool,
    verification: Option<Result<(), Failure>>,
    deletion: Option<Result<(), Failure>>,
    stalls: Option<Stalls>,
}

/// Uploads that have stalled one after another.
struct Stalls {
    count: u32,
    last: Timestamp,
    failure: Failure,
}

impl Attempts {
    /// Those of the `needed` chores that this node has yet to try.
    pub fn outstanding(
        &mut self,
        mut needed: Vec<BackupTask>,
        newest: Option<BackupName>,
        is_leader: bool,
    ) -> Vec<BackupTask> {
        if newest != self.newest {
            *self = Self {
                newest,
                created_newest: self.created_one,
                ..Self::default()
            };
        }
        // A failure stands only while its work does. The operator may have done that by hand.
        if !needed
            .iter()
            .any(|task| matches!(task, BackupTask::Verify(_)))
        {
            self.verification.take_if(|result| result.is_err());
        }
        if !needed
            .iter()
            .any(|task| matches!(task, BackupTask::Delete(_)))
        {
            self.deletion.take_if(|result| result.is_err());
        }
        if !is_leader && !self.created_newest {
            return Vec::new();
        }
        needed.retain(|task| match task {
            BackupTask::Verify(_) => self.verification.is_none(),
            BackupTask::Delete(_) => self.deletion.is_none(),
        });
        needed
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

    pub fn failures(&self) -> impl Iterator<Item = Failure> {
        let upkeep = [&self.verification, &self.deletion].into_iter().flatten();
        let stalled = self.stalls.iter().map(|stalls| &stalls.failure);
        upkeep
            .filter_map(|result| result.as_ref().err())
            .chain(stalled)
            .cloned()
    }

    pub fn record(&mut self, action: &BackupAction, result: &Result<Outcome>, now: Timestamp) {
        let failure = |error: String| Failure {
            summary: action.describe().summary,
            error,
            remedy: action.remedy(),
        };
        let ending = match result {
            Ok(Outcome::Done | Outcome::Running) => Ok(()),
            Ok(Outcome::Warning(warning)) => Err(failure(warning.clone())),
            Err(error) => Err(failure(format!("{error:#}"))),
        };
        match (&action.operation, ending) {
            (Operation::Verify(..), ending) => self.verification = Some(ending),
            (Operation::Delete(_), ending) => self.deletion = Some(ending),
            (Operation::Create(_), Ok(())) => self.created_one = true,
            (Operation::Create(_), Err(failure)) => {
                if result
                    .as_ref()
                    .is_err_and(|error| error.is::<SnapshotAbandoned>())
                {
                    self.record_stall(failure, now);
                }
            }
        }
    }

    fn record_stall(&mut self, failure: Failure, now: Timestamp) {
        let count = self
            .stalls
            .as_ref()
            .map_or(1, |stalls| stalls.count.saturating_add(1));
        self.stalls = Some(Stalls {
            count,
            last: now,
            failure,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        etcd::backup::archive::{BackupStore, Place, Scope},
        host::Host,
        model::HostPath,
    };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn deletion() -> BackupAction {
        let place = Place::Directory(
            Host::new(&std::env::temp_dir(), false).unwrap(),
            HostPath::new("/store"),
        );
        let backup_store = BackupStore::new(place, "main".parse().unwrap(), Scope::All);
        BackupAction {
            operation: Operation::Delete(Vec::new()),
            backup_store,
            newest: None,
        }
    }

    #[test]
    fn upkeep_counts_once_it_has_run_and_is_tried_again_after_the_next_backup() {
        let [first, second] = [1, 2].map(|second| Some(BackupName::at(at(second))));
        let needed = || vec![BackupTask::Delete(Vec::new())];
        let mut attempts = Attempts::default();
        assert_eq!(attempts.outstanding(needed(), first, false), []);
        assert_eq!(attempts.outstanding(needed(), first, true), needed());
        assert_eq!(
            attempts.outstanding(needed(), first, true),
            needed(),
            "it was only planned"
        );

        attempts.record(
            &deletion(),
            &Ok(Outcome::Warning("denied".to_owned())),
            at(1),
        );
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
        attempts.record(
            &deletion(),
            &Ok(Outcome::Warning("denied".to_owned())),
            at(1),
        );
        attempts.outstanding(Vec::new(), None, true);
        assert_eq!(attempts.failures().count(), 0);
    }

    #[test]
    fn uploads_that_keep_stalling_are_spaced_out_up_to_the_interval() {
        let failure = Failure {
            summary: String::new(),
            error: String::new(),
            remedy: String::new(),
        };
        let mut attempts = Attempts::default();
        let pauses = [(); 4].map(|()| {
            attempts.record_stall(failure.clone(), at(0));
            attempts
                .postpone(at(0), Duration::from_secs(150))
                .as_second()
        });
        assert_eq!(pauses, [0, 60, 120, 150]);
    }
}
