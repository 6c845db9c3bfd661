//! The loop that finds the cluster's EBS volumes, attaches this node's, and learns where the other masters are.

mod actions;
mod candidates;
mod execute;
mod plan;
#[path = "../../cloud/aws/labels.rs"]
mod tags;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use actions::{AttachAction, AttachCondition};
use anyhow::{Context, Result};
pub use execute::AttachExecutor;
use jiff::Timestamp;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};
use view::AttachView;

use super::device::{find_ebs_device, nvme_disks};
use crate::{
    cloud::aws::{AttachmentState, EbsVolume, Ec2, Instance},
    host::{Host, blocking},
    model::{ClusterKey, DnsName, Filesystem, Inventory, PeerAddresses, VolumeId, VolumeState},
    reconcile::{Plan, Planner, Subject, changed, publish},
};

/// The least time between two looks that only a request to find a peer brings about, at first and at most.
const REFRESH_SPACING: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));

pub async fn cluster_of(ec2: &Ec2, instance: &str) -> Result<DnsName> {
    let found = ec2
        .instances(vec![instance.to_owned()])
        .await?
        .into_iter()
        .find(|found| found.id == instance);
    tags::cluster_of_instance(
        instance,
        &found
            .with_context(|| format!("EC2 does not list instance {instance} yet"))?
            .tags,
    )
}

pub struct AttachPlanner {
    pub host: Host,
    pub ec2: Ec2,
    pub instance: Instance,
    pub cluster: DnsName,
    pub filesystem: Filesystem,
    pub pinned: Vec<VolumeId>,
    /// A worker only learns where the masters are.
    pub master: bool,
    pub states: watch::Receiver<BTreeMap<VolumeId, VolumeState>>,
    pub founded: watch::Receiver<BTreeSet<ClusterKey>>,
    /// Rung when a peer's address is missing or in doubt.
    pub refresh: Arc<Notify>,
    pub inventory: watch::Sender<Option<Inventory>>,
    pub directory: watch::Sender<Option<PeerAddresses>>,
    pub memory: Memory,
}

#[derive(Default)]
pub struct Memory {
    /// An instance keeps its address for life, so each is asked for once.
    addresses: BTreeMap<String, IpAddr>,
    mounted: BTreeSet<VolumeId>,
    stuck: BTreeSet<VolumeId>,
    last_look: Option<Instant>,
    /// When the directory last changed, or was last left alone for a while.
    doubted_since: Option<Instant>,
}

impl AttachPlanner {
    fn mounted(&mut self) -> BTreeSet<VolumeId> {
        let states = self.states.borrow_and_update();
        states
            .iter()
            .filter(|(_, state)| matches!(state, VolumeState::Mounted(_)))
            .map(|(id, _)| id.clone())
            .collect()
    }

    fn stuck(&self) -> BTreeSet<VolumeId> {
        let states = self.states.borrow();
        states
            .iter()
            .filter(|(_, state)| matches!(state, VolumeState::Stuck | VolumeState::Foreign))
            .map(|(id, _)| id.clone())
            .collect()
    }

    fn volumes_have_changed(&mut self) -> bool {
        self.mounted() != self.memory.mounted || self.stuck() != self.memory.stuck
    }

    /// Of the volumes that their own loops have given up on, those that have no device here.
    async fn without_device(&self, volumes: &[EbsVolume]) -> Result<BTreeSet<VolumeId>> {
        let mut missing = BTreeSet::new();
        for volume in volumes
            .iter()
            .filter(|volume| self.memory.stuck.contains(&volume.id))
        {
            let ours = volume
                .attachments
                .iter()
                .find(|attachment| attachment.instance == self.instance.id);
            let name = ours.map(|attachment| attachment.device.clone());
            let host = self.host.clone();
            let id = volume.id.clone();
            if blocking(move || find_ebs_device(&host, &id, name.as_deref()))
                .await?
                .is_none()
            {
                missing.insert(volume.id.clone());
            }
        }
        Ok(missing)
    }

    async fn locate_masters(&mut self, view: &AttachView) -> Result<PeerAddresses> {
        let (usable, _) = candidates::screen(view);
        let placed = usable.iter().filter_map(|candidate| {
            let other = candidate
                .elsewhere()
                .filter(|attachment| attachment.state != AttachmentState::Detaching);
            Some((
                candidate,
                if candidate.held {
                    &view.instance
                } else {
                    &other?.instance
                },
            ))
        });
        let placed: Vec<_> = placed.collect();
        let known = &mut self.memory.addresses;
        known.retain(|id, _| placed.iter().any(|(_, instance)| *instance == id));
        known.insert(view.instance.clone(), self.instance.machine.address);
        let unknown: BTreeSet<_> = placed
            .iter()
            .map(|(_, instance)| *instance)
            .filter(|id| !known.contains_key(*id))
            .cloned()
            .collect();
        if !unknown.is_empty() {
            let found = self.ec2.instances(unknown.into_iter().collect()).await?;
            known.extend(
                found
                    .into_iter()
                    .filter_map(|instance| Some((instance.id, instance.address?))),
            );
        }

        let mut directory = PeerAddresses::default();
        for (candidate, address) in placed
            .iter()
            .filter_map(|(candidate, instance)| Some((candidate, *known.get(*instance)?)))
        {
            directory.addresses.extend(
                candidate
                    .claims
                    .iter()
                    .map(|(key, spec)| ((key.clone(), spec.member.clone()), address)),
            );
        }
        for volume in &view.volumes {
            for key in volume
                .tags
                .keys()
                .filter_map(|tag| tag.strip_prefix(tags::FOUNDED_PREFIX)?.parse().ok())
            {
                let sign = format!("volume {} has the tag {}", volume.id, tags::founded(&key));
                directory.earlier_clusters.entry(key).or_insert(sign);
            }
        }
        Ok(directory)
    }
}

impl Planner for AttachPlanner {
    type Action = AttachAction;
    type Condition = AttachCondition;

    // EC2's request allowance is shared by the whole account.
    const RETRY: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));

    async fn plan(&mut self) -> Result<Plan<AttachAction, AttachCondition>> {
        self.memory.mounted = self.mounted();
        self.memory.stuck = self.stuck();
        self.memory.last_look = Some(Instant::now());
        let founded = self.founded.borrow_and_update().clone();
        let volumes = self
            .ec2
            .master_volumes(|found| tags::belongs_to(found, &self.cluster))
            .await?;
        let (host, now) = (self.host.clone(), Timestamp::now());
        let (disks, claimed) =
            blocking(move || Ok((nvme_disks(&host)?, execute::read_claim(&host, now)?))).await?;
        let view = AttachView {
            cluster: self.cluster.clone(),
            instance: self.instance.id.clone(),
            zone: self.instance.zone.clone(),
            region: self.instance.region.clone(),
            filesystem: self.filesystem,
            pinned: self.pinned.clone(),
            without_device: self.without_device(&volumes).await?,
            volumes,
            local_serials: disks.into_keys().collect(),
            mounted: self.memory.mounted.clone(),
            founded,
            claimed,
            now,
        };
        let mut plan = Plan::default();
        if self.master {
            let mut outcome = plan::plan(&view);
            // A description that lags, or a tag that was mistyped, must not take a mounted volume away.
            for (id, volume) in self
                .inventory
                .borrow()
                .iter()
                .flat_map(|earlier| &earlier.held)
                .filter(|(id, _)| view.mounted.contains(id))
            {
                let current =
                    outcome.inventory.held.get(id).is_some_and(|now| {
                        now.source.names_device() || !volume.source.names_device()
                    });
                if !current {
                    outcome.inventory.held.insert(id.clone(), volume.clone());
                }
            }
            publish(&self.inventory, Some(outcome.inventory));
            plan = outcome.plan;
        }
        match self.locate_masters(&view).await {
            Ok(directory) if self.directory.borrow().as_ref() != Some(&directory) => {
                self.memory.doubted_since = None;
                publish(&self.directory, Some(directory));
            }
            Ok(_) => {}
            Err(error) => plan.note(
                Subject::Peers,
                AttachCondition::PeersUnknown(format!("{error:#}")),
            ),
        }
        Ok(plan)
    }

    async fn triggered(&mut self) {
        loop {
            tokio::select! {
                () = changed(&mut self.founded) => return,
                () = changed(&mut self.states) => if self.volumes_have_changed() { return },
                () = self.refresh.notified() => break,
            }
        }
        let (shortest, longest) = REFRESH_SPACING;
        let last_look = self.memory.last_look.unwrap_or_else(Instant::now);
        if last_look.elapsed() > longest * 2 {
            self.memory.doubted_since = None;
        }
        let doubted_for = self
            .memory
            .doubted_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        sleep_until(last_look + (doubted_for / 4).clamp(shortest, longest)).await;
    }
}
