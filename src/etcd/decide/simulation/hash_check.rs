//! The controller's comparison of hashes. A pass sees the result of one that an earlier pass began.

use std::{collections::BTreeSet, time::Duration};

use super::{machine::MachineId, survey::Observation, world::World};
use crate::etcd::{
    decide::is_suspected,
    state::{Comparison, Id, KvHash},
};

/// Shorter than the agent's, so that a schedule need not last ten minutes.
const INTERVAL: Duration = Duration::from_secs(30);
/// The interval while damage is suspected.
const RECHECK: Duration = Duration::from_secs(2);
/// How long a comparison that found no mismatch is used.
const FRESH: Duration = Duration::from_secs(60);

/// One agent's memory of its comparisons.
#[derive(Default)]
pub struct HashCheck {
    voters: BTreeSet<Id>,
    /// The last comparison, and when it was made.
    latest: Option<(Comparison, Duration)>,
    was_healthy: bool,
}

impl HashCheck {
    /// Puts the latest comparison into the view, and makes the next if it is due.
    pub fn update(&mut self, world: &mut World, id: MachineId, seen: &mut Observation) {
        let view = &mut seen.view;
        let has_started = view.is_healthy(view.me()) && !self.was_healthy;
        self.was_healthy = view.is_healthy(view.me());
        let Some(quorum) = &view.quorum else { return };
        let voters: BTreeSet<_> = quorum
            .members
            .values()
            .filter(|one| !one.learner)
            .map(|one| one.id)
            .collect();
        let can_compare = voters.len() > 1 && !view.sides.is_split();
        if !can_compare || voters != self.voters {
            self.latest = None;
            self.voters = voters;
        }
        if !can_compare {
            return;
        }

        let mut next = Comparison {
            revision: quorum.revision,
            voters: quorum.size(),
            hashes: [].into(),
            failed: [].into(),
        };
        let mut age = Duration::MAX;
        if let Some((comparison, at)) = &self.latest {
            age = world.now - *at;
            let is_usable = age < FRESH || comparison.has_mismatch();
            view.comparison = is_usable.then(|| comparison.clone());
        }
        let interval = if is_suspected(view) {
            RECHECK
        } else {
            INTERVAL
        };
        if !has_started && age < interval {
            return;
        }
        for (member, machine) in &seen.speakers {
            if view.is_healthy(member)
                && world.reaches(id, *machine)
                && let Some(data) = world[*machine].running()
            {
                next.hashes.insert(
                    member.clone(),
                    KvHash {
                        compact_revision: 0,
                        hash: data.hash(),
                    },
                );
            }
        }
        let has_changed = view
            .comparison
            .as_ref()
            .is_none_or(|last| last.hashes != next.hashes);
        world.count_change(has_changed && (next.has_mismatch() || is_suspected(view)));
        self.latest = Some((next, world.now));
    }
}
