//! One loop per volume: find its device, format it if it is new, check, mount and grow it, and
//! mount it again if it dies.

mod actions;
mod conditions;
mod execute;
mod failures;
mod format;
mod intent;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
mod mount;
mod observe;
mod plan;
mod pods;
mod probe;
mod slot;
mod superblock;
mod verdict;

use std::{collections::BTreeMap, time::Duration};

use actions::{DiskAction, MountError};
use anyhow::{Context, Result, bail};
use conditions::DiskCondition;
pub use execute::DiskExecutor;
use observe::{DiskObservation, FoundDirectory, UnmountedDevice, observe};
pub use slot::SlotCheck;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tracing::debug;
use verdict::{DiskVerdict, judge};

use crate::{
    cri::PodContainer,
    host::{Host, SerialBlocking},
    model::{DnsName, HostPath, Inventory, LocalVolume, VolumeId, VolumeState},
    reconcile::{Outcome, Plan, Planner, changed},
};

/// Nothing announces that a filesystem has died, and etcd is down until that is noticed.
const HEALTH_INTERVAL: Duration = Duration::from_secs(10);
/// Shorter than the driver's deadline, which would end the pass without telling the other loops.
const OBSERVE_TIMEOUT: Duration = Duration::from_secs(20);

/// The reading side of one volume's loop.
pub struct DiskPlanner {
    host: Host,
    cluster: DnsName,
    id: VolumeId,
    inventory: watch::Receiver<Option<Inventory>>,
    states: watch::Sender<BTreeMap<VolumeId, VolumeState>>,
    missing_since: Option<Instant>,
    last_mount_error: Option<MountError>,
    /// One look at a time, so that a hung disk ties up only one thread.
    reads: SerialBlocking,
}

impl DiskPlanner {
    pub fn new(
        host: Host,
        cluster: DnsName,
        id: VolumeId,
        inventory: watch::Receiver<Option<Inventory>>,
        states: watch::Sender<BTreeMap<VolumeId, VolumeState>>,
    ) -> Self {
        Self {
            host,
            cluster,
            id,
            inventory,
            states,
            missing_since: None,
            last_mount_error: None,
            reads: SerialBlocking::default(),
        }
    }

    fn held_volume(&mut self) -> Option<LocalVolume> {
        let inventory = self.inventory.borrow_and_update();
        inventory.as_ref()?.held.get(&self.id).cloned()
    }

    fn publish(&self, state: VolumeState) {
        self.states.send_if_modified(|states| {
            states.insert(self.id.clone(), state.clone()) != Some(state)
        });
    }

    /// A look that is slow or fails is no reason to take a mounted volume from its etcd. A volume
    /// that is not mounted is marked as stuck, so that no other loop waits for it.
    fn give_up_unless_mounted(&self) {
        let is_mounted = self
            .states
            .borrow()
            .get(&self.id)
            .is_some_and(|state| state.mount().is_some());
        if !is_mounted {
            self.publish(VolumeState::Stuck);
        }
    }

    async fn observe(&self, volume: LocalVolume) -> Result<DiskObservation> {
        let host = self.host.clone();
        let look = self.reads.blocking(move || observe(&host, &volume));
        let Ok(seen) = timeout(OBSERVE_TIMEOUT, look).await else {
            self.give_up_unless_mounted();
            bail!("reading it hangs; see `dmesg` for timeouts of the disk");
        };
        if seen.is_err() {
            self.give_up_unless_mounted();
        }
        seen
    }

    /// If the runtime cannot be asked, stopping the pods is left to kubelet.
    async fn leftovers(&self, seen: &DiskObservation) -> Vec<PodContainer> {
        let Some(path) = seen.dead_path() else {
            return Vec::new();
        };
        let found = pods::containers_using(&self.host, path).await;
        found
            .inspect_err(|error| debug!("cannot list the containers on {path}: {error:#}"))
            .unwrap_or_default()
    }
}

impl Planner for DiskPlanner {
    type Action = DiskAction;
    type Condition = DiskCondition;

    async fn plan(&mut self) -> Result<Plan<DiskAction, DiskCondition>> {
        let volume = self.held_volume().context("it is no longer attached")?;
        let seen = self
            .observe(volume.clone())
            .await
            .context("leaving it untouched")?;
        let mut missing_for = Duration::ZERO;
        if matches!(seen, DiskObservation::Missing { .. }) {
            missing_for = self
                .missing_since
                .get_or_insert_with(Instant::now)
                .elapsed();
        } else {
            self.missing_since = None;
        }
        let inputs = plan::DiskInputs {
            volume: &volume,
            cluster: &self.cluster,
            missing_for,
            last_mount_error: self.last_mount_error,
            leftovers: self.leftovers(&seen).await,
        };
        let planned = plan::plan(&inputs, seen);
        self.publish(planned.state);
        Ok(planned.plan)
    }

    fn executed(&mut self, _action: &DiskAction, result: &Result<Outcome>) {
        self.last_mount_error = match result {
            Ok(_) => None,
            Err(error) => error.downcast_ref().copied(),
        };
    }

    async fn triggered(&mut self) {
        timeout(HEALTH_INTERVAL, changed(&mut self.inventory))
            .await
            .ok();
    }
}

/// The device that `kubeboot volume format` would erase, and what it holds now, in words.
pub fn examine_for_format(host: &Host, volume: &LocalVolume) -> Result<(HostPath, String)> {
    match observe(host, volume)? {
        DiskObservation::Unmounted(UnmountedDevice { device, probe, .. }) => {
            let contents = match judge(volume, &probe) {
                DiskVerdict::Mountable { filesystem, .. } => {
                    format!("it holds an {filesystem} filesystem")
                }
                DiskVerdict::Blank | DiskVerdict::Interrupted { .. } => {
                    "it holds nothing".to_owned()
                }
                DiskVerdict::Refused(refusal) => refusal.to_string(),
            };
            Ok((device, contents))
        }
        DiskObservation::Missing { what, .. } => bail!("cannot find {what}"),
        DiskObservation::Directory(FoundDirectory { path, .. }) => {
            bail!("volume {} is the directory {path}, not a device", volume.id)
        }
        DiskObservation::Mounted(mounted) => bail!(
            "{} is mounted at {}, and so in use",
            mounted.device,
            mounted.entry.path
        ),
        DiskObservation::Hidden { device, path, .. } => {
            bail!("{device} is mounted at {path}, and so in use")
        }
        DiskObservation::Failing { error, .. } => bail!("its disk is failing: {error}"),
        DiskObservation::Dead(dead) => bail!(
            "its dead filesystem is still mounted at {}; see `kubeboot status`",
            dead.entry.path
        ),
        DiskObservation::Claimed { device, .. } => {
            bail!("{device} is in use by a mkfs, a mount in another namespace, LVM or RAID")
        }
    }
}
