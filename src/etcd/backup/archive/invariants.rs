//! What holds of the store's names and files for any input at all. The property tests and the fuzzer both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use prost::{Message, encoding};

use super::{
    Checksum, Details, SnapshotFile,
    cipher::Identities,
    details::{self, ENCRYPTED_FORMAT_VERSION, RecordLabel},
    keyring::parse_identities,
    name::{BackupName, Choice},
    stream::{Chain, Moment, Piece, PieceName, Point},
};
use crate::{
    etcd::state::Id,
    host::invariants::{file_with, path_of},
};

/// The bytes stand for a piece's name, an identity file, a time, a piece, and a piece's content.
pub fn piece(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    if let Some(name) = PieceName::parse(&text) {
        assert_eq!(name.to_string(), text, "a piece has one name");
    }
    if let Err(refusal) = parse_identities(&text) {
        assert!(refusal.to_string().len() < 200, "no line is quoted");
    }
    if let Ok(moment) = text.parse::<Moment>() {
        assert_eq!(moment.to_string().parse(), Ok(moment));
    }
    for (file, is_encrypted) in [(bytes, true), (bytes, false), (&gzip(bytes), false)] {
        open_piece(file, is_encrypted);
    }
    PieceName::parse(&text).is_some()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The name of a piece with revisions 2 and 3.
fn name_of(file: &[u8], is_encrypted: bool) -> PieceName {
    let time = Timestamp::UNIX_EPOCH;
    PieceName {
        chain: Chain {
            root: BackupName::at(time),
            cluster_id: Id(1),
        },
        end: Point { revision: 3, time },
        first: 2,
        previous: Checksum::default(),
        checksum: Checksum::of(file),
        is_encrypted,
    }
}

fn open_piece(file: &[u8], is_encrypted: bool) -> Option<Piece> {
    let name = name_of(file, is_encrypted);
    let piece = Piece::open(&name, file, &Identities::default()).ok()?;
    assert!(piece.transactions.iter().map(|it| it.revision).eq([2, 3]));
    Some(piece)
}

/// The bytes follow a piece's sound head, and so reach the parser of its transactions.
pub fn transactions(bytes: &[u8]) -> bool {
    let name = name_of(b"", false);
    let mut plain = Vec::new();
    encoding::uint32::encode(1, &1, &mut plain);
    encoding::string::encode(2, &name.chain.to_string(), &mut plain);
    encoding::string::encode(3, &name.previous.to_string(), &mut plain);
    plain.extend(bytes);
    let Some(piece) = open_piece(&gzip(&plain), false) else {
        return false;
    };
    assert!(
        piece
            .transactions
            .iter()
            .all(|it| it.point().revision == it.revision)
    );
    assert!(open_piece(&gzip(&piece.encode_to_vec()), false) == Some(piece));
    true
}

/// Gzip makes no difference, no more is written than there is room for, and a snapshot with a hash
/// has the right one.
pub fn snapshot_file(bytes: &[u8]) -> bool {
    const ROOM: u64 = 64 << 10;
    let unpack = |bytes: &[u8]| {
        let (source, target) = (file_with(bytes), file_with(b""));
        let snapshot = SnapshotFile::open(&path_of(&source)).ok()?;
        let has_hash = snapshot.unpack(target.try_clone().unwrap(), ROOM).ok();
        assert!(target.metadata().unwrap().len() <= ROOM + 1);
        has_hash
    };
    let has_hash = unpack(bytes);
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        assert_eq!(unpack(&gzip(bytes)), has_hash);
        if has_hash == Some(true) {
            let (database, hash) = bytes.split_at(bytes.len() - 32);
            assert_eq!(crate::x509::sha256(database), hex::encode(hash));
        }
    }
    has_hash.is_some()
}

/// A backup's record reads back the same, and a listing sees the owner that a restore sees.
pub fn backup_record(text: &str) -> bool {
    let read = |text: &str| details::parse::<Details>("record", text, ENCRYPTED_FORMAT_VERSION);
    let label = RecordLabel::parse(text);
    let record = match read(text) {
        Ok(record) => record,
        Err(error) => {
            assert!(error.to_string().starts_with("record"));
            return false;
        }
    };
    assert_eq!(
        read(&serde_json::to_string(&record).unwrap()).unwrap(),
        record
    );
    assert_eq!(label.cluster_name, record.origin.cluster_name);
    assert_eq!(label.cluster_id, Some(record.origin.cluster_id));
    true
}

pub fn backup_name(text: &str) -> bool {
    match text.parse::<BackupName>() {
        Ok(name) => {
            assert_eq!(
                name.to_string(),
                text,
                "a backup has one name, since that is its directory"
            );
            assert!(
                text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(['/', '.', ' '])
            );
            assert_eq!(format!(" {text}/\n").parse(), Ok(Choice::Named(name)));
            assert_eq!(BackupName::at(name.time).time, name.time);
        }
        Err(message) => assert!(
            message.len() < 1000,
            "the message quotes all of a long text"
        ),
    }
    text.parse::<BackupName>().is_ok()
}
