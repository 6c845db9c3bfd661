//! Spans, retention and pieces, on made-up stores. Times are in seconds, and equal the revisions.

use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::*;
use crate::{
    etcd::{
        backup::archive::{BackupName, Catalog, Checksum, cipher::Identities, invariants},
        state::Id,
    },
    model::{join, seeded},
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn transaction(revision: i64) -> Transaction {
    let change = Change {
        key: "k".into(),
        value: Some(revision.to_string().into()),
        ..Change::default()
    };
    Transaction {
        revision,
        time: revision * 1000,
        changes: vec![change],
    }
}

#[derive(Default)]
struct Sample {
    catalog: Catalog,
    pieces: Vec<PieceName>,
}

impl Sample {
    fn backup(&mut self, cluster: u64, revision: i64, starts_chain: bool) -> Chain {
        let name = BackupName::at(at(revision));
        let ends_by = Point {
            revision,
            time: at(revision),
        };
        let base = Base {
            name,
            cluster_id: Id(cluster),
            revision,
            ends_by,
            starts_chain,
        };
        let entry = self.catalog.entries.entry(name).or_default();
        entry.size = Some(1);
        entry.has_meta = true;
        entry.base = Some(base);
        Chain::starting_at(&base)
    }

    /// Appends pieces that end at these revisions.
    fn append(&mut self, chain: Chain, ends: &[i64]) {
        for end in ends {
            let tail = self
                .pieces
                .iter()
                .rfind(|piece| piece.chain == chain)
                .copied();
            self.append_to(chain, tail, *end);
        }
    }

    fn append_to(&mut self, chain: Chain, tail: Option<PieceName>, end: i64) {
        let first = tail.map_or(chain.root.time.as_second(), |tail| tail.end.revision) + 1;
        let previous = tail.map(|tail| tail.checksum).unwrap_or_default();
        let transactions = (first..=end).map(transaction).collect();
        self.pieces
            .push(Piece::seal(chain, previous, transactions, &[]).unwrap().0);
    }

    fn history(&self) -> History {
        History::new(&self.catalog, self.pieces.clone())
    }

    fn spans(&self) -> String {
        let describe = |span: &Span| format!("{}-{}", span.start.revision, span.end.revision);
        join(self.history().spans.iter().map(describe), " ")
    }

    fn refusal(&self, target: Target) -> String {
        self.history()
            .span_for(target, None)
            .unwrap_err()
            .to_string()
    }
}

/// Backups at 10 and 35, and pieces up to 20, 30, 40 and 50.
fn sample() -> Sample {
    let mut sample = Sample::default();
    let chain = sample.backup(1, 10, true);
    sample.backup(1, 35, false);
    sample.append(chain, &[20, 30, 40, 50]);
    sample
}

#[test]
fn a_missing_piece_ends_a_span_and_the_next_backup_starts_one() {
    let mut sample = sample();
    assert_eq!(sample.spans(), "10-50");
    sample.pieces.remove(1);
    assert_eq!(sample.spans(), "10-20 35-50");
    let refusal = sample.refusal(Target::Revision(25));
    assert!(
        refusal.contains("gap")
            && refusal.contains("revision 20, ")
            && refusal.contains("revision 35, "),
        "{refusal}"
    );
}

#[test]
fn now_is_refused_if_the_last_writes_lie_behind_a_missing_piece() {
    let mut sample = sample();
    sample.append(sample.pieces[0].chain, &[60]);
    sample.pieces.remove(3);
    let refusal = sample.refusal(Target::Newest);
    assert!(
        refusal.contains("goes on to revision 60") && refusal.contains("is revision 40"),
        "{refusal}"
    );
}

#[test]
fn a_time_after_the_last_write_needs_a_running_cluster_that_has_no_later_one() {
    let history = sample().history();
    let live = |cluster, revision| {
        Some((
            Id(cluster),
            Point {
                revision,
                time: at(100),
            },
        ))
    };
    let holds = |second, live| history.span_for(Target::Time(at(second)), live).is_ok();
    assert!(holds(90, live(1, 50)) && holds(50, None));
    assert!(
        !holds(90, None)
            && !holds(90, live(1, 51))
            && !holds(90, live(2, 50))
            && !holds(101, live(1, 50))
            && !holds(9, None)
    );
}

#[test]
fn a_backup_from_after_the_cluster_went_back_is_no_base_of_the_old_chain() {
    let mut sample = sample();
    let restart = sample.backup(1, 60, true);
    let base = sample
        .catalog
        .entries
        .get_mut(&restart.root)
        .unwrap()
        .base
        .as_mut()
        .unwrap();
    base.revision = 45;
    base.ends_by.revision = 45;
    assert_eq!(sample.spans(), "10-50 45-45");
    assert!(
        sample
            .refusal(Target::Revision(45))
            .contains("more than once")
    );
}

#[test]
fn nor_is_one_that_was_taken_before_any_agent_had_noticed() {
    let mut sample = sample();
    let late = sample.backup(1, 1000, false);
    let base = sample
        .catalog
        .entries
        .get_mut(&late.root)
        .unwrap()
        .base
        .as_mut()
        .unwrap();
    base.revision = 42;
    base.ends_by.revision = 42;
    assert_eq!(sample.spans(), "10-50 42-42");
    let history = sample.history();
    let span = history.span_for(Target::Time(at(45)), None).unwrap();
    assert_eq!(
        span.replay_to(transaction(45).point())
            .unwrap()
            .base
            .revision,
        35
    );
}

#[test]
fn two_clusters_at_one_time_must_be_told_apart_and_a_strangers_pieces_are_left_alone() {
    let mut sample = sample();
    let other = sample.backup(2, 15, true);
    sample.append(other, &[45]);
    assert!(
        sample
            .refusal(Target::Time(at(30)))
            .contains("--from-cluster")
    );
    sample.catalog.entries.remove(&other.root);
    let (expired, _) = sample.history().expired(at(1000), Duration::from_secs(1));
    assert_eq!(expired, sample.pieces[..4]);
}

#[test]
fn a_piece_opens_only_whole_and_under_its_own_name() {
    let chain = Sample::default().backup(1, 10, true);
    let (name, bytes) =
        Piece::seal(chain, Checksum::default(), vec![transaction(11)], &[]).unwrap();
    let open = |name, bytes| Piece::open(&name, bytes, &Identities::default());
    assert_eq!(open(name, &bytes).unwrap().transactions, [transaction(11)]);
    assert_eq!(PieceName::parse(&name.to_string()), Some(name));
    assert!(open(name, &bytes[1..]).is_err());
    assert!(open(PieceName { first: 10, ..name }, &bytes).is_err());
    assert!(
        open(
            PieceName {
                previous: name.checksum,
                ..name
            },
            &bytes
        )
        .is_err()
    );
    assert!(
        open(
            PieceName {
                is_encrypted: true,
                ..name
            },
            &bytes
        )
        .is_err()
    );
}

#[test]
fn a_time_is_read_as_people_type_it() {
    let read = |text: &str| text.parse().map(|moment| Target::at(moment, at(7200)));
    for text in [
        "1970-01-01T01:00:00Z",
        "1970-01-01 02:00:00+01:00",
        "1h",
        " 60m ago\r",
    ] {
        assert_eq!(read(text), Ok(Target::Time(at(3600))), "{text}");
    }
    assert_eq!(read("NOW"), Ok(Target::Newest));
    assert_eq!(read("9000000y"), Ok(Target::Time(at(0))));
    assert!(read("1970-01-01 01:00").unwrap_err().contains("time zone"));
    assert!(read("10").is_err() && read("").is_err());
}

proptest! {
    #![proptest_config(seeded())]

    /// Agents append to the tail, or to the piece before it when they race. Then retention runs.
    #[test]
    fn every_revision_that_is_kept_has_an_unbroken_replay(
        steps in prop::collection::vec((1..5i64, any::<bool>(), any::<bool>()), 1..25),
        retention in 0..60u64,
    ) {
        let mut sample = Sample::default();
        let chain = sample.backup(1, 10, true);
        let mut revision = 10;
        for (length, is_race, has_backup) in steps {
            revision += length;
            let tail = sample.pieces.iter().rev().nth(is_race.into()).copied();
            sample.append_to(chain, tail, revision);
            if has_backup {
                sample.backup(1, revision - length / 2, false);
            }
        }
        prop_assert_eq!(sample.spans(), format!("10-{revision}"));

        let (expired, needed) = sample.history().expired(at(revision), Duration::from_secs(retention));
        sample.pieces.retain(|piece| !expired.contains(piece));
        sample.catalog.entries.retain(|name, _| needed.contains(name));
        let history = sample.history();
        for wanted in (revision - retention as i64).max(10)..=revision {
            let span = history.span_for(Target::Revision(wanted), None).unwrap();
            let replay = span.replay_to(transaction(wanted).point()).unwrap();
            let mut reached = replay.base.revision;
            for piece in &replay.pieces {
                prop_assert!(piece.first <= reached + 1);
                reached = piece.end.revision;
            }
            prop_assert!(replay.base.revision <= wanted && wanted <= reached);
        }
    }

    #[test]
    fn no_bytes_make_a_piece_panic(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
        invariants::piece(&bytes);
    }
}
