//! Every change to a member's record.
//!
//! Each takes the volume's lock and reads the record again, since an operator's command may be at
//! work beside the agent.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tracing::{info, warn};

use super::{Layout, fences, manager_state, read_record, records::read_departures};
use crate::{
    etcd::state::{Departures, Id, Origin, Provenance, Record},
    host::{HostWriter, PUBLIC},
    model::HostPath,
    reconcile::Subject,
};

/// Replaces the record with `new`, provided that it is still `old`.
pub fn store(
    writer: &HostWriter,
    layout: &Layout,
    old: Option<&Record>,
    new: &Record,
    provenance: Option<&Provenance>,
    move_data_aside: bool,
) -> Result<()> {
    let volume = writer.on(&layout.mount);
    let _lock = volume.lock_directory(&layout.home())?;
    let stored = read_record(volume.host(), layout)?;
    ensure!(
        stored.as_ref() == old,
        "{} changed since it was read",
        layout.record()
    );
    fences::drop_spent(&volume, layout, old)?;
    if move_data_aside {
        let kept = move_aside(
            &volume,
            layout,
            old,
            &layout.name_for_old_data(Timestamp::now()),
        )?;
        warn!(
            "{}: the old data is kept at {kept}",
            Subject::Etcd(layout.key.clone())
        );
    }
    if let Some(provenance) = provenance {
        let text = provenance.to_yaml()?;
        volume.write(&layout.provenance(), text.as_bytes(), PUBLIC)?;
    }
    if old == Some(new) {
        return Ok(());
    }
    write_record(&volume, layout, new)
}

/// Gives up the member that `expected` describes.
pub fn retire(writer: &HostWriter, layout: &Layout, expected: Option<&Record>) -> Result<()> {
    let volume = writer.on(&layout.mount);
    let _lock = volume.lock_directory(&layout.home())?;
    let stored = read_record(writer.host(), layout)?;
    let retired = expected.map(Record::retired);
    // The agent may have retired it first, on seeing it leave the member list.
    ensure!(
        stored.as_ref() == expected || stored == retired,
        "{} has just changed; run this again",
        layout.record()
    );
    let Some(retired) = retired else {
        return Ok(());
    };
    write_record(&volume, layout, &retired)
}

/// Changes the stored departures. It writes nothing if they stay as they are.
pub fn edit_departures(
    writer: &HostWriter,
    layout: &Layout,
    edit: impl FnOnce(&mut Departures),
) -> Result<()> {
    let volume = writer.on(&layout.mount);
    let _lock = volume.lock_directory(&layout.home())?;
    let stored = read_departures(volume.host(), layout)?;
    let mut edited = stored.clone();
    edit(&mut edited);
    if edited == stored {
        return Ok(());
    }
    let text = serde_yaml::to_string(&edited)?;
    volume.write(&layout.departures(), text.as_bytes(), PUBLIC)
}

/// Renames a retired member's data directory to `name`.
pub fn move_retired_data(writer: &HostWriter, layout: &Layout, name: &str) -> Result<()> {
    let volume = writer.on(&layout.mount);
    let _lock = volume.lock_directory(&layout.home())?;
    // The agent may have moved it and joined already, if it could tell that nothing would be lost.
    let record = read_record(writer.host(), layout)?;
    if record.as_ref().is_some_and(Record::has_started) {
        return Ok(());
    }
    move_aside(&volume, layout, record.as_ref(), name)?;
    Ok(())
}

/// Makes `restored` the member's data, provided that no later restore has fenced it.
///
/// The old data, if there is any, is renamed to `old_name`. Wherever this is cut short, it leaves
/// nothing on which an agent would start etcd or bootstrap a cluster.
pub fn install_restored(
    writer: &HostWriter,
    layout: &Layout,
    record: &Record,
    restored: &HostPath,
    old_name: Option<&str>,
) -> Result<()> {
    // The operator has just said that this member is to start alone.
    confirm_start(writer, layout, record.member_id)?;
    let volume = writer.on(&layout.mount);
    let _lock = volume.lock_directory(&layout.home())?;
    let old = read_record(volume.host(), layout)?;
    let bound_to = match fences::binding(volume.host(), layout, old.as_ref())?.pop() {
        Some(highest) => Some(highest.token),
        None => old.as_ref().map(|old| old.token.clone()),
    };
    ensure!(
        bound_to.as_ref() == Some(&record.token),
        "another restore has overtaken this one"
    );
    if let Some(name) = old_name {
        let kept = move_aside(&volume, layout, old.as_ref(), name)?;
        info!("the old data is kept at {kept}");
    }
    write_record(&volume, layout, record)?;
    let layout = layout.holding(Some(record));
    if layout.is_in_place() {
        return volume.move_directory(&restored.join("member"), &layout.data().join("member"));
    }
    volume.move_directory(restored, &layout.data())?;
    manager_state::correct(&volume, &layout, record)
}

/// Writes the record of a member that a command is taking over, whatever the volume has.
pub fn adopt(writer: &HostWriter, layout: &Layout, record: &Record) -> Result<()> {
    let volume = writer.on(&layout.mount);
    let _lock = volume.lock_directory(&layout.home())?;
    write_record(&volume, layout, record)
}

/// Makes the volume fit to hand back to etcd-manager.
pub fn correct_manager_state(writer: &HostWriter, layout: &Layout) -> Result<()> {
    let volume = writer.on(&layout.mount);
    let _lock = volume.lock_directory(&layout.home())?;
    match read_record(volume.host(), layout)? {
        Some(record) => manager_state::correct(&volume, layout, &record),
        None => Ok(()),
    }
}

/// Moves the data of the member that `record` describes, and gives its new path.
fn move_aside(
    volume: &HostWriter,
    layout: &Layout,
    record: Option<&Record>,
    name: &str,
) -> Result<HostPath> {
    let layout = layout.locate(volume.host(), record)?;
    let kept = layout.old_data_parent().join(name);
    ensure!(
        volume.host().entry(&kept)?.is_none(),
        "{kept} exists already"
    );
    if layout.origin == Some(Origin::EtcdManager) {
        manager_state::empty(volume, &layout)?;
    }
    if layout.is_in_place() {
        volume.move_directory(&layout.data().join("member"), &kept.join("member"))?;
    } else {
        volume.move_directory(&layout.data(), &kept)?;
    }
    Ok(kept)
}

/// Lets the member with this ID start without asking the others, until the next boot.
pub fn confirm_start(writer: &HostWriter, layout: &Layout, member_id: Id) -> Result<()> {
    let id = member_id.to_string();
    writer.write(&layout.start_confirmation(), id.as_bytes(), PUBLIC)
}

fn write_record(volume: &HostWriter, layout: &Layout, record: &Record) -> Result<()> {
    volume.write(&layout.record(), record.to_yaml()?.as_bytes(), PUBLIC)?;
    manager_state::correct(volume, layout, record)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        etcd::state::{FenceRequest, sample},
        host::Host,
    };

    #[test]
    fn a_spent_fence_does_not_bind_again_under_a_record_of_a_lower_epoch() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path(), false).unwrap();
        let writer = HostWriter::new(host.clone());
        let layout = Layout::sample("/", host.device_of(&HostPath::new("/")).unwrap().unwrap());
        let binding =
            |epoch| fences::binding(&host, &layout, Some(&sample::record(epoch))).unwrap();

        fences::grant(&writer, &layout, FenceRequest::Raise(sample::fence(3))).unwrap();
        store(&writer, &layout, None, &sample::record(3), None, false).unwrap();
        assert_eq!(binding(1), [sample::fence(3)]);
        store(
            &writer,
            &layout,
            Some(&sample::record(3)),
            &sample::record(1),
            None,
            false,
        )
        .unwrap();
        assert_eq!(binding(1), []);
    }
}
