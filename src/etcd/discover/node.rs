//! What discovery and its guards know of this node without reading a volume.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::sync::{Notify, watch};

use super::{neighbours::Neighbours, read_within};
use crate::{
    host::{Host, SerialBlocking},
    model::{ClusterKey, HostPath, Inventory, LocalVolume, Ports, Source, VolumeId, VolumeState},
    static_pod::MANIFESTS,
};

/// The inputs that discovery shares with its guards.
#[derive(Clone)]
pub struct Node {
    pub host: Host,
    pub inventory: watch::Receiver<Option<Inventory>>,
    pub volumes: watch::Receiver<BTreeMap<VolumeId, VolumeState>>,
    /// From the settings, and from a member's record once discovery has read it.
    pub ports: watch::Sender<BTreeMap<ClusterKey, Ports>>,
    /// A guard that has found a conflict wakes discovery with this, so that it is reported.
    pub recheck: Arc<Notify>,
    pub calls: SerialBlocking,
    pub in_kops_pod: bool,
}

impl Node {
    pub fn held(&self) -> BTreeMap<VolumeId, LocalVolume> {
        self.inventory().held
    }

    fn inventory(&self) -> Inventory {
        self.inventory.borrow().clone().unwrap_or_default()
    }

    /// The clusters that the volumes' tags ask for.
    pub fn tagged(&self) -> BTreeSet<ClusterKey> {
        let Inventory { held, awaited } = self.inventory();
        let mut keys = BTreeSet::new();
        for volume in held.into_values() {
            keys.extend(volume.claimed_keys().cloned());
        }
        // The inventory lacks the tags of a volume that is yet to be attached. The first is `main`.
        if keys.is_empty() && !awaited.is_empty() {
            keys.extend("main".parse::<ClusterKey>());
        }
        keys
    }

    pub async fn neighbours(&self) -> Result<Neighbours, String> {
        // The pod that has our ports is the one that we run in.
        if self.in_kops_pod {
            return Ok(Neighbours::default());
        }
        let mut own_volumes: Vec<_> = self.held().values().flat_map(usual_paths).collect();
        for mount in self
            .volumes
            .borrow()
            .values()
            .filter_map(VolumeState::mount)
        {
            own_volumes.push(mount.path.clone());
        }
        let host = self.host.clone();
        let ports = self.ports.borrow().clone();
        read_within(&self.calls, MANIFESTS, move || {
            Neighbours::observe(&host, &ports, &own_volumes)
        })
        .await
    }
}

/// Where a volume is found, unless someone has mounted it elsewhere.
pub fn usual_paths(volume: &LocalVolume) -> Vec<HostPath> {
    match &volume.source {
        Source::Directory(path) => vec![path.clone()],
        Source::Device(_) | Source::Cloud(_) => volume.mount_places().into(),
    }
}
