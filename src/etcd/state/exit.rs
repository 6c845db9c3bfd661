//! What the last line of etcd's log says about its data.

/// The cause that etcd named when it exited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// The log lacks entries that this member once acknowledged.
    RolledBack,
    /// The write-ahead log cannot be read.
    BadLog,
    /// The database file cannot be read.
    BadDatabase,
    /// The check at start found a peer with another hash. Either may be the damaged one.
    Inconsistent,
    /// The log has committed entries that the leader's lacks.
    Conflict,
    /// The disk, the memory or a permission, and not the data.
    Machine,
}

/// These blame the machine, whatever else the line says.
const NOT_THE_DATA: [&str; 5] = [
    "input/output error",
    "no space left",
    "permission denied",
    "read-only file system",
    "cannot allocate memory",
];

/// Lower-case fragments of etcd's messages for each cause. The first match wins.
const MARKS: [(Exit, &[&str]); 5] = [
    (Exit::Conflict, &["conflict with committed entry"]),
    (Exit::RolledBack, &["tocommit("]),
    (Exit::Inconsistent, &["data inconsistency"]),
    (
        Exit::BadDatabase,
        &[
            "invalid database",
            "checksum error",
            "file size too small",
            "invalid page type",
            "invalid freelist page",
            "failed to get all reachable pages",
            "page expected to be",
            "failed to recover v3 backend",
            "failed to unmarshal mvccpb",
        ],
    ),
    (
        Exit::BadLog,
        &[
            "crc mismatch",
            "cannot be repaired",
            "failed to repair wal",
            "wal: file not found",
            "wal: snapshot not found",
            "wal: snapshot mismatch",
            "wal: max entry size limit exceeded",
            "wal: slice bounds out of range",
            "unexpected block type",
            "unmarshal should never fail",
            "proto: ",
            "state.commit",
        ],
    ),
];

/// What etcd and bbolt say of a bad database. Any other failure may be this node's, and is not held
/// against the backup.
const SIGNS_OF_DAMAGE: [&str; 9] = [
    "expected sha256",
    "missing hash",
    "invalid database",
    "checksum error",
    "file size too small",
    "freepages",
    "invalid page",
    "Page expected to be",
    "failed to unmarshal",
];

/// Whether the line with which a restore failed says that the snapshot is damaged.
pub fn blames_snapshot(line: &str) -> bool {
    SIGNS_OF_DAMAGE.iter().any(|sign| line.contains(sign))
}

impl Exit {
    /// The cause that this log line names, if it is a known one.
    pub fn of(exit_reason: &str) -> Option<Self> {
        let line = exit_reason.to_lowercase();
        if NOT_THE_DATA.iter().any(|mark| line.contains(mark)) {
            return Some(Self::Machine);
        }
        MARKS
            .iter()
            .find(|(_, marks)| marks.iter().any(|mark| line.contains(mark)))
            .map(|(exit, _)| *exit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_blame_the_data_count() {
        for (line, exit) in [
            ("discovery failed: walpb: crc mismatch", Some(Exit::BadLog)),
            (
                "failed to open database: invalid database",
                Some(Exit::BadDatabase),
            ),
            (
                "tocommit(9) is out of range [lastIndex(3)]",
                Some(Exit::RolledBack),
            ),
            (
                "failed to read WAL, cannot be repaired: read 0.wal: input/output error",
                Some(Exit::Machine),
            ),
            ("failed to open WAL: permission denied", Some(Exit::Machine)),
            (
                "discovery failed: listen tcp 0.0.0.0:2380: bind: address already in use",
                None,
            ),
        ] {
            assert_eq!(Exit::of(line), exit, "{line}");
        }
    }
}
