//! Who this machine is, and which cluster it belongs to.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use anyhow::{Result, bail};
use kubeboot_store::Connector;

use crate::{
    cloud::{self, CallTally, Cloud, Machine},
    config::{self, Settings},
    dns::Zone,
    host::{Host, has_address, hostname, primary_address},
    model::DnsName,
};

/// This machine, and the services that it reaches with its own credentials.
#[derive(Clone)]
pub struct Identity {
    /// With the settings' overrides applied.
    pub machine: Machine,
    /// Opens object stores with this machine's credentials.
    pub stores: Connector,
    /// `None` on metal.
    pub cloud: Option<Arc<dyn Cloud>>,
    /// `None` unless `--dns` names a cloud's service.
    pub zone: Option<Arc<dyn Zone>>,
}

impl Identity {
    /// For a command, which reports no metrics.
    pub async fn find(settings: &Settings, host: &Host) -> Result<Self> {
        Self::find_counting(settings, host, CallTally::default()).await
    }

    /// Requests to the cloud's services are counted in `calls` from here on.
    pub async fn find_counting(settings: &Settings, host: &Host, calls: CallTally) -> Result<Self> {
        let services = cloud::connect(settings, host, calls).await?;
        let machine = match &services.cloud {
            Some(cloud) => in_cloud(settings, cloud.machine().clone()),
            None => on_metal(settings)?,
        };
        Ok(Self {
            machine,
            stores: services.stores,
            cloud: services.cloud,
            zone: services.zone,
        })
    }

    /// The cluster that the settings name, or else the one that the instance is labelled with.
    pub async fn cluster(&self, settings: &Settings) -> Result<DnsName> {
        if let Some(cluster) = &settings.cluster_id {
            return Ok(cluster.clone());
        }
        match &self.cloud {
            Some(cloud) => {
                // The agent asks again and again while the label is missing.
                tokio::time::sleep(cloud.pause_owed()).await;
                cloud.cluster_name().await
            }
            None => bail!("no cluster is named: set --cluster-id"),
        }
    }
}

fn in_cloud(settings: &Settings, mut machine: Machine) -> Machine {
    if let Some(address) = settings.internal_ip {
        machine.address = address;
    }
    if let Some(name) = &settings.node_name {
        machine.node_names = vec![name.to_string()];
    }
    machine
}

fn on_metal(settings: &Settings) -> Result<Machine> {
    let name = match &settings.node_name {
        Some(name) => name.to_string(),
        None => hostname()?,
    };
    let address = match settings.internal_ip.or_else(|| listed_address(settings)) {
        Some(address) => address,
        None if settings.master => primary_address()?,
        // Nothing on a worker uses it.
        None => Ipv4Addr::LOCALHOST.into(),
    };
    Ok(Machine {
        node_names: vec![name.to_ascii_lowercase()],
        address,
    })
}

/// What `peers` says of this node's own member, which is where the others will look for it.
fn listed_address(settings: &Settings) -> Option<IpAddr> {
    let config::Cloud::Metal { volumes, peers } = &settings.cloud else {
        return None;
    };
    let listed = volumes
        .iter()
        .flat_map(|volume| volume.claims.values())
        .find_map(|spec| peers.get(&spec.member))?;
    has_address(*listed).then_some(*listed)
}
