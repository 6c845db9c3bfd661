//! How long each awaited condition has lasted. This is kept only in memory: a restarted agent just
//! waits longer.

use std::{collections::BTreeMap, time::Duration};

use super::{divergence::possible_quorum, restart::doubt_about_spec};
use crate::{
    etcd::state::{Id, Pod, Quorum, Restart, View},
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
    /// For how long `value` has been the same. It is zero while there is no value.
    fn elapsed(&mut self, value: Option<T>, now: Duration) -> Duration {
        if self.0.as_ref().map(|(current, _)| current) != value.as_ref() {
            self.0 = value.map(|value| (value, now));
        }
        self.0
            .as_ref()
            .map_or(Duration::ZERO, |(_, since)| now.saturating_sub(*since))
    }
}

/// The durations that the rules compare with their timeouts.
#[derive(Clone, Debug, Default)]
pub struct Timers {
    /// How long the learner has made no progress.
    pub learner_stalled: Duration,
    /// How long the leader's agent has not answered.
    pub leader_silent: Duration,
    /// How long our new or rolled-back pod has had to become healthy.
    pub restarting: Duration,
    /// How long ago that pod was chosen, whether or not kubelet has taken it up.
    pub turn: Duration,
    /// How long our etcd has waited to be allowed to start.
    pub waking: Duration,
    /// How long members that could be a quorum without our data have shown none.
    pub quorum_unseen: Duration,
    /// When each member was last seen as a learner. The one that has waited longest joins next.
    pub last_learner: BTreeMap<MemberName, Duration>,
    learner: Stopwatch<(Id, u64)>,
    leader: Stopwatch<Id>,
    restart: Stopwatch<Pod>,
    chosen: Stopwatch<Pod>,
    wake: Stopwatch<()>,
    doubt: Stopwatch<()>,
}

impl Timers {
    /// Advances the timers to `now`, which counts from any fixed moment.
    pub fn update(&mut self, view: &View, now: Duration) {
        let mut progress = None;
        if let Some((name, learner)) = view.quorum.as_ref().and_then(Quorum::learner) {
            self.last_learner.insert(name.clone(), now);
            progress = Some((learner.id, learner_progress(view, name)));
        }
        self.learner_stalled = self.learner.elapsed(progress, now);
        self.leader_silent = self.leader.elapsed(silent_leader(view), now);
        self.turn = self.chosen.elapsed(restarting_pod(view), now);
        // A pod has had no chance while the earlier one runs in its place.
        let starting = restarting_pod(view).filter(|_| doubt_about_spec(view).is_none());
        self.restarting = self.restart.elapsed(starting, now);
        self.waking = self.wake.elapsed(view.is_waking.then_some(()), now);
        self.quorum_unseen = self.doubt.elapsed(possible_quorum(view).map(drop), now);
    }
}

/// The learner's applied index. That is no progress if its data lacks what it has applied.
fn learner_progress(view: &View, learner: &MemberName) -> u64 {
    let Some(status) = view.status(learner) else {
        return 0;
    };
    let leader = view.quorum.as_ref().and_then(Quorum::leader_name);
    match leader.and_then(|leader| view.status(leader)) {
        Some(leader) if status.lacks_writes_of(leader) => 0,
        _ => status.applied_index,
    }
}

/// The leader's ID, if its agent does not answer.
fn silent_leader(view: &View) -> Option<Id> {
    let quorum = view.quorum.as_ref()?;
    let leader = quorum.leader_name()?;
    view.report(leader).is_none().then_some(quorum.leader)
}

/// The pod that our member is restarting with.
fn restarting_pod(view: &View) -> Option<Pod> {
    let record = view.disk.record.as_ref()?;
    match record.restart {
        Some(Restart::Applied { .. } | Restart::GoingBack) => Some(record.pod.clone()),
        Some(Restart::Claimed) | None => None,
    }
}
