//! A stretch of history in which every revision can be restored, and the way to one of them.

use jiff::Timestamp;

use super::{Base, PieceName, Point, Target};
use crate::etcd::state::Id;

/// One or more bases, and the unbroken line of pieces that leads on from the first.
#[derive(Clone, Debug)]
pub struct Span {
    pub cluster_id: Id,
    pub start: Point,
    pub end: Point,
    /// Oldest first. There is at least one.
    pub bases: Vec<Base>,
    pub pieces: Vec<PieceName>,
}

/// A base, and the changes that lead from it to a point.
#[derive(Clone, Debug)]
pub struct Replay {
    pub base: Base,
    pub pieces: Vec<PieceName>,
    pub end: Point,
}

impl Span {
    /// `None` without a base. The pieces must cover every base.
    pub(super) fn new(bases: Vec<Base>, line: &[PieceName]) -> Option<Self> {
        let first = *bases.first()?;
        let mut pieces = line.to_vec();
        pieces.retain(|piece| piece.end.revision > first.revision);
        // A backup of a cluster that is idle shows that nothing has changed up to its time.
        let ends = pieces.last().map(|piece| piece.end);
        let end = bases.iter().map(|base| base.ends_by).chain(ends).max()?;
        Some(Self {
            cluster_id: first.cluster_id,
            start: first.ends_by,
            end: Point {
                time: end.time.max(first.ends_by.time),
                ..end
            },
            bases,
            pieces,
        })
    }

    /// From the newest base that allows it. `None` outside the span.
    pub fn replay_to(&self, end: Point) -> Option<Replay> {
        let base = self
            .bases
            .iter()
            .rfind(|base| base.ends_by.revision <= end.revision)?;
        (end.revision <= self.end.revision).then(|| self.replay_from(*base, end))
    }

    /// The base from which `target` will be reached.
    pub(super) fn base_near(&self, target: Target) -> Option<&Base> {
        self.bases
            .iter()
            .rfind(|base| target.includes(&base.ends_by))
    }

    pub fn replay_from(&self, base: Base, end: Point) -> Replay {
        let mut pieces = self.pieces.clone();
        pieces.retain(|piece| {
            piece.first.max(base.revision + 1) <= piece.end.revision.min(end.revision)
        });
        Replay { base, pieces, end }
    }

    /// The last point up to `time` that the names alone show, and the piece that may hold a later one.
    pub(super) fn around(&self, time: Timestamp) -> (Point, Option<PieceName>) {
        let reached = self
            .bases
            .iter()
            .map(|base| base.ends_by)
            .filter(|point| point.time <= time);
        let mut known = reached.max().unwrap_or(self.start);
        for piece in &self.pieces {
            if piece.end.revision <= known.revision {
                continue;
            }
            if piece.end.time > time {
                return (known, (known.time < time).then_some(*piece));
            }
            known = piece.end;
        }
        (known, None)
    }

    /// `None` if a base has just that revision, so that it can be restored without any piece.
    pub(super) fn piece_with(&self, revision: i64) -> Option<PieceName> {
        if self
            .bases
            .iter()
            .any(|base| base.revision == revision && base.ends_by.revision == revision)
        {
            return None;
        }
        let holds_it = |piece: &&PieceName| (piece.first..=piece.end.revision).contains(&revision);
        self.pieces.iter().find(holds_it).copied()
    }

    /// The points on either side of a piece that can be restored without it, in words.
    pub(super) fn points_beside(&self, bad: &PieceName) -> String {
        let ends = self
            .pieces
            .iter()
            .map(|piece| piece.end)
            .chain([self.start]);
        let before = ends
            .filter(|point| point.revision < bad.first && *point >= self.start)
            .max();
        let mut text = match before {
            Some(point) => format!("the nearest point before it that can be restored is {point}"),
            None => format!(
                "the nearest point that can be restored is backup {}",
                self.first_base()
            ),
        };
        if let Some(base) = self
            .bases
            .iter()
            .find(|base| base.revision >= bad.end.revision)
        {
            text += &format!(", and after it {}", base.ends_by);
        }
        text
    }

    fn first_base(&self) -> String {
        self.bases
            .first()
            .map(|base| base.name.to_string())
            .unwrap_or_default()
    }
}
