//! Reading what the member's volume holds.

use anyhow::Result;

use super::{
    Layout,
    bbolt::{is_unused, read_database},
    fences,
    records::{read_provenance, read_record},
};
use crate::{etcd::state::DiskState, host::Host};

/// etcd and the agent may write meanwhile, so the order of the reads matters.
pub fn read_disk(host: &Host, layout: &Layout) -> Result<DiskState> {
    // The record is written before etcd starts. Reading it first could show data with no record.
    let has_files = !host.list(&layout.data())?.unwrap_or_default().is_empty();
    let record = read_record(host, layout)?;
    // The log is recorded after it appears. Looking for it first could show it as lost.
    let log_files = host
        .list(&layout.data().join("member/wal"))?
        .unwrap_or_default();
    let has_log = log_files.iter().any(|name| name.ends_with(".wal"));
    let has_database = host.exists(&layout.database())?;
    let has_data = has_log || (has_database && !is_unused(host, &layout.database()));
    let database = match &record {
        Some(record) => read_database(host, &layout.database(), &record.addressing),
        None => None,
    };
    let has_unreadable_database = has_database && has_log && database.is_none();
    let provenance = read_provenance(host, layout)?;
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
        database,
        has_unreadable_database,
        start_is_confirmed,
    })
}
