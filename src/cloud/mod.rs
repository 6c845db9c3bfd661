//! The compute seam: who this machine is, which volumes the cluster has, and who holds them.
//!
//! Each cloud has an adapter that implements [`Cloud`] and [`CloudWriter`]. It decodes its own
//! labels, so no other code knows which cloud it runs on. [`connect`] picks the adapter. Metal has
//! none: the config file lists its volumes and peers.

// Only adapters make the values that cross the seam.
#![cfg_attr(not(feature = "aws"), allow(dead_code))]

#[cfg(feature = "aws")]
mod aws;
mod volume;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use anyhow::{Result, bail};
use async_trait::async_trait;
pub use kubeboot_store::CallTally;
use kubeboot_store::Connector;
pub use volume::{Attachment, AttachmentState, CloudVolume, VolumeList};

use crate::{
    config::{self, DnsProvider, Settings},
    dns::Zone,
    model::{CloudWording, DnsName, Instance, Marker},
};

/// Who this machine is.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The names its Node may have, most likely first.
    pub node_names: Vec<String>,
    pub address: IpAddr,
}

/// The reading side of a cloud.
///
/// No method has a default body, which would make "not supported" look like "there is none".
#[async_trait]
pub trait Cloud: Send + Sync {
    /// As the cloud gives it, before any setting overrides it.
    fn machine(&self) -> &Machine;

    fn instance(&self) -> &Instance;

    fn wording(&self) -> &'static dyn CloudWording;

    /// The cluster that this instance is labelled with.
    async fn cluster_name(&self) -> Result<DnsName>;

    /// The cluster's volumes in every zone. If any page fails, the whole call does.
    async fn volumes(&self, cluster: &DnsName) -> Result<VolumeList>;

    /// The addresses of these instances, by ID. One that cannot be found is left out, and hides no
    /// other.
    async fn addresses(&self, instances: Vec<String>) -> Result<BTreeMap<String, IpAddr>>;

    /// Only for building an executor, so that a dry run has no writer.
    fn writer(&self) -> Box<dyn CloudWriter>;
}

/// The writing side of a cloud. A volume is named by its [`CloudVolume::handle`].
///
/// Calls for different volumes run side by side. An adapter whose cloud locks the instance, or
/// replaces a whole list in one update, must serialise its own writes.
#[async_trait]
pub trait CloudWriter: Send + Sync {
    /// Attaches the volume to this instance, in the first of `slots` that is still free.
    ///
    /// An exclusive attach is the lock that keeps two nodes off one member, so it must never take
    /// a volume from its holder. An error leaves open whether the volume was attached.
    async fn attach(&self, handle: &str, slots: &[String]) -> Result<AttachOutcome>;

    /// Adds a marker and keeps every other label. Doing so twice changes nothing.
    async fn mark(&self, handle: &str, marker: &Marker) -> Result<()>;
}

/// How a cloud answered an attach.
pub enum AttachOutcome {
    /// This is not yet a won race: only a later list of the volumes, or the device, shows that.
    Accepted,
    /// The volume is attached already, normally because another node was quicker.
    InUse,
    /// Turned away before anything was tried, as when the cloud is busy or denies permission.
    Refused(anyhow::Error),
}

/// The services that the settings name. They vary independently: metal may use Route 53 and S3.
pub struct Services {
    /// `None` on metal.
    pub cloud: Option<Arc<dyn Cloud>>,
    /// `None` unless `--dns` names a cloud's service.
    pub zone: Option<Arc<dyn Zone>>,
    /// Opens object stores with this machine's credentials.
    pub stores: Connector,
}

/// Picks the adapters, and asks the cloud which machine this is. Requests are counted in `calls`.
pub async fn connect(settings: &Settings, calls: CallTally) -> Result<Services> {
    let calls = kubeboot_rest::Context::new(Arc::new(kubeboot_rest::ProcessEnvironment), calls);
    let (cloud, stores) = match &settings.cloud {
        config::Cloud::Metal { .. } => (None, Connector::off_cloud(calls)),
        config::Cloud::Aws { .. } => {
            let (cloud, stores) = aws::connect(calls).await?;
            (Some(cloud), stores)
        }
    };
    let zone = match &settings.dns.provider {
        DnsProvider::Route53 { zone_name, zone_id } => {
            Some(aws::zone(&stores, zone_name.clone(), zone_id.clone()).await?)
        }
        DnsProvider::Hosts | DnsProvider::Rfc2136 { .. } | DnsProvider::None => None,
    };
    Ok(Services {
        cloud,
        zone,
        stores,
    })
}

/// Refuses settings that name a service which this build leaves out.
pub fn check_build(settings: &Settings) -> Result<()> {
    match settings.aws_setting() {
        Some(setting) if !cfg!(feature = "aws") => {
            bail!("{setting} needs the `aws` cargo feature, which this build lacks")
        }
        _ => Ok(()),
    }
}

/// Stands in for the adapter that this build leaves out. [`check_build`] refuses its use earlier.
#[cfg(not(feature = "aws"))]
mod aws {
    use super::*;

    const MISSING: &str = "this build lacks the `aws` cargo feature";

    pub async fn connect(_: kubeboot_rest::Context) -> Result<(Arc<dyn Cloud>, Connector)> {
        bail!(MISSING)
    }

    pub async fn zone(
        _: &Connector,
        _: Option<DnsName>,
        _: Option<String>,
    ) -> Result<Arc<dyn Zone>> {
        bail!(MISSING)
    }
}
