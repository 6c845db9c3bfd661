//! How far the store is behind etcd, from looks at etcd's revision. Nothing here does I/O.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;

use crate::etcd::backup::archive::stream::Point;

/// Enough for hours. After that, times are only noted less exactly.
const MAX_LOOKS: usize = 2000;
/// For the leader's agent to store a piece, even with a short interval.
const MIN_GRACE: Duration = Duration::from_secs(3);

/// What this agent has seen of the revisions that are not stored yet.
#[derive(Default)]
pub struct Lag {
    /// Oldest first.
    looks: VecDeque<Point>,
    /// Every write before this time is stored.
    safe_until: Option<Timestamp>,
}

impl Lag {
    pub fn saw(&mut self, point: Point) {
        if self.looks.len() >= MAX_LOOKS {
            self.looks.pop_back();
        }
        self.looks.push_back(point);
    }

    /// Takes note that the store has everything up to `end`.
    pub fn stored(&mut self, end: Point) {
        self.safe_until = self.safe_until.max(Some(end.time));
        while let Some(look) = self
            .looks
            .pop_front_if(|look| look.revision <= end.revision)
        {
            self.safe_until = self.safe_until.max(Some(look.time));
        }
    }

    /// Since when writes may be unstored. `None` if none is.
    pub fn unstored_since(&self) -> Option<Timestamp> {
        let first = self.looks.front()?;
        Some(
            self.safe_until
                .map_or(first.time, |time| time.min(first.time)),
        )
    }

    /// Whether a write has waited for so long that the agent of this rank should step in. The
    /// leader's has rank 0.
    pub fn is_overdue(&self, rank: u32, interval: Duration, now: Timestamp) -> bool {
        let patience = interval + (interval / 2).max(MIN_GRACE) * rank;
        self.looks
            .front()
            .is_some_and(|look| now >= look.time + patience)
    }

    /// The first time at which the cluster was seen to have reached `revision`.
    pub fn first_seen(&self, revision: i64) -> Option<Timestamp> {
        let index = self.looks.partition_point(|look| look.revision < revision);
        self.looks.get(index).map(|look| look.time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn an_idle_cluster_has_no_lag_and_each_rank_waits_longer_for_a_write() {
        let point = |revision, second| Point {
            revision,
            time: at(second),
        };
        let interval = Duration::from_secs(10);
        let mut lag = Lag::default();
        lag.saw(point(5, 1000));
        lag.stored(point(5, 0));
        assert_eq!(lag.unstored_since(), None);
        assert!(!lag.is_overdue(1, interval, at(5000)));

        lag.saw(point(7, 1010));
        lag.saw(point(9, 1020));
        assert_eq!(lag.unstored_since(), Some(at(1000)));
        assert_eq!(
            [7, 8, 10].map(|revision| lag.first_seen(revision)),
            [Some(at(1010)), Some(at(1020)), None]
        );
        assert_eq!(
            [1, 2].map(|rank| lag.is_overdue(rank, interval, at(1026))),
            [true, false]
        );
        lag.stored(point(8, 1015));
        assert_eq!(lag.unstored_since(), Some(at(1015)));
    }
}
