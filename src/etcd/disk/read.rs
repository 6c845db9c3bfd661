//! Reading what the member's volume holds.

use anyhow::{Result, ensure};

use super::{
    Layout,
    bbolt::{is_unused, read_database},
    fences,
    records::{read_departures, read_provenance, read_record},
};
use crate::{
    etcd::state::{DiskState, Record},
    host::Host,
    model::HostPath,
};

/// Gives the member's paths, which depend on its record, and what is there.
pub fn read_disk(host: &Host, layout: &Layout) -> Result<(Layout, DiskState)> {
    let found = layout.locate(host, read_record(host, layout)?.as_ref())?;
    let disk = read(host, &found, || read_record(host, layout))?;
    ensure!(
        layout.locate(host, disk.record.as_ref())? == found,
        "the member's data moved while it was being read"
    );
    Ok((found, disk))
}

/// What the volume would show if it had this record.
pub fn read_disk_as(host: &Host, layout: &Layout, record: &Record) -> Result<(Layout, DiskState)> {
    let found = layout.holding(Some(record));
    let disk = read(host, &found, || Ok(Some(record.clone())))?;
    Ok((found, disk))
}

/// Whether this data directory holds a write-ahead log.
pub fn has_log(host: &Host, data: &HostPath) -> Result<bool> {
    let names = host.list(&data.join("member/wal"))?.unwrap_or_default();
    Ok(names.iter().any(|name| name.ends_with(".wal")))
}

fn has_files(host: &Host, layout: &Layout) -> Result<bool> {
    if layout.is_in_place() {
        return host.exists(&layout.data().join("member"));
    }
    Ok(!host.list(&layout.data())?.unwrap_or_default().is_empty())
}

/// etcd and the agent may write meanwhile, so the order of the reads matters.
fn read(
    host: &Host,
    layout: &Layout,
    record: impl FnOnce() -> Result<Option<Record>>,
) -> Result<DiskState> {
    // The record is written before etcd starts. Reading it first could show data with no record.
    let has_files = has_files(host, layout)?;
    let record = record()?;
    // The log is recorded after it appears. Looking for it first could show it as lost.
    let has_log = has_log(host, &layout.data())?;
    let has_database = host.exists(&layout.database())?;
    let has_data = has_log || (has_database && !is_unused(host, &layout.database()));
    let database = match &record {
        Some(record) => read_database(host, &layout.database(), &record.addressing),
        None => None,
    };
    let has_unreadable_database = has_database && has_log && database.is_none();
    let provenance = read_provenance(host, layout)?;
    let departures = read_departures(host, layout)?;
    let confirmed_id = host.read_text(&layout.start_confirmation())?;
    let start_is_confirmed = match &record {
        Some(record) => confirmed_id == Some(record.member_id.to_string()),
        None => false,
    };
    let fence = fences::binding(host, layout, record.as_ref())?.pop();
    host.check_still_mounted(&layout.mount)?;
    Ok(DiskState {
        record,
        has_files,
        has_log,
        has_data,
        fence,
        provenance,
        departures,
        database,
        has_unreadable_database,
        start_is_confirmed,
    })
}
