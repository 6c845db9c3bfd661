//! Reading what the member's volume holds.

use anyhow::{Result, ensure};

use super::{
    Layout,
    bbolt::{is_unused, read_database},
    fences, read_record,
    records::read_provenance,
};
use crate::{etcd::state::DiskState, host::Host};

pub fn read_disk(host: &Host, layout: &Layout) -> Result<DiskState> {
    // The record is written before etcd starts, so data is looked for first: the reverse could show data with no record.
    let has_files = host
        .list(&layout.data())?
        .is_some_and(|names| !names.is_empty());
    let record = read_record(host, layout)?;
    // The log is recorded after it appears, so it is looked for last: the reverse could show it as lost.
    let has_log = host
        .list(&layout.data().join("member/wal"))?
        .unwrap_or_default()
        .iter()
        .any(|name| name.ends_with(".wal"));
    let has_database = host.exists(&layout.database())?;
    let has_data = has_log || (has_database && !is_unused(host, &layout.database()));
    let database = record
        .as_ref()
        .and_then(|record| read_database(host, &layout.database(), &record.addressing));
    let has_unreadable_database = has_database && has_log && database.is_none();
    let provenance = read_provenance(host, layout)?;
    let confirmed_id = host.read_text(&layout.start_confirmation())?;
    let start_is_confirmed = record
        .as_ref()
        .is_some_and(|record| confirmed_id == Some(record.member_id.to_string()));
    let fence = fences::binding(host, layout, record.as_ref())?.pop();
    // Finding nothing means something only if the volume was there throughout.
    ensure!(
        host.device_of(&layout.mount.path)? == Some(layout.mount.device),
        "the volume is no longer mounted at {}",
        layout.mount.path
    );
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
