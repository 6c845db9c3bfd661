//! Carrying out the disk loop's actions, each after checking its precondition again.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::{
    actions::DiskAction,
    failures,
    format::format,
    mount::check_and_mount,
    observe::{DeadMount, DiskObservation, find_device, observe},
    probe::probe,
    slot::SlotCheck,
    verdict::{DiskVerdict, judge},
};
use crate::{
    host::{HostWriter, LockedDevice, blocking},
    model::{Filesystem, HostPath, LocalVolume},
    reconcile::{Executor, Outcome},
};

/// The writing side of a disk loop.
pub struct DiskExecutor {
    pub writer: HostWriter,
    pub slots: SlotCheck,
}

impl Executor<DiskAction> for DiskExecutor {
    async fn execute(&self, action: &DiskAction) -> Result<Outcome> {
        let mut confirmed = None;
        if let DiskAction::Format { volume, device, .. } = action {
            confirmed = Some(self.lock_for_format(volume, device).await?);
        }
        let writer = self.writer.clone();
        let action = action.clone();
        blocking(move || execute(&writer, &action, confirmed)).await
    }
}

impl DiskExecutor {
    async fn lock_for_format(
        &self,
        volume: &LocalVolume,
        device: &HostPath,
    ) -> Result<LockedDevice> {
        let (writer, own_volume, own_device) =
            (self.writer.clone(), volume.clone(), device.clone());
        let locked = blocking(move || lock(&writer, &own_volume, &own_device)).await?;
        self.slots
            .confirm(self.writer.host(), volume, device)
            .await?;
        Ok(locked)
    }

    /// The operator's override: formats whatever the device holds.
    pub async fn format_regardless(&self, volume: &LocalVolume, device: &HostPath) -> Result<()> {
        let locked = self.lock_for_format(volume, device).await?;
        let writer = self.writer.clone();
        let volume = volume.clone();
        blocking(move || {
            // mkfs would leave the labels at the device's end, and blkid would then see two things.
            locked
                .run("wipefs", &["--all", "--force"], &[])?
                .expect(&[0])?;
            format(&writer, &locked, &volume, &new_uuid()?)
        })
        .await
    }
}

/// `confirmed` is the device of a format.
fn execute(
    writer: &HostWriter,
    action: &DiskAction,
    confirmed: Option<LockedDevice>,
) -> Result<Outcome> {
    match action {
        DiskAction::Format {
            volume,
            device,
            verdict,
        } => {
            let locked = confirmed.context("the device was not confirmed")?;
            let now = judge(volume, &probe(&locked.device, &volume.id)?);
            ensure!(now == *verdict, "{device} changed since it was examined");
            let uuid = if let DiskVerdict::Interrupted { uuid } = verdict {
                uuid.clone()
            } else {
                new_uuid()?
            };
            format(writer, &locked, volume, &uuid)?;
        }
        DiskAction::Mount(mount) => {
            let locked = lock(writer, &mount.volume, &mount.device)?;
            return check_and_mount(writer, &locked, mount);
        }
        DiskAction::Grow {
            device,
            path,
            filesystem,
            ..
        } => {
            let (tool, operand) = match filesystem {
                Filesystem::Ext4 => ("resize2fs", device),
                Filesystem::Xfs => ("xfs_growfs", path),
            };
            writer
                .run(tool, &[&writer.host().argument(operand)?])?
                .expect(&[0])?;
        }
        DiskAction::StopPods { volume, dead } => {
            for link in still_dead(writer, volume, dead)?.links {
                writer.remove(&link)?;
            }
        }
        DiskAction::Unmount { volume, dead } => {
            writer.unmount(&still_dead(writer, volume, dead)?.entry.path)?;
            failures::record(writer, &volume.id, Timestamp::now())?;
        }
    }
    Ok(Outcome::Done)
}

/// Locks the device, and checks that it is still this volume's and unused.
fn lock(writer: &HostWriter, volume: &LocalVolume, device: &HostPath) -> Result<LockedDevice> {
    let locked = writer.lock_device(device)?;
    ensure!(
        find_device(writer.host(), volume)?.as_ref() == Some(device),
        "{device} is no longer volume {}",
        volume.id
    );
    ensure!(
        !locked.device.is_claimed()?,
        "{device} is in use: stop what uses it, and unmount it first"
    );
    Ok(locked)
}

/// Looks again, so that neither a passing error nor a mount that was made meanwhile costs etcd a
/// restart.
fn still_dead(writer: &HostWriter, volume: &LocalVolume, planned: &DeadMount) -> Result<DeadMount> {
    match observe(writer.host(), volume)? {
        DiskObservation::Dead(now)
            if now.entry.device == planned.entry.device && now.entry.path == planned.entry.path =>
        {
            Ok(now)
        }
        _ => bail!("{} changed since it was examined", planned.entry.path),
    }
}

/// `Uuid::new_v4` would panic if the system had no random numbers.
fn new_uuid() -> Result<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes)
        .ok()
        .context("no random numbers are available")?;
    Ok(uuid::Builder::from_random_bytes(bytes)
        .into_uuid()
        .to_string())
}
