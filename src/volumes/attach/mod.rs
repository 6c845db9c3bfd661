//! The loop that lists the cluster's volumes in a cloud, and attaches this node's.
//!
//! The same list says who holds the other members, so each pass hands it on to [`crate::peers`].

mod actions;
mod candidates;
mod execute;
mod member;
mod member_lists;
mod plan;
mod refusals;
mod request_note;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use actions::{AttachAction, AttachCondition, Request};
use anyhow::Result;
pub use execute::AttachExecutor;
use jiff::Timestamp;
pub use member_lists::{ClusterSizes, MemberLists};
use refusals::Refusals;
pub use request_note::RequestNote;
use tokio::sync::watch;
use view::AttachView;

use super::device::{find_by_hints, local_hints};
use crate::{
    cloud::{Cloud, CloudVolume},
    host::{Host, blocking},
    model::{
        ClusterKey, DnsName, Filesystem, Inventory, LocalMember, LocalVolume, VolumeId, VolumeState,
    },
    peers::PeerFinder,
    reconcile::{Outcome, Plan, Planner, Subject, changed, publish},
};

/// The reading side of the attach loop.
pub struct AttachPlanner {
    pub host: Host,
    pub cloud: Arc<dyn Cloud>,
    pub cluster: DnsName,
    pub filesystem: Filesystem,
    pub pinned: Vec<VolumeId>,
    pub member_lists: MemberLists,
    /// A worker only learns where the masters are.
    pub master: bool,
    /// From the disk loops.
    pub states: watch::Receiver<BTreeMap<VolumeId, VolumeState>>,
    /// From etcd: the clusters that have data on this node.
    pub founded: watch::Receiver<BTreeSet<ClusterKey>>,
    /// From discovery.
    pub local_members: watch::Receiver<BTreeMap<ClusterKey, LocalMember>>,
    pub writes_markers: bool,
    pub refusals: Refusals,
    /// The one cluster whose volumes count, where each has an agent of its own.
    pub only: Option<ClusterKey>,
    pub inventory: watch::Sender<Option<Inventory>>,
    pub peers: PeerFinder,
    /// As the latest pass found it.
    pub progress: DiskProgress,
}

/// The part of the disk loops' states that this loop plans from.
#[derive(Default, PartialEq)]
pub struct DiskProgress {
    mounted: BTreeSet<VolumeId>,
    /// Those that their loops have given up on.
    stuck: BTreeSet<VolumeId>,
}

impl AttachPlanner {
    fn read_progress(&mut self) -> DiskProgress {
        let mut progress = DiskProgress::default();
        for (id, state) in self.states.borrow_and_update().iter() {
            let set = match state {
                VolumeState::Mounted(_) => &mut progress.mounted,
                VolumeState::Stuck | VolumeState::Foreign => &mut progress.stuck,
                VolumeState::Coming => continue,
            };
            set.insert(id.clone());
        }
        progress
    }

    async fn observe(&mut self) -> Result<AttachView> {
        self.progress = self.read_progress();
        self.peers.begin_pass();
        let founded = self.founded.borrow_and_update().clone();
        let mut markable =
            BTreeSet::from_iter(self.local_members.borrow_and_update().keys().cloned());
        markable.retain(|_| self.writes_markers);
        let mut list = self.cloud.volumes(&self.cluster).await?;
        if let Some(key) = &self.only {
            // A tag that cannot be decoded may be this cluster's.
            list.volumes.retain(|volume| {
                volume
                    .claims
                    .as_ref()
                    .map_or(true, |it| it.contains_key(key))
            });
        }
        let mut unknown_lists = BTreeMap::new();
        if self.master {
            unknown_lists = self.member_lists.complete(&mut list.volumes).await;
        }
        let note = RequestNote::new(self.only.as_ref());
        let host = self.host.clone();
        let now = Timestamp::now();
        let (local_hints, requested) =
            blocking(move || Ok((local_hints(&host)?, note.read(&host, now)?))).await?;
        let without_device = self.without_device(&list.volumes).await?;
        Ok(AttachView {
            cluster: self.cluster.clone(),
            instance: self.cloud.instance().clone(),
            wording: self.cloud.wording(),
            filesystem: self.filesystem,
            pinned: self.pinned.clone(),
            volumes: list.volumes,
            unknown_lists,
            free_slots: list.free_slots,
            local_hints,
            mounted: self.progress.mounted.clone(),
            held_before: self.held_before(),
            without_device,
            founded,
            markable,
            unmarked: self.refusals.standing(),
            requested,
            now,
        })
    }

    fn held_before(&self) -> BTreeMap<VolumeId, LocalVolume> {
        self.inventory.borrow().clone().unwrap_or_default().held
    }

    /// Of the volumes that their own loops have given up on, those that have no device here.
    async fn without_device(&self, volumes: &[CloudVolume]) -> Result<BTreeSet<VolumeId>> {
        let mut missing = BTreeSet::new();
        for volume in volumes {
            if !self.progress.stuck.contains(&volume.id) {
                continue;
            }
            let hints = volume.hints_with(volume.attachment_to(&self.cloud.instance().id));
            let host = self.host.clone();
            let device = blocking(move || find_by_hints(&host, &hints)).await?;
            if device.is_none() {
                missing.insert(volume.id.clone());
            }
        }
        Ok(missing)
    }
}

impl Planner for AttachPlanner {
    type Action = AttachAction;
    type Condition = AttachCondition;

    // The whole account shares a cloud's allowance of requests.
    const RETRY: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));

    async fn plan(&mut self) -> Result<Plan<AttachAction, AttachCondition>> {
        let view = self.observe().await?;
        let mut plan = Plan::default();
        if self.master {
            let planned = plan::plan(&view);
            publish(&self.inventory, Some(planned.inventory));
            plan = planned.plan;
        }
        let placements = candidates::placements(&view);
        if let Err(error) = self.peers.update(&placements, &view.volumes).await {
            let condition = AttachCondition::PeersUnknown(format!("{error:#}"));
            plan.note(Subject::Peers, condition);
        }
        Ok(plan)
    }

    fn pause_owed(&self) -> Duration {
        self.cloud.pause_owed()
    }

    fn executed(&mut self, action: &AttachAction, result: &Result<Outcome>) {
        match (&action.request, result) {
            (Request::Mark(_), Ok(Outcome::Warning(why))) => {
                self.refusals.note(&action.volume, Some(why))
            }
            (Request::Mark(_), Ok(_)) => self.refusals.note(&action.volume, None),
            _ => {}
        }
    }

    async fn triggered(&mut self) {
        loop {
            tokio::select! {
                () = changed(&mut self.founded) => return,
                () = changed(&mut self.local_members), if self.writes_markers => return,
                () = changed(&mut self.states) => {
                    if self.read_progress() != self.progress {
                        return;
                    }
                }
                () = self.peers.refresh_requested() => break,
            }
        }
        self.peers.pause_before_refresh().await;
    }
}
