//! The node's bounded journal of changes: one JSON object a line. Losing it loses nothing else.

use std::io::{Seek, SeekFrom, Write};

use anyhow::Result;
use serde::Serialize;
use tokio::sync::broadcast::{Receiver, error::RecvError};
use tracing::warn;

use crate::{
    host::{Host, HostWriter},
    model::{HostPath, Versioned, check_format_version},
    reconcile::ActionRecord,
};

const DIRECTORY: &str = "/var/lib/kubeboot";
/// The file that is written to. When it is full, it replaces the older one.
const CURRENT_FILE: &str = "journal.jsonl";
const OLDER_FILE: &str = "journal.1.jsonl";
const FILE_LIMIT: u64 = 1 << 20;
const FORMAT_VERSION: u32 = 1;

/// One line of the journal.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    format_version: u32,
    #[serde(flatten)]
    record: ActionRecord,
}

/// Adds a record, and first rotates the files if the current one is full.
pub fn append(writer: &HostWriter, record: ActionRecord) -> Result<()> {
    let directory = HostPath::new(DIRECTORY);
    let current = directory.join(CURRENT_FILE);
    // The agent and an operator's command may both write.
    let _lock = writer.lock_directory(&directory)?;
    let metadata = writer.host().metadata(&current)?;
    if metadata.is_some_and(|file| file.len() >= FILE_LIMIT) {
        writer.remove(&directory.join(OLDER_FILE))?;
        writer.rename(&current, OLDER_FILE)?;
    }
    let mut file = writer.open_private(&current)?;
    file.seek(SeekFrom::End(0))?;
    let line = serde_json::to_string(&Line {
        format_version: FORMAT_VERSION,
        record,
    })?;
    // The newline comes first, so that a line cut short by a crash does not spoil the next.
    Ok(file.write_all(format!("\n{line}").as_bytes())?)
}

/// Oldest first. Damaged lines are skipped. So are those of a later release, with a warning.
pub fn read(host: &Host) -> Result<Vec<ActionRecord>> {
    let mut records = Vec::new();
    let mut refusal = None;
    for name in [OLDER_FILE, CURRENT_FILE] {
        let path = HostPath::new(DIRECTORY).join(name);
        let bytes = host.read_up_to(&path, 8 * FILE_LIMIT)?.unwrap_or_default();
        for line in bytes.split(|byte| *byte == b'\n') {
            let Ok(Versioned { format_version }) = serde_json::from_slice(line) else {
                continue;
            };
            let what = format_args!("a line of {path}");
            if let Err(error) = check_format_version(what, format_version, FORMAT_VERSION) {
                refusal = Some(error);
            } else if let Ok(record) = serde_json::from_slice(line) {
                records.push(record);
            }
        }
    }
    if let Some(error) = refusal {
        warn!("some changes are left out: {error}");
    }
    Ok(records)
}

/// Writes each record until `stop`, and then those that are still queued.
pub async fn keep(
    writer: HostWriter,
    mut records: Receiver<ActionRecord>,
    stop: impl Future<Output = ()>,
) {
    let mut stop = std::pin::pin!(stop);
    let mut is_failing = false;
    loop {
        let record = tokio::select! {
            biased;
            record = records.recv() => record,
            () = &mut stop => return,
        };
        let record = match record {
            Ok(record) => record,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let written = writer.blocking(move |writer| append(writer, record)).await;
        if let Err(error) = &written
            && !is_failing
        {
            warn!("the journal is not being kept: {error:#}");
        }
        is_failing = written.is_err();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::{Change, Outcome, Subject};

    #[test]
    fn each_way_to_end_reads_back_as_itself() {
        let root = tempfile::tempdir().unwrap();
        let writer = HostWriter::new(Host::new(root.path(), false).unwrap());
        let change = Change::new("backup", "take a backup", "one is due");
        let warning = Outcome::Warning("no room".to_owned());
        for result in [
            Ok(Outcome::Done),
            Ok(warning),
            Ok(Outcome::Running),
            Err(anyhow::anyhow!("no room")),
        ] {
            append(
                &writer,
                ActionRecord::of(&Subject::Backup("main".parse().unwrap()), &change, &result),
            )
            .unwrap();
        }
        let lines = read(writer.host())
            .unwrap()
            .into_iter()
            .map(|record| format!("{}: {record}", record.outcome()));
        assert_eq!(
            Vec::from_iter(lines),
            [
                "done: take a backup (one is due)",
                "warned: FAILED to take a backup, and went on: no room",
                "running: BEGAN to take a backup (one is due), and left it running",
                "failed: FAILED to take a backup: no room",
            ]
        );
    }

    #[test]
    fn it_stays_bounded_and_survives_a_torn_line() {
        let root = tempfile::tempdir().unwrap();
        let writer = HostWriter::new(Host::new(root.path(), false).unwrap());
        let record = |number: usize| {
            ActionRecord::new(
                &Subject::Node,
                &Change::new("write", number.to_string(), "y".repeat(100_000)),
                None,
            )
        };
        for number in 0..40 {
            append(&writer, record(number)).unwrap();
        }
        let mut file = writer
            .open_private(&HostPath::new(DIRECTORY).join(CURRENT_FILE))
            .unwrap();
        file.seek(SeekFrom::End(0)).unwrap();
        file.write_all(b"\n{\"time\":").unwrap();
        append(&writer, record(40)).unwrap();
        let kept: Vec<usize> = read(writer.host())
            .unwrap()
            .iter()
            .map(|record| record.summary.parse().unwrap())
            .collect();
        assert_eq!(kept, Vec::from_iter(22..=40));
    }
}
