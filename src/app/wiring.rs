//! The channels between the loops that lead to a running etcd, and the planner of each loop.
//!
//! volumes → disks → roster → pki → etcd → dns, and back from etcd to the volumes' tags.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use tokio::sync::{Notify, watch::Sender};

use super::identity::Identity;
use crate::{
    cloud::Store,
    config::{Cloud, DnsProvider, Settings},
    dns::{DnsPlanner, NameServer, Provider, Zone},
    etcd::{
        self, DiscoveryPlanner, EtcdInputs, EtcdOutputs, EtcdPlanner, PeerRoutes,
        backup::archive::Place,
    },
    kubelet::KubeletPlanner,
    model::{
        ClusterKey, DnsName, Inventory, LocalMember, PeerAddresses, Ports, VolumeId, VolumeState,
    },
    pki::PkiPlanner,
    reconcile::Planner,
    volumes::disk::DiskPlanner,
    x509::Trust,
};
#[cfg(feature = "aws")]
use crate::{
    cloud::aws::{Ec2, Route53},
    volumes::attach::EbsPlanner,
};

#[derive(Clone)]
pub struct Wiring {
    pub settings: Arc<Settings>,
    pub identity: Identity,
    pub cluster: DnsName,
    suffix: DnsName,
    pub(super) backup_store: Option<Place>,
    pub inventory: Sender<Option<Inventory>>,
    directory: Sender<Option<PeerAddresses>>,
    pub volumes: Sender<BTreeMap<VolumeId, VolumeState>>,
    pub local_members: Sender<BTreeMap<ClusterKey, LocalMember>>,
    ports: Sender<BTreeMap<ClusterKey, Ports>>,
    rediscover: Arc<Notify>,
    pub trusts: Sender<BTreeMap<ClusterKey, Trust>>,
    published: Sender<BTreeSet<DnsName>>,
    etcd: EtcdOutputs,
}

/// Whether this node has any of these loops. A worker has only the API's name to keep.
pub fn is_needed(settings: &Settings) -> bool {
    settings.master
        || (settings.dns.api_name.is_some() && !matches!(settings.dns.provider, DnsProvider::None))
}

/// A worker's kubelet has no volume to wait for.
pub fn worker_kubelet(settings: &Settings) -> Option<KubeletPlanner> {
    (settings.start_kubelet && !settings.master)
        .then(|| KubeletPlanner::new(settings.host.clone(), None))
}

/// A worker runs no member, and so needs no port.
fn configured_ports(settings: &Settings) -> BTreeMap<ClusterKey, Ports> {
    if !settings.master {
        return BTreeMap::new();
    }
    settings
        .etcd
        .clusters
        .iter()
        .map(|(key, cluster)| (key.clone(), cluster.ports))
        .collect()
}

impl Wiring {
    pub async fn new(
        settings: Arc<Settings>,
        identity: Identity,
        peer_routes: Option<PeerRoutes>,
    ) -> Result<Self> {
        let cluster = identity.cluster(&settings).await?;
        let suffix = settings
            .dns
            .suffix
            .clone()
            .map_or_else(|| format!("internal.{cluster}").parse(), Ok);
        let (inventory, directory) = match &settings.cloud {
            Cloud::Metal { volumes, peers } => {
                let held = volumes
                    .iter()
                    .map(|volume| (volume.id.clone(), volume.clone()))
                    .collect();
                let mut peers = peers.clone();
                for spec in volumes
                    .iter()
                    .flat_map(|volume| volume.claims.values())
                    .filter(|_| settings.master)
                {
                    peers
                        .entry(spec.member.clone())
                        .or_insert(identity.machine.address);
                }
                (
                    Some(Inventory {
                        held,
                        awaited: Vec::new(),
                    }),
                    Some(PeerAddresses {
                        peers,
                        ..PeerAddresses::default()
                    }),
                )
            }
            Cloud::Aws { .. } => (None, None),
        };
        Ok(Self {
            suffix: suffix.map_err(|problem| {
                anyhow!("the cluster's name is too long for members' names: {problem}")
            })?,
            backup_store: identity.backup_store(&settings),
            ports: Sender::new(configured_ports(&settings)),
            rediscover: Arc::default(),
            settings,
            identity,
            cluster,
            inventory: Sender::new(inventory),
            directory: Sender::new(directory),
            volumes: Sender::default(),
            local_members: Sender::default(),
            trusts: Sender::default(),
            published: Sender::default(),
            etcd: EtcdOutputs {
                peer_routes,
                ..EtcdOutputs::default()
            },
        })
    }

    #[cfg(feature = "aws")]
    pub fn ebs(&self) -> Option<EbsPlanner> {
        let Cloud::Aws {
            filesystem,
            pinned_volumes,
        } = &self.settings.cloud
        else {
            return None;
        };
        Some(EbsPlanner {
            host: self.settings.host.clone(),
            ec2: Ec2::new(self.identity.session.as_ref()?),
            instance: self.identity.instance.clone()?,
            cluster: self.cluster.clone(),
            filesystem: *filesystem,
            pinned: pinned_volumes.clone(),
            master: self.settings.master,
            states: self.volumes.subscribe(),
            founded: self.etcd.founded.subscribe(),
            refresh: self.etcd.refresh.clone(),
            inventory: self.inventory.clone(),
            directory: self.directory.clone(),
            memory: Default::default(),
        })
    }

    /// Makes `volumes` cover exactly the inventory, and gives the volumes that need a disk loop.
    pub fn track_inventory(&self) -> BTreeSet<VolumeId> {
        let Inventory { held, awaited } = self.inventory.borrow().clone().unwrap_or_default();
        self.volumes.send_if_modified(|states| {
            let state = |id: &VolumeId| {
                states
                    .get(id)
                    .filter(|_| held.contains_key(id))
                    .cloned()
                    .unwrap_or(VolumeState::Coming)
            };
            let tracked = held
                .keys()
                .chain(&awaited)
                .map(|id| (id.clone(), state(id)))
                .collect();
            std::mem::replace(states, tracked) != *states
        });
        held.into_keys().collect()
    }

    pub fn disk(
        &self,
        id: VolumeId,
    ) -> impl Planner<Action = <DiskPlanner as Planner>::Action> + use<> {
        let planner = DiskPlanner::new(
            self.settings.host.clone(),
            self.cluster.clone(),
            id.clone(),
            self.inventory.subscribe(),
            self.volumes.clone(),
        );
        self.roster().guard_format(id, planner)
    }

    pub fn kubelet(&self) -> Option<KubeletPlanner> {
        (self.settings.start_kubelet && self.settings.master).then(|| {
            KubeletPlanner::new(self.settings.host.clone(), Some(self.volumes.subscribe()))
        })
    }

    pub fn roster(&self) -> DiscoveryPlanner {
        DiscoveryPlanner::new(
            self.settings.host.clone(),
            configured_ports(&self.settings),
            self.inventory.subscribe(),
            self.volumes.subscribe(),
            self.local_members.clone(),
            self.ports.clone(),
            self.rediscover.clone(),
        )
    }

    pub fn pki(&self) -> Option<PkiPlanner> {
        (!self.settings.etcd.plain_http).then(|| PkiPlanner {
            host: self.settings.host.clone(),
            settings: self.settings.certificates.clone(),
            store: self.state_store(),
            pins: etcd::pins,
            volumes: self.volumes.subscribe(),
            local_members: self.local_members.subscribe(),
            trusts: self.trusts.clone(),
            memory: Default::default(),
        })
    }

    fn state_store(&self) -> Option<Store> {
        #[cfg(feature = "aws")]
        return Some(Store::new(
            self.identity.session.as_ref()?,
            self.settings.certificates.state_store.clone()?,
        ));
        #[cfg(not(feature = "aws"))]
        None
    }

    pub fn keys(&self) -> BTreeSet<ClusterKey> {
        self.local_members.borrow().keys().cloned().collect()
    }

    pub fn etcd(&self, key: ClusterKey) -> EtcdPlanner {
        let inputs = EtcdInputs {
            host: self.settings.host.clone(),
            settings: self.settings.etcd.clone(),
            cluster: self.cluster.clone(),
            suffix: self.suffix.clone(),
            address: self.identity.machine.address,
            certificate_lifetime: self.settings.certificates.lifetime,
            local_members: self.local_members.subscribe(),
            trusts: self.trusts.subscribe(),
            directory: self.directory.subscribe(),
            published: self.published.subscribe(),
            backup_store: self.backup_store(&key),
        };
        EtcdPlanner::new(key, inputs, self.etcd.clone())
    }

    pub fn dns(&self) -> DnsPlanner {
        DnsPlanner {
            host: self.settings.host.clone(),
            provider: if self.settings.master {
                self.dns_provider()
            } else {
                Provider::Hosts
            },
            api_name: self.settings.dns.api_name.clone(),
            names: self.etcd.names.subscribe(),
            directory: self.directory.subscribe(),
            published: self.published.clone(),
            confirmed: Default::default(),
        }
    }

    fn dns_provider(&self) -> Provider {
        match self.settings.dns.provider.clone() {
            DnsProvider::Hosts => Provider::Hosts,
            DnsProvider::Rfc2136 {
                zone_name,
                server,
                key_file,
            } => Provider::Zone(Zone::Rfc2136(NameServer {
                host: self.settings.host.clone(),
                address: server,
                zone: zone_name,
                key_file,
            })),
            #[cfg(feature = "aws")]
            DnsProvider::Route53 { zone_name, zone_id }
                if let Some(session) = &self.identity.session =>
            {
                Provider::Zone(Zone::Route53(Route53::new(session, zone_name, zone_id)))
            }
            DnsProvider::Route53 { .. } | DnsProvider::None => Provider::None,
        }
    }
}
