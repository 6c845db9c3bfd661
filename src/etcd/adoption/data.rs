//! Moving a stopped member's data between kubeadm's directory and a volume. Calls here block.
//!
//! At every moment at most one of the two has a `member` directory, and that is the current one. A
//! stale one would vote under the live ID. The side that the data leaves gets a file of that name in the
//! same step. Without this stopper, kubeadm's etcd would found an empty cluster there.

use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tracing::info;

use crate::{
    host::{Host, HostWriter, PUBLIC},
    model::{HostPath, size},
};

const MEMBER: &str = "member";
/// A copy. It is whole if neither side has a `member`.
const INCOMING: &str = "member.incoming";
const STOPPER: &[u8] =
    b"kubeboot has moved this member's data. This file keeps an empty etcd from starting here.\n";
/// For the log that etcd allocates as it starts.
const MARGIN: u64 = 128 << 20;

/// Fails if `to` holds a member already, or there is no room for the way there and back. `room_at` is a directory that exists on
/// its filesystem.
pub fn check(host: &Host, from: &HostPath, to: &HostPath, room_at: &HostPath) -> Result<()> {
    if from == to {
        return Ok(());
    }
    ensure!(
        !is_directory(host, &to.join(MEMBER))?,
        "{} exists already; move it away",
        to.join(MEMBER)
    );
    let needed = host.tree_size(&from.join(MEMBER))? + MARGIN;
    let device = |path| anyhow::Ok(host.metadata(path)?.map(|found| found.dev()));
    if device(from)? == device(room_at)? {
        return Ok(());
    }
    for (place, purpose) in [
        (room_at, "the data"),
        (from, "going back, should that be needed,"),
    ] {
        let free = host.space(place)?.free;
        ensure!(
            needed <= free,
            "{purpose} needs {}, and {place} has {} free; see if an old member.old-* can go",
            size(needed),
            size(free)
        );
    }
    Ok(())
}

/// It may be run again after a kill, in either direction.
pub fn move_member(writer: &HostWriter, from: &HostPath, to: &HostPath) -> Result<()> {
    let host = writer.host();
    let (source, target) = (from.join(MEMBER), to.join(MEMBER));
    for side in [from, to] {
        if !is_directory(host, &source)?
            && !is_directory(host, &target)?
            && is_directory(host, &side.join(INCOMING))?
        {
            swap_with_stopper(writer, &side.join(INCOMING), &side.join(MEMBER))?;
        }
        discard(writer, &side.join(INCOMING))?;
    }
    if from == to || !is_directory(host, &source)? {
        ensure!(
            is_directory(host, &target)?,
            "neither {source} nor {target} exists"
        );
        return Ok(());
    }
    ensure!(
        !is_directory(host, &target)?,
        "both {source} and {target} exist; move the older one away"
    );
    // That works within one filesystem.
    if swap_with_stopper(writer, &source, &target).is_ok() {
        return Ok(());
    }
    if let Err(error) = writer.copy_tree(&source, &to.join(INCOMING)) {
        discard(writer, &to.join(INCOMING))?;
        return Err(error);
    }
    let time = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    let kept = from.join(format!("{MEMBER}.old-{time}"));
    swap_with_stopper(writer, &source, &kept)?;
    info!("the earlier copy of the data is kept at {kept}");
    swap_with_stopper(writer, &to.join(INCOMING), &target)?;
    writer.remove(&to.join(INCOMING))
}

/// For a side where no etcd of kubeadm's can start.
pub fn remove_stopper(writer: &HostWriter, side: &HostPath) -> Result<()> {
    if is_directory(writer.host(), &side.join(MEMBER))? {
        return Ok(());
    }
    writer.remove(&side.join(MEMBER))
}

fn swap_with_stopper(writer: &HostWriter, directory: &HostPath, place: &HostPath) -> Result<()> {
    writer.write(place, STOPPER, PUBLIC)?;
    writer.exchange(directory, place)
}

fn discard(writer: &HostWriter, path: &HostPath) -> Result<()> {
    if is_directory(writer.host(), path)? {
        writer.remove_tree(path)
    } else {
        writer.remove(path)
    }
}

fn is_directory(host: &Host, path: &HostPath) -> Result<bool> {
    Ok(host.metadata(path)?.is_some_and(|found| found.is_dir()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files that a kill leaves, each with whether it is the whole and current data.
    const KILLED: [&[(&str, bool)]; 4] = [
        &[("a/member", true)],
        &[("a/member", true), ("b/member.incoming", false)],
        &[("a/member.old-1", false), ("b/member.incoming", true)],
        &[("a/member.old-1", false), ("b/member", true)],
    ];

    #[test]
    fn after_a_kill_at_any_step_the_current_data_ends_up_on_the_side_that_is_asked_for() {
        for files in KILLED {
            for (from, to) in [("a", "b"), ("b", "a")] {
                let root = tempfile::tempdir().unwrap();
                let writer = HostWriter::new(Host::new(root.path(), false).unwrap());
                for (directory, is_current) in files {
                    let path = HostPath::new(directory).join("db");
                    writer
                        .write(&path, is_current.to_string().as_bytes(), PUBLIC)
                        .unwrap();
                }
                let (from, to) = (HostPath::new(from), HostPath::new(to));
                move_member(&writer, &from, &to).unwrap();
                let moved = writer.host().read_text(&to.join("member/db")).unwrap();
                assert_eq!(moved.as_deref(), Some("true"), "{files:?} to {to}");
                assert!(!is_directory(writer.host(), &from.join(MEMBER)).unwrap());
            }
        }
    }
}
