//! The file of the fences that a member has granted.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Layout, read_record, records::read_versioned};
use crate::{
    etcd::state::{Fence, FenceRequest, Record},
    host::{Host, HostWriter, PUBLIC},
};

const FORMAT_VERSION: u32 = 1;
/// These limits keep the file small enough to be read back, and a fence small enough for a report.
const MAX_FENCES: usize = 100;
const MAX_TEXT: usize = 1024;

/// It keeps every fence that still binds, so that withdrawing one brings back the one before.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct FenceFile {
    format_version: u32,
    fences: Vec<Fence>,
}

/// The fences that bind a member with this record, the highest last.
pub fn binding(host: &Host, layout: &Layout, record: Option<&Record>) -> Result<Vec<Fence>> {
    let file: Option<FenceFile> = read_versioned(host, &layout.fences(), FORMAT_VERSION)?;
    let mut fences = file.map(|file| file.fences).unwrap_or_default();
    fences.retain(|fence| record.is_none_or(|record| record.epoch < fence.epoch));
    Ok(fences)
}

/// Raises or withdraws a fence, and returns once that is on the disk.
pub fn grant(writer: &HostWriter, layout: &Layout, request: FenceRequest) -> Result<()> {
    let writer = writer.on(&layout.mount);
    let _lock = writer.lock_directory(&layout.home())?;
    let record = read_record(writer.host(), layout)?;
    let mut fences = binding(writer.host(), layout, record.as_ref())?;
    match request {
        FenceRequest::Withdraw { token } => fences.retain(|fence| fence.token != token),
        FenceRequest::Raise(new) => {
            fences.retain(|fence| fence.token != new.token);
            ensure!(
                new.token.len() + new.purpose.len() <= MAX_TEXT,
                "a fence's text is limited to {MAX_TEXT} bytes"
            );
            ensure!(
                fences.len() < MAX_FENCES,
                "it holds the limit of {MAX_FENCES} fences"
            );
            let is_newer = record
                .as_ref()
                .is_none_or(|record| record.epoch < new.epoch || record.token == new.token);
            ensure!(is_newer, "it already belongs to a cluster that is no older");
            if let Some(other) = fences.last().filter(|other| other.epoch >= new.epoch) {
                anyhow::bail!(
                    "it has promised itself to {} on {}",
                    other.purpose,
                    other.founder
                );
            }
            fences.push(new);
        }
    }
    write(&writer, layout, fences)?;
    match &record {
        Some(record) => super::manager_state::correct(&writer, layout, record),
        None => Ok(()),
    }
}

/// Drops the fences that `record` has outgrown. They would bind again under a record of a lower
/// epoch.
pub fn drop_spent(writer: &HostWriter, layout: &Layout, record: Option<&Record>) -> Result<()> {
    let kept = binding(writer.host(), layout, record)?;
    if kept == binding(writer.host(), layout, None)? {
        Ok(())
    } else {
        write(writer, layout, kept)
    }
}

fn write(writer: &HostWriter, layout: &Layout, fences: Vec<Fence>) -> Result<()> {
    let text = serde_yaml::to_string(&FenceFile {
        format_version: FORMAT_VERSION,
        fences,
    })?;
    writer.write(&layout.fences(), text.as_bytes(), PUBLIC)
}
