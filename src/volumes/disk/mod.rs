//! One loop per volume: find its device, format it if it is new, check, mount and grow it.

mod execute;
mod intent;
mod observe;
mod plan;
mod probe;
mod superblock;
mod verdict;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
pub use execute::{DiskExecutor, format_regardless};
use observe::{Seen, observe};
use plan::{DiskAction, DiskCondition};
use tokio::{sync::watch, time::Instant};
use verdict::{Verdict, judge};

use crate::{
    host::{Host, Lane},
    model::{DnsName, HostPath, Inventory, LocalVolume, VolumeId, VolumeState},
    reconcile::{Plan, Planner, changed},
};

pub struct DiskPlanner {
    host: Host,
    cluster: DnsName,
    id: VolumeId,
    inventory: watch::Receiver<Option<Inventory>>,
    states: watch::Sender<BTreeMap<VolumeId, VolumeState>>,
    missing_since: Option<Instant>,
    lane: Lane,
}

impl DiskPlanner {
    pub fn new(
        host: Host,
        cluster: DnsName,
        id: VolumeId,
        inventory: watch::Receiver<Option<Inventory>>,
        states: watch::Sender<BTreeMap<VolumeId, VolumeState>>,
    ) -> Self {
        Self { host, cluster, id, inventory, states, missing_since: None, lane: Lane::default() }
    }

    fn publish(&self, state: VolumeState) {
        self.states.send_if_modified(|states| states.insert(self.id.clone(), state.clone()) != Some(state));
    }
}

impl Planner for DiskPlanner {
    type Action = DiskAction;
    type Condition = DiskCondition;

    async fn plan(&mut self) -> Result<Plan<DiskAction, DiskCondition>> {
        let held =
            self.inventory.borrow_and_update().as_ref().and_then(|inventory| inventory.held.get(&self.id).cloned());
        let volume = held.context("it is no longer attached")?;
        let (host, examined) = (self.host.clone(), volume.clone());
        let seen = self.lane.blocking(move || observe(&host, &examined));
        let seen = seen.await.inspect_err(|_| self.publish(VolumeState::Stuck)).context("leaving it untouched")?;
        self.missing_since = matches!(seen, Seen::Missing(_)).then(|| self.missing_since.unwrap_or_else(Instant::now));
        let missing_for = self.missing_since.map(|since| since.elapsed()).unwrap_or_default();
        let outcome = plan::plan(&volume, &self.cluster, seen, missing_for);
        self.publish(outcome.state);
        Ok(outcome.plan)
    }

    async fn triggered(&mut self) {
        changed(&mut self.inventory).await;
    }
}

/// The device that `kubeboot volume format` would erase, and what it holds now, in words.
pub fn examine_for_format(host: &Host, volume: &LocalVolume) -> Result<(HostPath, String)> {
    match observe(host, volume)? {
        Seen::Unmounted { device, probe, .. } => Ok((
            device,
            match judge(volume, &probe) {
                Verdict::Mountable { filesystem, .. } => format!("it holds an {filesystem} filesystem"),
                Verdict::Blank | Verdict::Interrupted { .. } => "it holds nothing".to_owned(),
                Verdict::Refused(refusal) => refusal.to_string(),
            },
        )),
        Seen::Missing(what) => bail!("cannot find {what}"),
        Seen::Directory { path, .. } => bail!("volume {} is the directory {path}, not a device", volume.id),
        Seen::Mounted(mounted) => bail!("{} is mounted at {}, and so in use", mounted.device, mounted.entry.path),
        Seen::Claimed(device) => bail!("{device} is in use by a mkfs, a mount in another namespace, LVM or RAID"),
    }
}
