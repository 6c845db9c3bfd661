//! Azure's uniform scale sets and managed disks behind the compute seam.

mod api;
pub(super) mod labels;
mod metadata;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use api::{CreationData, Disk, Group};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use kubeboot_rest::{
    Allowance, Client, Context,
    login::{Endpoint, InstanceToken, Issuer, Metadata},
};
use tokio::sync::Mutex;

use super::{
    AttachOutcome, Attachment, AttachmentState, Cloud, CloudVolume, CloudWriter, Machine,
    VolumeList,
    labels::{Labels, MARKER_VALUE, cluster_in, marker_key, markers, volume_id},
    rest::{each_address, failed_attach, last_segment, volume_list},
};
use crate::{
    host::hostname,
    model::{CloudWording, DeviceHint, DnsName, Fill, HostPath, Instance, Marker, Origin},
};

const ALLOWANCE: Allowance = Allowance {
    burst: 60,
    interval: Duration::from_secs(4),
};
/// An update that runs this long after a disk came is about something else.
const LONGEST_ATTACH: SignedDuration = SignedDuration::from_mins(5);

/// Azure, as one of its instances sees it.
struct Azure {
    metadata: Client,
    group: Group,
    machine: Machine,
    /// Its ID is in lower case, since Azure's answers vary in that.
    instance: Instance,
    /// Such as `1`, or empty.
    zone_number: String,
}

pub async fn connect(context: &Context) -> Result<Arc<dyn Cloud>> {
    let metadata = Metadata::AZURE.client(context);
    let document = metadata::read(&metadata).await?;
    let address = document.address();
    let own = document.compute;
    let number = own
        .name
        .strip_prefix(&format!("{}_", own.vm_scale_set_name));
    ensure!(
        number.is_some_and(|it| it.parse::<u32>().is_ok()),
        "{} is in no uniform scale set; use --cloud metal, and list its disks under `volumes`",
        own.name
    );

    let resource = own.resource_manager()?.to_owned();
    let login = InstanceToken {
        endpoint: Endpoint {
            variable: "AZURE_RESOURCE_MANAGER_ENDPOINT",
            default: resource.clone(),
        },
        issuer: Issuer::Azure { resource },
    };
    let node_name = match own.os_profile {
        Some(profile) => profile.computer_name,
        None => hostname()?,
    };
    let zone = format!("{}-{}", own.location, own.zone);
    Ok(Arc::new(Azure {
        metadata,
        machine: Machine {
            node_names: vec![node_name.to_lowercase()],
            address: address.context("the metadata gives this instance no IPv4 address")?,
        },
        instance: Instance {
            id: own.name.to_lowercase(),
            zone: zone.trim_matches('-').to_owned(),
            region: own.resource_group_name.clone(),
        },
        group: Group {
            client: Client::new(context, "azure", login, ALLOWANCE),
            subscription: own.subscription_id,
            name: own.resource_group_name,
        },
        zone_number: own.zone,
    }))
}

fn holder(disk: &Disk) -> Option<String> {
    let id = disk.managed_by.as_deref().filter(|id| !id.is_empty())?;
    Some(last_segment(id).to_lowercase())
}

#[async_trait]
impl Cloud for Azure {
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
        self.group.client.wait()
    }

    async fn cluster_name(&self) -> Result<DnsName> {
        let tags = metadata::read(&self.metadata).await?.compute.tags();
        cluster_in(tags.get(labels::INSTANCES_CLUSTER), "tag KubernetesCluster")
    }

    async fn volumes(&self, cluster: &DnsName) -> Result<VolumeList> {
        let mut disks = Vec::new();
        for mut disk in self.group.disks().await? {
            let tags = labels::in_lower_case(disk.tags.take().unwrap_or_default());
            if labels::belongs_to(&tags, cluster) {
                disks.push((disk, tags));
            }
        }
        let own_id = &self.instance.id;
        let mut own = api::Machine::default();
        if disks
            .iter()
            .any(|(it, _)| holder(it).as_ref() == Some(own_id))
        {
            own = self.group.machine(own_id).await?;
        }
        let mut volumes = Vec::new();
        for (disk, tags) in &disks {
            volumes.push(self.decode(disk, tags, &own)?);
        }
        Ok(volume_list(volumes))
    }

    async fn addresses(&self, instances: Vec<String>) -> Result<BTreeMap<String, IpAddr>> {
        let look_up = |id: String| async move { self.group.address(&id).await };
        each_address(instances, look_up).await
    }

    fn writer(&self) -> Box<dyn CloudWriter> {
        Box::new(AzureWriter {
            group: self.group.clone(),
            instance: self.instance.id.clone(),
            turn: Mutex::default(),
        })
    }
}

impl Azure {
    fn decode(&self, disk: &Disk, tags: &Labels, own: &api::Machine) -> Result<CloudVolume> {
        let properties = &disk.properties;
        let mut attachment = holder(disk).map(Attachment::to);
        if let Some(attachment) = &mut attachment {
            attachment.since = properties.last_ownership_update_time;
            attachment.is_root = properties.os_type.is_some();
            if attachment.instance == self.instance.id {
                complete(attachment, disk, own);
            }
        }
        let zones = disk.zones.as_deref().unwrap_or_default();
        Ok(CloudVolume {
            id: volume_id(&disk.name)?,
            handle: disk.id.clone(),
            is_in_reach: zones.is_empty() || zones.contains(&self.zone_number),
            claims: labels::claims(tags),
            markers: markers(tags.keys()),
            origin: origin(&properties.creation_data),
            new_disk_reads_as: Fill::Zeros,
            is_shareable: properties.max_shares.is_some_and(|count| count > 1),
            is_ready: properties.provisioning_state == "Succeeded"
                && properties.disk_state == "Unattached",
            device_hints: Vec::new(),
            attachments: Vec::from_iter(attachment),
        })
    }
}

/// Only the instance knows the LUN. While it is being updated, that may still lead to another disk.
fn complete(attachment: &mut Attachment, disk: &Disk, own: &api::Machine) {
    let entry = own.storage_profile.data_disks.iter().find(|entry| {
        let managed = entry.managed_disk.as_ref();
        managed.is_some_and(|it| it.id.eq_ignore_ascii_case(&disk.id))
    });
    let Some(entry) = entry else {
        attachment.state = AttachmentState::Attaching;
        return;
    };
    if entry.to_be_detached {
        attachment.state = AttachmentState::Detaching;
    } else if own.provisioning_state == "Updating" && !has_settled(attachment) {
        attachment.state = AttachmentState::Attaching;
        // The update may be any other, so a long one is no reason to detach the disk.
        attachment.since = None;
    }
    attachment.dies_with_instance = entry.delete_option.as_deref() == Some("Delete");
    for stem in ["data/by-lun/", "scsi1/lun"] {
        let link = HostPath::new(&format!("/dev/disk/azure/{stem}{}", entry.lun));
        attachment.device_hints.push(DeviceHint::SlotLink(link));
    }
}

fn has_settled(attachment: &Attachment) -> bool {
    let age = attachment
        .since
        .map(|it| Timestamp::now().duration_since(it));
    age.is_some_and(|age| age > LONGEST_ATTACH)
}

fn origin(creation: &CreationData) -> Origin {
    let option = &creation.create_option;
    if option == "Empty" {
        return Origin::Empty;
    }
    let source = creation.source_resource_id.as_deref().map(last_segment);
    Origin::CopyOf(format!("{} ({option})", source.unwrap_or("a source")))
}

struct AzureWriter {
    group: Group,
    instance: String,
    /// A second update of an instance cancels the first.
    turn: Mutex<()>,
}

#[async_trait]
impl CloudWriter for AzureWriter {
    async fn attach(&self, handle: &str, _: &[String]) -> Result<AttachOutcome> {
        let _turn = self.turn.lock().await;
        let started = match self.group.attach(handle, &self.instance).await {
            Ok(answer) => answer,
            Err(error) => {
                return failed_attach(error, |it| it.message.as_deref().is_some_and(is_taken));
            }
        };
        match self.group.failure_of(&started).await? {
            None => Ok(AttachOutcome::Accepted),
            Some(problem) if is_taken(&problem.message) => Ok(AttachOutcome::InUse),
            // An update that was cancelled by a later one may have attached the disk all the same.
            Some(problem) => Err(problem.into()),
        }
    }

    async fn mark(&self, handle: &str, marker: &Marker) -> Result<()> {
        let key = marker_key(marker);
        self.group.add_tag(handle, &key, MARKER_VALUE).await
    }
}

/// The codes for a lost race stand for other refusals too, so only the text tells.
fn is_taken(message: &str) -> bool {
    let signs = ["already attached", "already owned", "already in use"];
    signs.iter().any(|words| message.contains(words))
}
