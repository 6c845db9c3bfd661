//! Moving a stopped member's data between kubeadm's directory and a volume. Calls here block.
//!
//! At every moment at most one of the two has a `member` directory, and that is the current one. A
//! stale one would vote under the live ID.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tracing::info;

use crate::{
    host::{Host, HostWriter},
    model::{HostPath, size},
};

const MEMBER: &str = "member";
/// A copy. It is whole if neither side has a `member`.
const INCOMING: &str = "member.incoming";
/// For the log that etcd allocates as it starts.
const MARGIN: u64 = 128 << 20;

/// Fails if `to` holds a member already, or lacks the room. `room_at` is a directory that exists on
/// its filesystem.
pub fn check(host: &Host, from: &HostPath, to: &HostPath, room_at: &HostPath) -> Result<()> {
    if from == to {
        return Ok(());
    }
    ensure!(
        !host.exists(&to.join(MEMBER))?,
        "{} exists already; move it away",
        to.join(MEMBER)
    );
    let needed = host.tree_size(&from.join(MEMBER))? + MARGIN;
    let free = host.space(room_at)?.free;
    ensure!(
        needed <= free,
        "the data needs {}, and {room_at} has {} free",
        size(needed),
        size(free)
    );
    Ok(())
}

/// It may be run again after a kill, in either direction.
pub fn move_member(writer: &HostWriter, from: &HostPath, to: &HostPath) -> Result<()> {
    let host = writer.host();
    let (source, target) = (from.join(MEMBER), to.join(MEMBER));
    for side in [from, to] {
        if !host.exists(&source)? && !host.exists(&target)? && host.exists(&side.join(INCOMING))? {
            writer.rename(&side.join(INCOMING), MEMBER)?;
        }
    }
    if from == to || !host.exists(&source)? {
        ensure!(
            host.exists(&target)?,
            "neither {source} nor {target} exists"
        );
        return Ok(());
    }
    ensure!(
        !host.exists(&target)?,
        "both {source} and {target} exist; move the older one away"
    );
    writer.remove_tree(&from.join(INCOMING))?;
    writer.remove_tree(&to.join(INCOMING))?;
    // That works within one filesystem.
    if writer.move_directory(&source, &target).is_ok() {
        return Ok(());
    }
    writer.copy_tree(&source, &to.join(INCOMING))?;
    let old_name = format!(
        "{MEMBER}.old-{}",
        Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")
    );
    let kept = writer.rename(&source, &old_name)?;
    info!("the earlier copy of the data is kept at {kept}");
    writer.rename(&to.join(INCOMING), MEMBER)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::PUBLIC;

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
                assert!(!writer.host().exists(&from.join(MEMBER)).unwrap());
            }
        }
    }
}
