//! Carrying out the disk loop's actions, each after checking its precondition again.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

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
    cri::RuntimeWriter,
    host::{HostWriter, LockedDevice, blocking},
    model::{Filesystem, HostPath, LocalVolume},
    reconcile::{Executor, Outcome},
};

/// The writing side of a disk loop.
pub struct DiskExecutor {
    writer: HostWriter,
    slots: SlotCheck,
    has_just_failed: AtomicBool,
}

impl Executor<DiskAction> for DiskExecutor {
    async fn execute(&self, action: &DiskAction) -> Result<Outcome> {
        // Each attempt may ask the cloud.
        if self.has_just_failed.load(Ordering::Relaxed) {
            self.slots.wait_for_allowance().await;
        }
        let result = self.attempt(action.clone()).await;
        self.has_just_failed
            .store(result.is_err(), Ordering::Relaxed);
        result
    }
}

impl DiskExecutor {
    pub fn new(writer: HostWriter, slots: SlotCheck) -> Self {
        Self {
            writer,
            slots,
            has_just_failed: AtomicBool::default(),
        }
    }

    async fn attempt(&self, action: DiskAction) -> Result<Outcome> {
        let writer = self.writer.clone();
        match action {
            DiskAction::Format {
                volume,
                device,
                verdict,
            } => {
                let locked = self.lock(&volume, &device).await?;
                blocking(move || format_if_unchanged(&writer, &locked, &volume, verdict)).await?;
            }
            DiskAction::Mount(mount) => {
                let locked = self.lock(&mount.volume, &mount.device).await?;
                return blocking(move || check_and_mount(&writer, &locked, &mount)).await;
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
                let grow = move || writer.run(tool, &[&writer.host().argument(&operand)?]);
                blocking(grow).await?.expect(&[0])?;
            }
            DiskAction::StopPods { volume, dead } => {
                blocking(move || stop_pods(&writer, &volume, &dead)).await?;
            }
            DiskAction::StopContainers { containers, .. } => {
                let runtime = RuntimeWriter::find(&writer).await?;
                for container in &containers {
                    // It has nowhere to save anything.
                    runtime.stop(container, Duration::ZERO).await?;
                }
            }
            DiskAction::Unmount { volume, dead } => {
                blocking(move || unmount(&writer, &volume, &dead)).await?;
            }
        }
        Ok(Outcome::Done)
    }

    /// Locks the device, and checks that it is still this volume's and unused.
    async fn lock(&self, volume: &LocalVolume, device: &HostPath) -> Result<LockedDevice> {
        let (writer, own_volume, own_device) =
            (self.writer.clone(), volume.clone(), device.clone());
        let locked = blocking(move || lock_unused(&writer, &own_volume, &own_device)).await?;
        self.slots
            .confirm(self.writer.host(), volume, device)
            .await?;
        Ok(locked)
    }

    /// The operator's override: formats whatever the device holds.
    pub async fn format_regardless(&self, volume: &LocalVolume, device: &HostPath) -> Result<()> {
        let locked = self.lock(volume, device).await?;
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

fn format_if_unchanged(
    writer: &HostWriter,
    locked: &LockedDevice,
    volume: &LocalVolume,
    planned: DiskVerdict,
) -> Result<()> {
    let now = judge(volume, &probe(&locked.device, &volume.id)?);
    ensure!(
        now == planned,
        "{} changed since it was examined",
        locked.device.path
    );
    let uuid = match planned {
        DiskVerdict::Interrupted { uuid } => uuid,
        _ => new_uuid()?,
    };
    format(writer, locked, volume, &uuid)
}

fn stop_pods(writer: &HostWriter, volume: &LocalVolume, dead: &DeadMount) -> Result<()> {
    for link in still_dead(writer, volume, dead)?.links {
        writer.remove(&link)?;
    }
    Ok(())
}

fn unmount(writer: &HostWriter, volume: &LocalVolume, dead: &DeadMount) -> Result<()> {
    writer.unmount(&still_dead(writer, volume, dead)?.entry.path)?;
    failures::record(writer, &volume.id, Timestamp::now())?;
    Ok(())
}

fn lock_unused(
    writer: &HostWriter,
    volume: &LocalVolume,
    device: &HostPath,
) -> Result<LockedDevice> {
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
