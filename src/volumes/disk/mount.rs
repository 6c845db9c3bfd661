//! Checking a filesystem, and mounting it.

use anyhow::{Error, Result, ensure};
use nix::errno::Errno;

use super::{
    actions::{MountAction, MountError},
    format::finish_format,
    intent,
    probe::probe,
    superblock,
    verdict::{DiskVerdict, judge},
};
use crate::{
    host::{HostWriter, LockedDevice},
    model::{Filesystem, LocalVolume},
    reconcile::Outcome,
};

/// e2fsck's status is a bit mask, in which 1 and 2 mean that errors were corrected.
const FSCK_SUCCESSES: [i32; 4] = [0, 1, 2, 3];
const FSCK_ERRORS_LEFT: i32 = 4;
/// For an unknown feature it sets that bit too, so only these words tell it from damage.
const FSCK_TOO_OLD: &str = "Get a newer version of e2fsck";

/// A warning says that it was mounted unchecked, or without growing.
pub fn check_and_mount(
    writer: &HostWriter,
    locked: &LockedDevice,
    action: &MountAction,
) -> Result<Outcome> {
    finish_interrupted_format(locked, &action.volume)?;
    let outcome = match action.filesystem {
        Filesystem::Ext4 => prepare_ext4(locked, action)?,
        // XFS checks itself and replays its log as it mounts; its fsck does nothing.
        Filesystem::Xfs => Outcome::Done,
    };
    writer
        .mount(&action.device, &action.target, action.filesystem)
        .map_err(name_cause)?;
    Ok(outcome)
}

/// The agent may have died after mkfs had finished, and before its note was erased.
fn finish_interrupted_format(locked: &LockedDevice, volume: &LocalVolume) -> Result<()> {
    let device = &locked.device;
    let sector = device.read(intent::offset(device.size), intent::SIZE)?;
    if intent::decode(&sector, &volume.id, device.size).is_none() {
        return Ok(());
    }
    let finished = matches!(
        judge(volume, &probe(device, &volume.id)?),
        DiskVerdict::Mountable { .. }
    );
    ensure!(finished, "the format of {} is unfinished", device.path);
    finish_format(locked)
}

fn prepare_ext4(locked: &LockedDevice, action: &MountAction) -> Result<Outcome> {
    let head = locked.device.read(0, superblock::READ_SIZE)?;
    let is_suspect = action.has_failed || superblock::ext_has_errors(&head);
    if let Err(error) = check_ext4(locked, is_suspect || action.grow_first) {
        // With no errors recorded, e2fsck would only replay the journal. The kernel does that too,
        // and refuses any feature that it cannot handle.
        if !is_suspect && error.downcast_ref() == Some(&MountError::CheckerTooOld) {
            let warning =
                "it is mounted unchecked: this host's e2fsck does not know all its features";
            return Ok(Outcome::Warning(format!(
                "{warning}; install a newer e2fsprogs"
            )));
        }
        return Err(error);
    }
    if action.grow_first
        && let Err(error) = locked
            .run("resize2fs", &[], &[])
            .and_then(|output| output.expect(&[0]))
    {
        check_ext4(locked, true)?;
        return Ok(Outcome::Warning(format!(
            "it is mounted without growing: {error:#}"
        )));
    }
    Ok(Outcome::Done)
}

fn check_ext4(locked: &LockedDevice, in_full: bool) -> Result<()> {
    let output = locked.run("e2fsck", &[if in_full { "-pf" } else { "-p" }], &[])?;
    let is_too_old = output.stderr.contains(FSCK_TOO_OLD);
    let left_errors = output.code.is_some_and(|code| code & FSCK_ERRORS_LEFT != 0);
    match output.expect(&FSCK_SUCCESSES) {
        Ok(_) => Ok(()),
        // Its own message would claim that the filesystem has errors.
        Err(_) if is_too_old => Err(MountError::CheckerTooOld.into()),
        Err(error) if left_errors => Err(error.context(MountError::Damaged)),
        Err(error) => Err(error),
    }
}

/// Adds the cause that the kernel's error number points to.
fn name_cause(error: Error) -> Error {
    match error.downcast_ref() {
        Some(Errno::EUCLEAN | Errno::EBADMSG) => error.context(MountError::Damaged),
        Some(Errno::EINVAL) => error.context(MountError::KernelTooOld),
        _ => error,
    }
}
