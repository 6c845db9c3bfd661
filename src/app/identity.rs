//! Who this machine is, and which cluster it belongs to.

use anyhow::Result;
use kubeboot_store::Connector;

#[cfg(feature = "aws")]
use crate::cloud::aws::{Ec2, Instance, Session, this_instance};
use crate::{
    cloud::{CallTally, Machine},
    config::{Cloud, Settings},
    host::{hostname, primary_address},
    model::DnsName,
};

#[derive(Clone)]
pub struct Identity {
    pub machine: Machine,
    /// Opens object stores with this machine's credentials.
    pub stores: Connector,
    #[cfg(feature = "aws")]
    pub instance: Option<Instance>,
    /// Only where something uses AWS, which metal may do for its zone or its store.
    #[cfg(feature = "aws")]
    pub session: Option<Session>,
}

impl Identity {
    pub async fn find(settings: &Settings) -> Result<Self> {
        Self::find_counting(settings, CallTally::default()).await
    }

    pub async fn find_counting(settings: &Settings, calls: CallTally) -> Result<Self> {
        match settings.cloud {
            #[cfg(feature = "aws")]
            Cloud::Aws { .. } => {
                let mut instance = this_instance().await?;
                instance.machine.address = settings.internal_ip.unwrap_or(instance.machine.address);
                if let Some(name) = &settings.node_name {
                    instance.machine.node_names = vec![name.to_string()];
                }
                let stores = Connector::on_ec2(&instance.region, calls);
                let session = Session::new(&stores).await;
                Ok(Self {
                    stores,
                    machine: instance.machine.clone(),
                    instance: Some(instance),
                    session: Some(session),
                })
            }
            _ => {
                let stores = Connector::off_cloud(calls);
                Ok(Self {
                    machine: on_metal(settings)?,
                    #[cfg(feature = "aws")]
                    instance: None,
                    #[cfg(feature = "aws")]
                    session: if settings.aws_setting().is_some() {
                        Some(Session::new(&stores).await)
                    } else {
                        None
                    },
                    stores,
                })
            }
        }
    }

    pub async fn cluster(&self, settings: &Settings) -> Result<DnsName> {
        if let Some(cluster) = &settings.cluster_id {
            return Ok(cluster.clone());
        }
        #[cfg(feature = "aws")]
        if let Some((instance, session)) = self.instance.as_ref().zip(self.session.as_ref()) {
            return crate::volumes::attach::cluster_of(&Ec2::new(session), &instance.id).await;
        }
        anyhow::bail!("no cluster is named: set --cluster-id")
    }
}

fn on_metal(settings: &Settings) -> Result<Machine> {
    let name = settings
        .node_name
        .as_ref()
        .map_or_else(hostname, |name| Ok(name.to_string()))?
        .to_ascii_lowercase();
    let address = match settings.internal_ip.or_else(|| listed_address(settings)) {
        Some(address) => address,
        None if settings.master => primary_address()?,
        // Nothing on a worker uses it.
        None => std::net::Ipv4Addr::LOCALHOST.into(),
    };
    Ok(Machine {
        node_names: vec![name],
        address,
    })
}

/// What `peers` says of this node's own member, which is where the others will look for it.
fn listed_address(settings: &Settings) -> Option<std::net::IpAddr> {
    let Cloud::Metal { volumes, peers } = &settings.cloud else {
        return None;
    };
    let listed = volumes
        .iter()
        .flat_map(|volume| volume.claims.values())
        .find_map(|spec| peers.get(&spec.member))?;
    crate::host::has_address(*listed).then_some(*listed)
}
