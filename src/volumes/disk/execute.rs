//! Formatting, checking, mounting and growing.

use anyhow::{Context, Result, bail, ensure};
use tracing::warn;

use super::{
    intent,
    observe::find_device,
    plan::DiskAction,
    probe::probe,
    superblock::uuid_text,
    verdict::{Verdict, judge},
};
use crate::{
    host::{HostWriter, LockedDevice, blocking},
    model::{Filesystem, HostPath, LocalVolume},
    reconcile::{Executor, Outcome},
};

pub struct DiskExecutor(pub HostWriter);

impl Executor<DiskAction> for DiskExecutor {
    async fn execute(&self, action: &DiskAction) -> Result<Outcome> {
        let (writer, action) = (self.0.clone(), action.clone());
        blocking(move || match &action {
            DiskAction::Format { volume, device, verdict } => {
                let locked = lock(&writer, volume, device)?;
                ensure!(
                    judge(volume, &probe(&locked.device, &volume.id)?) == *verdict,
                    "{device} changed since it was examined"
                );
                let uuid = if let Verdict::Interrupted { uuid } = verdict { uuid.clone() } else { new_uuid()? };
                format(&locked, volume, &uuid)
            }
            DiskAction::Mount { volume, device, target, filesystem, grow_first } => {
                let locked = lock(&writer, volume, device)?;
                prepare(&locked, volume, *filesystem, *grow_first)?;
                writer.mount(device, target, *filesystem)
            }
            DiskAction::Grow { device, path, filesystem, .. } => {
                let (tool, operand) =
                    if *filesystem == Filesystem::Xfs { ("xfs_growfs", path) } else { ("resize2fs", device) };
                writer.run(tool, &[&writer.host().argument(operand)?])?.expect(&[0]).map(drop)
            }
        })
        .await?;
        Ok(Outcome::Done)
    }
}

/// Locks the device, and checks that it is still this volume's and unused.
fn lock(writer: &HostWriter, volume: &LocalVolume, device: &HostPath) -> Result<LockedDevice> {
    let locked = writer.lock_device(device)?;
    ensure!(find_device(writer.host(), volume)?.as_ref() == Some(device), "{device} is no longer volume {}", volume.id);
    ensure!(!locked.device.is_claimed()?, "{device} is in use: stop what uses it, and unmount it first");
    Ok(locked)
}

/// The operator's override: formats whatever the device holds.
pub fn format_regardless(writer: &HostWriter, volume: &LocalVolume, device: &HostPath) -> Result<()> {
    let locked = lock(writer, volume, device)?;
    // mkfs would leave the labels at the device's end, and blkid would then see two things.
    locked.run("wipefs", &["--all", "--force"], &[])?.expect(&[0])?;
    format(&locked, volume, &new_uuid()?)
}

fn new_uuid() -> Result<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).ok().context("no random numbers are available")?;
    // The version and variant bits of a random UUID.
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    Ok(uuid_text(bytes))
}

fn format(locked: &LockedDevice, volume: &LocalVolume, uuid: &str) -> Result<()> {
    let size = locked.device.size;
    let end = intent::offset(size);
    locked.write(end, &intent::encode(&volume.id, size, uuid))?;
    let output = match volume.filesystem {
        Filesystem::Ext4 => {
            locked.run("mkfs.ext4", &["-q", "-F", "-m0", "-b4096", "-U", uuid], &[&format!("{}k", end >> 10)])
        }
        // Without -K it would discard the whole device, the intent included.
        Filesystem::Xfs => locked.run(
            "mkfs.xfs",
            &["-q", "-f", "-K", "-m", &format!("uuid={uuid}"), "-d", &format!("size={end}")],
            &[],
        ),
    };
    output?.expect(&[0])?;
    // The filesystem must be on the disk before the note that excuses it is gone.
    locked.sync()?;
    erase_intent(locked)
}

fn erase_intent(locked: &LockedDevice) -> Result<()> {
    locked.write(intent::offset(locked.device.size), &[0; intent::SIZE])
}

/// Readies an unmounted filesystem for its mount.
fn prepare(locked: &LockedDevice, volume: &LocalVolume, filesystem: Filesystem, grow: bool) -> Result<()> {
    let device = &locked.device;
    let sector = device.read(intent::offset(device.size), intent::SIZE)?;
    if intent::decode(&sector, &volume.id, device.size).is_some() {
        let finished = matches!(judge(volume, &probe(device, &volume.id)?), Verdict::Mountable { .. });
        ensure!(finished, "the format of {} is unfinished", device.path);
        locked.sync()?;
        erase_intent(locked)?;
    }
    // XFS checks itself and replays its log as it mounts; its fsck does nothing.
    if filesystem == Filesystem::Xfs {
        return Ok(());
    }
    check_ext4(locked, grow)?;
    if grow && let Err(error) = locked.run("resize2fs", &[], &[]).and_then(|output| output.expect(&[0])) {
        warn!("volume/{}: mounting it without growing it: {error:#}", volume.id);
        check_ext4(locked, true)?;
    }
    Ok(())
}

fn check_ext4(locked: &LockedDevice, in_full: bool) -> Result<()> {
    // The status is a bit mask, in which 1 and 2 mean that errors were corrected.
    match locked.run("e2fsck", &[if in_full { "-pf" } else { "-p" }], &[])?.expect(&[0, 1, 2, 3]) {
        Ok(_) => Ok(()),
        Err(error) => {
            bail!("{error:#}; take a snapshot or copy, then repair it with: e2fsck -f {}", locked.device.path)
        }
    }
}
