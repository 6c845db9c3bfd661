//! What the names in the store say can be restored, and what retention may delete. Nothing here
//! does I/O.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::{Base, Chain, PieceName, Point, Span, Target};
use crate::{
    etcd::{
        backup::archive::{BackupName, Catalog},
        state::Id,
    },
    model::join,
};

/// The stream of the etcd clusters whose backups are in one catalog.
#[derive(Default)]
pub struct History {
    /// By their start.
    pub spans: Vec<Span>,
    /// Sorted. It includes those that are in no span.
    pub pieces: Vec<PieceName>,
}

impl History {
    pub fn new(catalog: &Catalog, mut pieces: Vec<PieceName>) -> Self {
        let all_bases = catalog.entries.values().filter_map(|entry| entry.base);
        let ids = BTreeSet::from_iter(all_bases.map(|base| base.cluster_id));
        pieces.retain(|piece| ids.contains(&piece.chain.cluster_id));
        pieces.sort_unstable();

        let mut unused = Vec::from_iter(catalog.bases());
        let mut starts = BTreeSet::from_iter(pieces.iter().map(|piece| piece.chain));
        starts.extend(
            unused
                .iter()
                .filter(|base| base.starts_chain)
                .map(Chain::starting_at),
        );
        let mut spans = Vec::new();
        for chain in pieces.chunk_by(|one, other| one.chain == other.chain) {
            for line in lines(chain) {
                let covered = unused.extract_if(.., |base| covers(&line, base, &starts));
                spans.extend(Span::new(covered.collect(), &line));
            }
        }
        for bases in unused.chunk_by(is_same_state) {
            spans.extend(Span::new(bases.to_vec(), &[]));
        }
        spans.sort_by_key(|span| span.start.time);
        Self { spans, pieces }
    }

    /// The last piece of an etcd cluster's newest chain.
    pub fn tail(&self, cluster_id: Id) -> Option<PieceName> {
        self.pieces
            .iter()
            .rfind(|piece| piece.chain.cluster_id == cluster_id)
            .copied()
    }

    /// The span whose line ends with this piece.
    pub fn span_up_to(&self, tail: &PieceName) -> Option<&Span> {
        let is_it = |span: &&Span| match span.pieces.last() {
            Some(last) => last == tail,
            // Its base holds all that the pieces do.
            None => {
                span.cluster_id == tail.chain.cluster_id
                    && span.end.revision == tail.end.revision
                    && span.bases.iter().any(|base| base.name >= tail.chain.root)
            }
        };
        self.spans.iter().rfind(is_it)
    }

    /// The span that holds `target`. `live` is the running cluster, and where it is right now.
    pub fn span_for(&self, target: Target, live: Option<(Id, Point)>) -> Result<&Span> {
        let Some(newest) = self.spans.iter().max_by_key(|span| span.end.time) else {
            bail!("the store holds no stream of changes, and no backup that one could start from");
        };
        let holds = |span: &&Span| match target {
            Target::Newest => std::ptr::eq(*span, newest),
            Target::Revision(revision) => {
                let is_exact = !span.pieces.is_empty()
                    || span.bases.iter().all(|base| base.revision == revision);
                is_exact && (span.start.revision..=span.end.revision).contains(&revision)
            }
            Target::Time(time) => {
                let idle = live.filter(|(id, now)| {
                    *id == span.cluster_id && now.revision == span.end.revision
                });
                let end = idle.map_or(span.end.time, |(_, now)| now.time.max(span.end.time));
                (span.start.time..=end).contains(&time)
            }
        };
        let found = Vec::from_iter(self.spans.iter().filter(holds));
        let ids = BTreeSet::from_iter(found.iter().map(|span| span.cluster_id));
        match (found.last(), target) {
            (None, _) => bail!(self.explain_miss(target)),
            _ if ids.len() > 1 => bail!(
                "etcd clusters {} each had {target}; name one with --from-cluster",
                join(ids, " and ")
            ),
            (Some(last), Target::Revision(_))
                if found.iter().any(|span| is_other_history(span, last)) =>
            {
                bail!(
                    "the cluster went back in time and had {target} more than once; name a time with --at"
                )
            }
            (Some(span), Target::Newest) => {
                if let Some(tail) = self.tail(span.cluster_id)
                    && tail.end.time > span.end.time
                    && tail.end.revision > span.end.revision
                {
                    bail!(
                        "the stream goes on to {}, but a piece or a backup before that is missing or \
                         damaged; the nearest point that can be restored is {}",
                        tail.end,
                        span.end
                    );
                }
                Ok(span)
            }
            (Some(span), _) => Ok(span),
        }
    }

    /// Why no span holds `target`, and the ends of the spans on either side.
    fn explain_miss(&self, target: Target) -> String {
        let is_before = |point: &Point| target.includes(point);
        let ends = self.spans.iter().flat_map(|span| [span.start, span.end]);
        let (earlier, later): (Vec<_>, Vec<_>) = ends.partition(is_before);
        let before = earlier.into_iter().max_by_key(|point| point.time);
        let after = later.into_iter().min_by_key(|point| point.time);
        let has_stranded_pieces = self.pieces.iter().any(|piece| match target {
            Target::Revision(revision) => piece.end.revision >= revision,
            Target::Newest | Target::Time(_) => !is_before(&piece.end),
        });
        let cause = match (before, after) {
            (Some(_), None) if has_stranded_pieces => "lies behind a piece that is missing",
            (Some(_), None) => {
                "is after the last write that the store has so far, which is some seconds behind a running cluster"
            }
            (Some(_), Some(_)) => {
                "lies in a gap of the stream, or its changes are missing or no longer kept"
            }
            (None, _) => "is before all that the stream can restore",
        };
        let nearest = join(before.into_iter().chain(after), ", or ");
        format!("{target} {cause}; the nearest point that can be restored is {nearest}")
    }

    /// The highest revision that the store has heard of.
    pub fn highest_revision(&self) -> i64 {
        let ends = self
            .pieces
            .iter()
            .map(|piece| piece.end)
            .chain(self.spans.iter().map(|span| span.end));
        ends.map(|point| point.revision).max().unwrap_or(0)
    }

    /// Gives the pieces that no point within `retention` before `newest` needs, oldest first, and
    /// the backups that such points do need.
    pub fn expired(
        &self,
        newest: Timestamp,
        retention: Duration,
    ) -> (Vec<PieceName>, BTreeSet<BackupName>) {
        let cutoff = newest.checked_sub(retention).unwrap_or(Timestamp::MIN);
        let mut needed_pieces = BTreeSet::new();
        let mut needed_backups = BTreeSet::new();
        for span in &self.spans {
            if span.end.time < cutoff || span.pieces.is_empty() {
                continue;
            }
            let old_enough = span.bases.iter().rfind(|base| base.ends_by.time <= cutoff);
            let Some(base) = old_enough.or(span.bases.first()) else {
                continue;
            };
            needed_backups.insert(base.name);
            needed_pieces.extend(span.replay_from(*base, span.end).pieces);
        }
        let is_expired =
            |piece: &&PieceName| piece.end.time < cutoff && !needed_pieces.contains(piece);
        let expired = Vec::from_iter(self.pieces.iter().filter(is_expired).copied());
        // Pieces are known to be ours only by a backup of their cluster, so that must outlast them.
        for span in &self.spans {
            if !span.pieces.is_empty() && span.end.time < cutoff {
                needed_backups.extend(span.bases.last().map(|base| base.name));
            }
        }
        (expired, needed_backups)
    }
}

/// Follows the checksums back from the end of a chain. A missing piece starts another line.
fn lines(chain: &[PieceName]) -> Vec<Vec<PieceName>> {
    let mut lines: Vec<Vec<PieceName>> = Vec::new();
    let mut rest = chain;
    while let Some(&last) = rest.last() {
        let mut line = vec![last];
        let mut oldest = last;
        loop {
            rest = &rest[..rest.partition_point(|piece| piece.end.revision < oldest.first)];
            let mut adjacent = rest
                .iter()
                .rev()
                .take_while(|piece| piece.end.revision == oldest.first - 1);
            let Some(&previous) = adjacent.find(|piece| oldest.follows(piece)) else {
                break;
            };
            line.push(previous);
            oldest = previous;
        }
        line.reverse();
        lines.push(line);
    }
    lines
}

/// Whether the line leads on from this base. One that was taken after the next chain had started
/// may be of another history, even if its revision fits.
fn covers(line: &[PieceName], base: &Base, starts: &BTreeSet<Chain>) -> bool {
    let Some((first, last)) = line.first().zip(line.last()) else {
        return false;
    };
    let is_before = |start: &&Chain| start.cluster_id == base.cluster_id && start.root <= base.name;
    // A backup holds all that was written before it began, unless the cluster has gone back in time.
    let next = line
        .iter()
        .find(|piece| piece.end.revision > base.ends_by.revision);
    let lacks_earlier_writes = next.is_some_and(|piece| base.name.is_future(piece.end.time));
    starts.iter().rfind(is_before) == Some(&first.chain)
        && !lacks_earlier_writes
        && first.first <= base.revision + 1
        && base.ends_by.revision <= last.end.revision
}

/// Whether nothing was written from the start of one backup to the end of the other.
fn is_same_state(one: &Base, other: &Base) -> bool {
    one.cluster_id == other.cluster_id
        && one.revision == other.ends_by.revision
        && !other.starts_chain
}

/// Two spans that share only the revision at which one ends and the other starts agree on it.
fn is_other_history(earlier: &Span, later: &Span) -> bool {
    !std::ptr::eq(earlier, later) && earlier.end.revision > later.start.revision
}
