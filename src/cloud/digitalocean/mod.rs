//! DigitalOcean behind the compute seam.

mod api;
pub(super) mod labels;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail};
use api::{Region, Volume};
use async_trait::async_trait;
use kubeboot_rest::{
    Allowance, Client, Context,
    login::{Endpoint, Metadata, VariableToken},
};
use labels::Tags;
use tokio::sync::Mutex;

use super::{
    AttachOutcome, Attachment, Cloud, CloudVolume, CloudWriter, Machine, VolumeList,
    labels::{marker_key, volume_id},
    rest::{each_address, failed_attach, metadata_text, volume_list},
};
use crate::{
    config::Settings,
    model::{CloudWording, DeviceHint, DnsName, Fill, Instance, Marker, Origin},
};

/// Under a tenth of the account's 5,000 an hour, and under a quarter of its 250 a minute.
const ALLOWANCE: Allowance = Allowance {
    burst: 50,
    interval: Duration::from_secs(8),
};

/// DigitalOcean, as one of its droplets sees it.
struct DigitalOcean {
    metadata: Client,
    region: Region,
    machine: Machine,
    instance: Instance,
    droplet_id: u64,
    /// etcd-manager names a member after its volume.
    is_in_kops_pod: bool,
}

pub async fn connect(context: &Context, settings: &Settings) -> Result<Arc<dyn Cloud>> {
    let metadata = Metadata::PLAIN.client(context);
    let id = read(&metadata, "id").await?;
    let slug = read(&metadata, "region").await?;
    let hostname = read(&metadata, "hostname").await?;
    let address = read(&metadata, "interfaces/private/0/ipv4/address").await?;

    let login = VariableToken {
        variable: "DIGITALOCEAN_ACCESS_TOKEN",
        endpoint: Endpoint {
            variable: "DIGITALOCEAN_API_URL",
            default: "https://api.digitalocean.com".to_owned(),
        },
    };
    let client = Client::new(context, "digitalocean", login, ALLOWANCE);
    Ok(Arc::new(DigitalOcean {
        metadata,
        machine: Machine {
            address: address.parse().context("the droplet's private address")?,
            // kops has kubelet register under the address.
            node_names: vec![address, hostname.to_lowercase()],
        },
        droplet_id: id.parse().context("the droplet's ID")?,
        instance: Instance {
            id,
            zone: slug.clone(),
            region: slug.clone(),
        },
        region: Region { client, slug },
        is_in_kops_pod: settings.etcd.kops.is_some(),
    }))
}

async fn read(metadata: &Client, path: &str) -> Result<String> {
    metadata_text(metadata, &format!("metadata/v1/{path}")).await
}

impl DigitalOcean {
    fn decode(&self, volume: &Volume, tags: &Tags, own_tags: &Tags) -> Result<CloudVolume> {
        // A later volume can take the same name, so the link is no proof of which one this is.
        let link = DeviceHint::by_id(&format!("scsi-0DO_Volume_{}", volume.name));
        let mut attachments = Vec::new();
        for droplet in volume.droplet_ids.iter().flatten() {
            attachments.push(Attachment {
                device_hints: Vec::from_iter(link.clone().map(DeviceHint::SlotLink)),
                ..Attachment::to(droplet.to_string())
            });
        }
        Ok(CloudVolume {
            id: volume_id(&volume.id)?,
            handle: volume.id.clone(),
            is_in_reach: volume.region.slug == self.region.slug && tags.are_for(own_tags),
            claims: tags.claims(self.is_in_kops_pod.then_some(&volume.name)),
            markers: tags.markers(),
            origin: Origin::Unreported,
            new_disk_reads_as: Fill::Zeros,
            is_shareable: false,
            is_ready: true,
            device_hints: Vec::new(),
            attachments,
        })
    }
}

#[async_trait]
impl Cloud for DigitalOcean {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn instance(&self) -> &Instance {
        &self.instance
    }

    fn wording(&self) -> &'static dyn CloudWording {
        &labels::WORDING
    }

    fn pause_owed(&self) -> Duration {
        self.region.client.wait()
    }

    async fn cluster_name(&self) -> Result<DnsName> {
        bail!("DigitalOcean's tags hold no dots, and so not the cluster's name: set --cluster-id")
    }

    async fn volumes(&self, cluster: &DnsName) -> Result<VolumeList> {
        let own_tags = Tags::new(read(&self.metadata, "tags").await?.lines());
        let mut volumes = Vec::new();
        for volume in self.region.volumes().await? {
            let tags = Tags::new(volume.tags.iter().flatten());
            if tags.belong_to(cluster) {
                volumes.push(self.decode(&volume, &tags, &own_tags)?);
            }
        }
        Ok(volume_list(volumes))
    }

    async fn addresses(&self, instances: Vec<String>) -> Result<BTreeMap<String, IpAddr>> {
        let look_up = |id: String| async move { self.region.private_address(&id).await };
        each_address(instances, look_up).await
    }

    fn writer(&self) -> Box<dyn CloudWriter> {
        Box::new(DigitalOceanWriter {
            region: self.region.clone(),
            droplet_id: self.droplet_id,
            turn: Mutex::default(),
        })
    }
}

struct DigitalOceanWriter {
    region: Region,
    droplet_id: u64,
    /// A droplet takes one action at a time.
    turn: Mutex<()>,
}

#[async_trait]
impl CloudWriter for DigitalOceanWriter {
    async fn attach(&self, handle: &str, _: &[String]) -> Result<AttachOutcome> {
        let _turn = self.turn.lock().await;
        let action = match self.region.attach(handle, self.droplet_id).await {
            Ok(action) => action,
            Err(error) => return failed_attach(error, |it| it.says("already attached")),
        };
        if self.region.has_failed(handle, action).await? {
            let error = anyhow!("DigitalOcean took the request, and then reported an error");
            return Ok(AttachOutcome::Refused(error));
        }
        Ok(AttachOutcome::Accepted)
    }

    async fn mark(&self, handle: &str, marker: &Marker) -> Result<()> {
        self.region.add_tag(handle, &marker_key(marker)).await
    }
}
