//! How long things have been so. Kept in memory: a restarted agent only waits longer.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    etcd::state::{Id, Pod, Record, Restart, View},
    model::MemberName,
};

/// Measures for how long a value has stayed the same.
#[derive(Clone, Debug)]
struct Stopwatch<T>(Option<(T, Duration)>);

impl<T> Default for Stopwatch<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: PartialEq> Stopwatch<T> {
    fn elapsed(&mut self, value: Option<T>, now: Duration) -> Duration {
        if self.0.as_ref().map(|(current, _)| current) != value.as_ref() {
            self.0 = value.map(|value| (value, now));
        }
        self.0
            .as_ref()
            .map_or(Duration::ZERO, |(_, since)| now.saturating_sub(*since))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Timers {
    pub learner_stalled: Duration,
    pub leader_silent: Duration,
    pub restarting: Duration,
    pub waking: Duration,
    /// When each member was last seen as a learner. The one that has waited longest joins next.
    pub last_learner: BTreeMap<MemberName, Duration>,
    learner: Stopwatch<(Id, u64)>,
    leader: Stopwatch<Id>,
    restart: Stopwatch<Pod>,
    wake: Stopwatch<()>,
}

impl Timers {
    /// `now` counts from any fixed moment.
    pub fn update(&mut self, view: &View, now: Duration) {
        let quorum = view.quorum.as_ref();
        let learner =
            quorum.and_then(|quorum| quorum.members.iter().find(|(_, member)| member.learner));
        self.last_learner
            .extend(learner.map(|(name, _)| (name.clone(), now)));
        let progress = learner.map(|(name, member)| {
            (
                member.id,
                view.status(name).map_or(0, |status| status.applied_index),
            )
        });
        self.learner_stalled = self.learner.elapsed(progress, now);

        let silent = quorum.filter(|quorum| {
            quorum
                .leader_name()
                .is_some_and(|leader| view.report(leader).is_none())
        });
        self.leader_silent = self.leader.elapsed(silent.map(|quorum| quorum.leader), now);

        let is_restarting = |record: &&Record| {
            matches!(
                record.restart,
                Some(Restart::Applied { .. } | Restart::GoingBack)
            )
        };
        let restarting = view.disk.record.as_ref().filter(is_restarting);
        self.restarting = self
            .restart
            .elapsed(restarting.map(|record| record.pod.clone()), now);
        self.waking = self.wake.elapsed(view.is_waking.then_some(()), now);
    }
}
