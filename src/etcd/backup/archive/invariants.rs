//! What holds of the store's names and files for any input at all. The property tests and the fuzzer both check it.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;

use super::{
    Checksum,
    cipher::Identities,
    keyring::parse_identities,
    name::{BackupName, Choice},
    stream::{Chain, Moment, Piece, PieceName, Point},
};
use crate::etcd::state::Id;

/// The bytes stand for a piece's name, an identity file, a time, a piece, and a piece's content.
pub fn piece(bytes: &[u8]) {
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
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    assert!(encoder.write_all(bytes).is_ok());
    let compressed = encoder.finish().unwrap_or_default();
    for (file, is_encrypted) in [(bytes, true), (bytes, false), (&compressed, false)] {
        let time = Timestamp::UNIX_EPOCH;
        let name = PieceName {
            chain: Chain {
                root: BackupName::at(time),
                cluster_id: Id(1),
            },
            end: Point { revision: 2, time },
            first: 2,
            previous: Checksum::default(),
            checksum: Checksum::of(file),
            is_encrypted,
        };
        if let Ok(piece) = Piece::open(&name, file, &Identities::default()) {
            assert_eq!(piece.transactions.len(), 1);
        }
    }
}

pub fn backup_name(text: &str) {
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
}
