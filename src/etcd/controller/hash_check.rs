//! Comparing the members' hashes in the background: on schedule, when our etcd has started, and
//! often while in doubt.

use std::{collections::BTreeSet, time::Duration};

use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    etcd::{
        client::Voters,
        decide::is_suspected,
        observe::Observation,
        state::{Comparison, Id},
    },
    reconcile::changed,
};

/// While in doubt, a comparison follows the last after this long, or after ten times as long as
/// that took.
const RECHECK: Duration = Duration::from_secs(2);
/// The leader's agent compares for all. The others do so this many times less often, in case it
/// does not.
const STAND_IN_FACTOR: u32 = 3;
/// A member's data is given up only on a comparison that is no older than this.
const FRESH: Duration = Duration::from_secs(60);

/// A comparison's result, and when it came.
struct Finished {
    comparison: Comparison,
    took: Duration,
    at: Instant,
}

/// One comparison, finished or not. It says nothing about voters other than these.
struct Run {
    voters: BTreeSet<Id>,
    result: watch::Receiver<Option<Finished>>,
    _task: AbortOnDropHandle<()>,
}

/// Schedules the comparisons, and keeps the latest.
#[derive(Default)]
pub struct HashCheck {
    run: Option<Run>,
    /// Stands while the next is under way.
    latest: Option<(Comparison, Instant)>,
    was_healthy: bool,
    due: Option<Instant>,
}

impl HashCheck {
    /// Starts a comparison if one is due, and gives the latest.
    pub fn update(&mut self, seen: &Observation, interval: Duration) -> Option<Comparison> {
        let mut view = seen.view.clone();
        self.due = None;
        let has_started = view.is_healthy(view.me()) && !self.was_healthy;
        self.was_healthy = view.is_healthy(view.me());
        let quorum = view.quorum.clone()?;
        let ids: BTreeSet<_> = quorum
            .members
            .values()
            .filter(|member| !member.learner)
            .map(|voter| voter.id)
            .collect();
        if ids.len() < 2
            || view.sides.is_split()
            || self.run.as_ref().is_some_and(|run| run.voters != ids)
        {
            self.run = None;
            self.latest = None;
        }
        if ids.len() < 2 || view.sides.is_split() {
            return None;
        }

        let mut took = None;
        if let Some(run) = &mut self.run
            && let Some(finished) = &*run.result.borrow_and_update()
        {
            self.latest = Some((finished.comparison.clone(), finished.at));
            took = Some((finished.took, finished.at));
        }
        view.comparison = self
            .latest
            .as_ref()
            .map(|(comparison, _)| comparison.clone());
        let is_leader = quorum.leader_name() == Some(view.me());
        let pause = |took: Duration| match (is_suspected(&view), is_leader) {
            (true, _) => RECHECK.max(took * 10),
            (false, true) => interval,
            (false, false) => interval.saturating_mul(STAND_IN_FACTOR),
        };
        self.due = took.and_then(|(took, at)| at.checked_add(pause(took)));
        if self.run.is_none() || has_started || self.due.is_some_and(|due| due <= Instant::now()) {
            self.start(Voters::new(&view, &seen.endpoints)?, ids);
        }
        // An old mismatch is still reported. An old agreement must not permit a healing.
        let (comparison, at) = self.latest.as_ref()?;
        (at.elapsed() < FRESH || comparison.has_mismatch()).then(|| comparison.clone())
    }

    fn start(&mut self, voters: Voters, ids: BTreeSet<Id>) {
        let (sender, result) = watch::channel(None);
        let task = tokio::spawn(async move {
            let began = Instant::now();
            let comparison = voters.compare_with_care().await;
            sender.send_replace(Some(Finished {
                comparison,
                took: began.elapsed(),
                at: Instant::now(),
            }));
        });
        self.run = Some(Run {
            voters: ids,
            result,
            _task: AbortOnDropHandle::new(task),
        });
        self.due = None;
    }

    /// Completes when a comparison has finished, or the next is due.
    pub async fn has_news(&mut self) {
        match (self.due, &mut self.run) {
            (Some(due), _) => {
                tokio::time::sleep_until(due).await;
                self.due = None;
            }
            (None, Some(run)) => changed(&mut run.result).await,
            (None, None) => std::future::pending().await,
        }
    }
}
