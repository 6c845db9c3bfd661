//! The compute seam: who this machine is, which volumes the cluster has, and who holds them.
//!
//! Each cloud has an adapter that implements [`Cloud`] and [`CloudWriter`]. It decodes its own
//! labels, so no other code knows which cloud it runs on. [`connect`] picks the adapter. Metal has
//! none: the config file lists its volumes and peers.

// Only adapters make the values that cross the seam, and each uses only some of what they share.
#![cfg_attr(
    not(all(
        feature = "aws",
        feature = "azure",
        feature = "digitalocean",
        feature = "gce",
        feature = "hetzner",
        feature = "openstack"
    )),
    allow(dead_code, unused_variables)
)]

#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "azure")]
mod azure;
mod credentials;
#[cfg(feature = "digitalocean")]
mod digitalocean;
#[cfg(feature = "gce")]
mod gce;
#[cfg(feature = "hetzner")]
mod hetzner;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
mod labels;
#[cfg(feature = "openstack")]
mod openstack;
mod rest;
mod volume;
mod wording;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use credentials::HostEnvironment;
use kubeboot_rest::Context;
pub use kubeboot_store::CallTally;
use kubeboot_store::{Connector, Location};
pub use volume::{Attachment, AttachmentState, CloudVolume, VolumeList};

use crate::{
    config::{CloudSettings, DnsProvider, Provider, Settings},
    dns::Zone,
    host::Host,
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

    /// How long to wait before polling again, to stay within the cloud's allowance of requests.
    fn pause_owed(&self) -> Duration;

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
pub async fn connect(settings: &Settings, host: &Host, calls: CallTally) -> Result<Services> {
    let hosted = settings.hosted();
    let environment = HostEnvironment {
        host: host.clone(),
        file: settings.credentials_file.clone(),
        reads_cloud_config: hosted.is_some_and(|it| it.provider == Provider::OpenStack),
    };
    let context = Context::new(Arc::new(environment), calls);
    let mut stores = Connector::off_cloud(context.clone());
    let mut cloud = None;
    match hosted {
        None => {}
        Some(own) if own.provider == Provider::Aws => {
            let (ec2, with_role) = aws::connect(context).await?;
            (cloud, stores) = (Some(ec2), with_role);
        }
        Some(own) => cloud = Some(Box::pin(over_rest(&context, settings, own, host)).await?),
    }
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

async fn over_rest(
    context: &Context,
    settings: &Settings,
    own: &CloudSettings,
    host: &Host,
) -> Result<Arc<dyn Cloud>> {
    // A bad credentials file would otherwise be blamed on the first service that is asked.
    context.variables().await?;
    let connected = match own.provider {
        #[cfg(feature = "azure")]
        Provider::Azure => azure::connect(context).await,
        #[cfg(feature = "digitalocean")]
        Provider::DigitalOcean => digitalocean::connect(context, settings).await,
        #[cfg(feature = "gce")]
        Provider::Gce => gce::connect(context).await,
        #[cfg(feature = "hetzner")]
        Provider::Hetzner => hetzner::connect(context, settings).await,
        #[cfg(feature = "openstack")]
        Provider::OpenStack => openstack::connect(context, settings, own, host).await,
        other => Err(lacking(&format!("--cloud {other}"), other)),
    };
    connected.map_err(|error| error.context(format!("with --cloud {}", own.provider)))
}

/// Refuses settings that name a service which this build leaves out.
pub fn check_build(settings: &Settings) -> Result<()> {
    if let Some(CloudSettings { provider, .. }) = settings.hosted()
        && !is_built(*provider)
    {
        return Err(lacking(&format!("--cloud {provider}"), *provider));
    }
    if matches!(settings.dns.provider, DnsProvider::Route53 { .. }) && !is_built(Provider::Aws) {
        return Err(lacking("--dns aws-route53", Provider::Aws));
    }
    for bucket in settings.buckets() {
        Location::from(bucket.clone()).check_build()?;
    }
    Ok(())
}

/// For the invariants. AWS's tags are read as the config file's are.
#[cfg(any(test, feature = "fuzzing"))]
const CLAIM_READERS: &[invariants::ClaimReader] = &[
    #[cfg(feature = "azure")]
    (Some("k8s.io_etcd_"), azure::labels::claims),
    #[cfg(feature = "digitalocean")]
    (None, |labels| {
        digitalocean::labels::Tags::new(labels.keys()).claims(None)
    }),
    #[cfg(feature = "gce")]
    (Some("k8s-io-etcd-"), gce::labels::claims),
    #[cfg(feature = "hetzner")]
    (None, |labels| {
        let name = labels.get("name").map_or("", String::as_str);
        hetzner::labels::claims(labels, name, None)
    }),
    #[cfg(feature = "openstack")]
    (Some("k8s.io/etcd/"), openstack::labels::claims),
];

fn is_built(provider: Provider) -> bool {
    match provider {
        Provider::Aws => cfg!(feature = "aws"),
        Provider::Azure => cfg!(feature = "azure"),
        Provider::DigitalOcean => cfg!(feature = "digitalocean"),
        Provider::Gce => cfg!(feature = "gce"),
        Provider::Hetzner => cfg!(feature = "hetzner"),
        Provider::OpenStack => cfg!(feature = "openstack"),
    }
}

/// Each cloud's feature has its name.
fn lacking(setting: &str, provider: Provider) -> anyhow::Error {
    anyhow!("{setting} needs the `{provider}` cargo feature, which this build lacks")
}

/// Stands in for the adapter that this build leaves out. [`check_build`] refuses its use earlier.
#[cfg(not(feature = "aws"))]
mod aws {
    use super::*;

    pub async fn connect(_: Context) -> Result<(Arc<dyn Cloud>, Connector)> {
        Err(lacking("AWS", Provider::Aws))
    }

    pub async fn zone(
        _: &Connector,
        _: Option<DnsName>,
        _: Option<String>,
    ) -> Result<Arc<dyn Zone>> {
        Err(lacking("AWS", Provider::Aws))
    }
}
