//! What the roster and its guards know of this node without reading a volume.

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

#[derive(Clone)]
pub struct Node {
    pub host: Host,
    pub inventory: watch::Receiver<Option<Inventory>>,
    pub volumes: watch::Receiver<BTreeMap<VolumeId, VolumeState>>,
    /// From the settings, and from a member's record once the roster has read it.
    pub ports: watch::Sender<BTreeMap<ClusterKey, Ports>>,
    /// Rung by a guard that has found a conflict, so that the roster reports it.
    pub recheck: Arc<Notify>,
    pub calls: SerialBlocking,
}

impl Node {
    pub fn held(&self) -> BTreeMap<VolumeId, LocalVolume> {
        self.inventory
            .borrow()
            .as_ref()
            .map(|inventory| inventory.held.clone())
            .unwrap_or_default()
    }

    /// The clusters that the volumes' tags ask for.
    pub fn tagged(&self) -> BTreeSet<ClusterKey> {
        let mut keys: BTreeSet<_> = self
            .held()
            .into_values()
            .flat_map(|volume| volume.claims.into_keys())
            .collect();
        // The inventory has no tags of a volume that is yet to be attached, but a master's first is `main`.
        if keys.is_empty()
            && self
                .inventory
                .borrow()
                .as_ref()
                .is_some_and(|inventory| !inventory.awaited.is_empty())
        {
            keys.extend("main".parse::<ClusterKey>());
        }
        keys
    }

    pub async fn neighbours(&self) -> Result<Neighbours, String> {
        let mut own_volumes: Vec<_> = self.held().values().map(usual_path).collect();
        own_volumes.extend(
            self.volumes
                .borrow()
                .values()
                .filter_map(|state| Some(state.mount()?.path.clone())),
        );
        let (host, ports) = (self.host.clone(), self.ports.borrow().clone());
        read_within(&self.calls, MANIFESTS, move || {
            Neighbours::observe(&host, &ports, &own_volumes)
        })
        .await
    }
}

/// Where a volume is found, unless someone has mounted it elsewhere.
pub fn usual_path(volume: &LocalVolume) -> HostPath {
    if let Source::Directory(path) = &volume.source {
        return path.clone();
    }
    let (parent, name) = volume.mount_place();
    parent.join(name)
}
