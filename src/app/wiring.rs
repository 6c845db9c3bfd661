//! The channels between the loops that lead to a running etcd.
//!
//! They run from the attach loop through the disks, discovery and the CAs to etcd and DNS. Some
//! lead back: from the disks and from etcd to the attach loop, and from DNS to etcd.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use anyhow::{Result, anyhow};
use kubeboot_store::Backend;
use tokio::sync::{Notify, watch::Sender};

use super::{
    identity::Identity,
    stores::{BackupBackend, backup_backend, state_store},
};
use crate::{
    config::{Cloud, DnsProvider, Settings},
    etcd::{DiscoveryPlanner, EtcdOutputs, PeerRoutes, adoption::Surroundings},
    host::Host,
    model::{
        ClusterKey, DnsName, Inventory, KopsSpec, LocalMember, PeerAddresses, Ports, VolumeId,
        VolumeState,
    },
    x509::Trust,
};

/// All that the loops share.
#[derive(Clone)]
pub struct Wiring {
    pub settings: Arc<Settings>,
    pub host: Host,
    /// Where etcd finds its hosts file and its CAs: the host or, in kops' pod, the container.
    pub etcd_root: Host,
    pub identity: Identity,
    pub cluster: DnsName,
    /// What the members' names end in.
    pub suffix: DnsName,
    /// The name that follows the masters.
    pub api_name: Option<DnsName>,
    pub backup_backend: Option<BackupBackend>,
    pub state_store: Option<Arc<dyn Backend>>,
    /// This node's volumes. `None` until the cloud has answered.
    pub inventory: Sender<Option<Inventory>>,
    /// `None` until the cloud has answered.
    pub peer_addresses: Sender<Option<PeerAddresses>>,
    /// From the disk loops.
    pub volumes: Sender<BTreeMap<VolumeId, VolumeState>>,
    /// From discovery.
    pub local_members: Sender<BTreeMap<ClusterKey, LocalMember>>,
    /// The ports that discovery has found each cluster to use.
    ports: Sender<BTreeMap<ClusterKey, Ports>>,
    /// Wakes discovery when one of its guards has found a conflict.
    pub rediscover: Arc<Notify>,
    /// From the CA loop.
    pub trusts: Sender<BTreeMap<ClusterKey, Trust>>,
    /// From the DNS loop: the names that others can look up by now.
    pub published: Sender<BTreeSet<DnsName>>,
    /// The masters whose API server is ready. `None` stands for every master.
    pub api_servers: Sender<Option<BTreeSet<IpAddr>>>,
    /// In kops' pod: its cluster spec, or why that is not known.
    pub kops_spec: Sender<Result<KopsSpec, String>>,
    pub etcd: EtcdOutputs,
}

/// Whether this node has any of these loops. A worker has only the API's name to keep.
pub fn is_needed(settings: &Settings) -> bool {
    let writes_names = !matches!(settings.dns.provider, DnsProvider::None);
    let has_name = settings.dns.api_name.is_some() || settings.control_plane.is_some();
    settings.master || (has_name && writes_names)
}

/// A worker runs no member, and so needs no port.
fn configured_ports(settings: &Settings) -> BTreeMap<ClusterKey, Ports> {
    if !settings.master {
        return BTreeMap::new();
    }
    let clusters = settings.etcd.clusters.iter();
    clusters
        .map(|(key, cluster)| (key.clone(), cluster.ports))
        .collect()
}

pub fn etcd_root(settings: &Settings, host: &Host) -> Result<Host> {
    match settings.etcd.kops {
        Some(_) => Host::own(),
        None => Ok(host.clone()),
    }
}

fn dns_suffix(settings: &Settings, cluster: &DnsName) -> Result<DnsName> {
    if let Some(suffix) = &settings.dns.suffix {
        return Ok(suffix.clone());
    }
    format!("internal.{cluster}")
        .parse()
        .map_err(|problem| anyhow!("the cluster's name is too long for members' names: {problem}"))
}

fn api_name(settings: &Settings, cluster: &DnsName) -> Result<Option<DnsName>> {
    if settings.dns.api_name.is_some() || settings.control_plane.is_none() {
        return Ok(settings.dns.api_name.clone());
    }
    let name = format!("api.internal.{cluster}").parse();
    name.map(Some)
        .map_err(|problem| anyhow!("the cluster's name is too long for the API's name: {problem}"))
}

/// On metal the config file lists the volumes.
pub fn listed_inventory(settings: &Settings) -> Option<Inventory> {
    let Cloud::Metal { volumes, .. } = &settings.cloud else {
        return None;
    };
    let mut inventory = Inventory::default();
    for volume in volumes {
        inventory.held.insert(volume.id.clone(), volume.clone());
    }
    Some(inventory)
}

/// On metal the config file lists the peers. It need not list this master itself.
fn listed_peers(settings: &Settings, own_address: IpAddr) -> Option<PeerAddresses> {
    let Cloud::Metal { volumes, peers } = &settings.cloud else {
        return None;
    };
    let mut peers = peers.clone();
    if settings.master {
        for spec in volumes.iter().flat_map(|volume| volume.claims.values()) {
            peers.entry(spec.member.clone()).or_insert(own_address);
        }
    }
    Some(PeerAddresses {
        peers,
        ..PeerAddresses::default()
    })
}

impl Wiring {
    /// Only a running agent has `peer_routes`, through which it answers other agents.
    pub async fn new(
        settings: Arc<Settings>,
        host: Host,
        identity: Identity,
        peer_routes: Option<PeerRoutes>,
    ) -> Result<Self> {
        let cluster = identity.cluster(&settings).await?;
        // kops' pod has no config file.
        let is_listed = settings.etcd.kops.is_none();
        Ok(Self {
            suffix: dns_suffix(&settings, &cluster)?,
            api_name: api_name(&settings, &cluster)?,
            backup_backend: backup_backend(&settings, &host, &identity)?,
            state_store: state_store(&settings, &identity)?,
            inventory: Sender::new(listed_inventory(&settings).filter(|_| is_listed)),
            peer_addresses: Sender::new(
                listed_peers(&settings, identity.machine.address).filter(|_| is_listed),
            ),
            volumes: Sender::default(),
            local_members: Sender::default(),
            ports: Sender::new(configured_ports(&settings)),
            rediscover: Arc::default(),
            trusts: Sender::default(),
            published: Sender::default(),
            api_servers: Sender::default(),
            kops_spec: Sender::new(Err("it has not been read yet".to_owned())),
            etcd_root: etcd_root(&settings, &host)?,
            etcd: EtcdOutputs {
                peer_routes,
                ..EtcdOutputs::default()
            },
            settings,
            host,
            identity,
            cluster,
        })
    }

    /// Makes `volumes` cover exactly the inventory, and gives the volumes that need a disk loop.
    pub fn track_inventory(&self) -> BTreeSet<VolumeId> {
        if !self.settings.master {
            return BTreeSet::new();
        }
        let Inventory { held, awaited } = self.inventory.borrow().clone().unwrap_or_default();
        self.volumes.send_if_modified(|states| {
            let mut tracked = BTreeMap::new();
            for id in &awaited {
                tracked.insert(id.clone(), VolumeState::Coming);
            }
            for id in held.keys() {
                let state = states.get(id).cloned().unwrap_or(VolumeState::Coming);
                tracked.insert(id.clone(), state);
            }
            let differs = tracked != *states;
            *states = tracked;
            differs
        });
        held.into_keys().collect()
    }

    /// The etcd clusters that have a member on this node.
    pub fn keys(&self) -> BTreeSet<ClusterKey> {
        self.local_members.borrow().keys().cloned().collect()
    }

    /// What it takes to recognise a member that another program runs here.
    pub fn surroundings(&self) -> Surroundings {
        let states = self.volumes.borrow().clone();
        Surroundings {
            suffix: self.suffix.clone(),
            ports: configured_ports(&self.settings),
            inventory: self.inventory.borrow().clone(),
            mounts: states
                .values()
                .filter_map(VolumeState::mount)
                .cloned()
                .collect(),
            addresses: self.peer_addresses.borrow().clone().unwrap_or_default(),
            local_members: self.local_members.borrow().clone(),
            etcd_names: Default::default(),
        }
    }

    /// The planner of the discovery loop. It also makes the guards around other loops.
    pub fn discovery(&self) -> DiscoveryPlanner {
        DiscoveryPlanner::new(
            self.host.clone(),
            configured_ports(&self.settings),
            self.inventory.subscribe(),
            self.volumes.subscribe(),
            self.local_members.clone(),
            self.ports.clone(),
            self.rediscover.clone(),
        )
        .in_kops_pod(self.settings.etcd.kops.is_some())
    }
}
