//! The node's bounded journal of changes: one JSON object a line. Losing it loses nothing else.

use std::io::{Seek, SeekFrom, Write};

use anyhow::Result;
use serde::Serialize;
use tokio::sync::broadcast::{Receiver, error::RecvError};
use tracing::warn;

use crate::{
    host::{Host, HostWriter, blocking},
    model::{HostPath, Versioned, check_format_version},
    reconcile::ActionRecord,
};

const DIRECTORY: &str = "/var/lib/kubeboot";
/// The older, and the one that is written to. When that is full it replaces the older.
const FILES: [&str; 2] = ["journal.1.jsonl", "journal.jsonl"];
const FILE_LIMIT: u64 = 1 << 20;
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    format_version: u32,
    #[serde(flatten)]
    record: ActionRecord,
}

pub fn append(writer: &HostWriter, record: ActionRecord) -> Result<()> {
    let directory = HostPath::new(DIRECTORY);
    let [older, current] = FILES.map(|name| directory.join(name));
    // The agent and an operator's command may both write.
    let _lock = writer.lock_directory(&directory)?;
    if writer
        .host()
        .metadata(&current)?
        .is_some_and(|file| file.len() >= FILE_LIMIT)
    {
        writer.remove(&older)?;
        writer.rename(&current, FILES[0])?;
    }
    let mut file = writer.open_private(&current)?;
    file.seek(SeekFrom::End(0))?;
    // The newline comes first, so that a line cut short by a crash does not spoil the next.
    Ok(file.write_all(
        format!(
            "\n{}",
            serde_json::to_string(&Line {
                format_version: FORMAT_VERSION,
                record
            })?
        )
        .as_bytes(),
    )?)
}

/// Oldest first. Lines that are damaged are passed over, and those of a later release too, with a warning.
pub fn read(host: &Host) -> Result<Vec<ActionRecord>> {
    let (mut records, mut refusal) = (Vec::new(), None);
    for path in FILES.map(|name| HostPath::new(DIRECTORY).join(name)) {
        let bytes = host.read_up_to(&path, 8 * FILE_LIMIT)?.unwrap_or_default();
        for line in bytes.split(|byte| *byte == b'\n') {
            let Ok(Versioned { format_version }) = serde_json::from_slice(line) else {
                continue;
            };
            match check_format_version(
                format_args!("a line of {path}"),
                format_version,
                FORMAT_VERSION,
            ) {
                Ok(()) => records.extend(serde_json::from_slice::<ActionRecord>(line)),
                Err(error) => refusal = Some(error),
            }
        }
    }
    if let Some(error) = refusal {
        warn!("some changes are left out: {error}");
    }
    Ok(records)
}

/// Writes down each deed until `stop`, and then those that are left.
pub async fn keep(
    writer: HostWriter,
    mut records: Receiver<ActionRecord>,
    stop: impl Future<Output = ()>,
) {
    let (mut stop, mut is_failing) = (std::pin::pin!(stop), false);
    loop {
        let record = tokio::select! {
            biased;
            record = records.recv() => record,
            () = &mut stop => return,
        };
        let (writer, record) = match record {
            Ok(record) => (writer.clone(), record),
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let written = blocking(move || append(&writer, record)).await;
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
    use crate::reconcile::Subject;
    use crate::reconcile::{Change, Outcome};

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
        (0..40).for_each(|number| append(&writer, record(number)).unwrap());
        let mut file = writer
            .open_private(&HostPath::new(DIRECTORY).join(FILES[1]))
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
