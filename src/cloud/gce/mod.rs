//! Google Compute Engine behind the compute seam.

mod api;
pub(super) mod labels;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use api::{AttachedDisk, Compute, Disk};
use async_trait::async_trait;
use kubeboot_rest::{
    Allowance, Client, Context, StatusCode,
    login::{Endpoint, InstanceToken, Issuer, Metadata},
};
use tokio::sync::Mutex;

use super::{
    AttachOutcome, Attachment, AttachmentState, Cloud, CloudVolume, CloudWriter, Machine,
    VolumeList,
    labels::{MARKER_VALUE, cluster_in, dashed, marker_key, markers, volume_id},
    rest::{each_address, failed_attach, has_status, last_segment, metadata_text, volume_list},
};
use crate::model::{CloudWording, DeviceHint, DnsName, Fill, Instance, Marker, Origin};

const ALLOWANCE: Allowance = Allowance {
    burst: 60,
    interval: Duration::from_secs(1),
};
/// How often labels are read again when someone else has changed them meanwhile.
const LABEL_ATTEMPTS: usize = 3;

/// Compute Engine, as one of its instances sees it.
struct Gce {
    metadata: Client,
    compute: Compute,
    machine: Machine,
    /// Its ID is `zone/name`.
    instance: Instance,
}

pub async fn connect(context: &Context) -> Result<Arc<dyn Cloud>> {
    let metadata = Metadata::GOOGLE.client(context);
    let project = read(&metadata, "project/project-id").await?;
    let name = read(&metadata, "instance/name").await?;
    let zone = last_segment(&read(&metadata, "instance/zone").await?).to_owned();
    let hostname = read(&metadata, "instance/hostname").await?;
    let address = read(&metadata, "instance/network-interfaces/0/ip").await?;

    let login = InstanceToken {
        issuer: Issuer::Google,
        endpoint: Endpoint {
            variable: "GCE_COMPUTE_ENDPOINT",
            default: "https://compute.googleapis.com/compute/v1".to_owned(),
        },
    };
    let client = Client::new(context, "gce", login, ALLOWANCE);
    let short_name = hostname.split('.').next().unwrap_or_default().to_owned();
    Ok(Arc::new(Gce {
        metadata,
        compute: Compute { client, project },
        machine: Machine {
            node_names: vec![short_name, hostname],
            address: address.parse().context("the instance's address")?,
        },
        instance: Instance {
            id: format!("{zone}/{name}"),
            region: region_of(&zone).to_owned(),
            zone,
        },
    }))
}

async fn read(metadata: &Client, path: &str) -> Result<String> {
    metadata_text(metadata, &format!("computeMetadata/v1/{path}")).await
}

fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').unwrap_or_default().0
}

/// `zone/name`, from a URL that ends in `zones/ZONE/COLLECTION/NAME`.
fn zone_and_name(url: &str) -> String {
    let zone = url.rsplit('/').nth(2).unwrap_or_default();
    format!("{zone}/{}", last_segment(url))
}

#[async_trait]
impl Cloud for Gce {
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
        self.compute.client.wait()
    }

    /// The label holds the name with dashes for its dots, and the metadata holds it whole.
    async fn cluster_name(&self) -> Result<DnsName> {
        let name = match read(&self.metadata, "instance/attributes/cluster-name").await {
            Err(error) if has_status(&error, StatusCode::NOT_FOUND) => None,
            name => Some(name?),
        };
        cluster_in(name.as_ref(), "metadata key cluster-name")
    }

    async fn volumes(&self, cluster: &DnsName) -> Result<VolumeList> {
        let region = &self.instance.region;
        let disks = self.compute.disks(region, &dashed(cluster)).await?;
        let mut users = disks.iter().flat_map(|disk| &disk.users);
        let mut attached = Vec::new();
        if users.any(|user| zone_and_name(user) == self.instance.id) {
            attached = self.compute.instance(&self.instance.id).await?.disks;
        }
        let mut volumes = Vec::new();
        for disk in &disks {
            let mut volume = self.decode(disk, &attached)?;
            // A name is unique only in its zone, and a copy in another must not pass for ours.
            let is_namesake = |other: &Disk| other.name == disk.name && other.zone != disk.zone;
            if !volume.is_in_reach && disks.iter().any(is_namesake) {
                volume.id = volume_id(&volume.handle)?;
            }
            volumes.push(volume);
        }
        Ok(volume_list(volumes))
    }

    async fn addresses(&self, instances: Vec<String>) -> Result<BTreeMap<String, IpAddr>> {
        let look_up = |id: String| async move {
            let interfaces = self.compute.instance(&id).await?.network_interfaces;
            Ok(interfaces.first().and_then(|it| it.address))
        };
        each_address(instances, look_up).await
    }

    fn writer(&self) -> Box<dyn CloudWriter> {
        Box::new(GceWriter {
            compute: self.compute.clone(),
            instance: self.instance.clone(),
            turn: Mutex::default(),
        })
    }
}

impl Gce {
    /// `attached` is this instance's own list of its disks.
    fn decode(&self, disk: &Disk, attached: &[AttachedDisk]) -> Result<CloudVolume> {
        let zone = disk.zone.as_deref().map(last_segment);
        let handle = format!("{}/{}", zone.unwrap_or(&self.instance.region), disk.name);
        let entry = attached
            .iter()
            .find(|it| zone_and_name(&it.source) == handle);
        let mut attachments = Vec::new();
        for user in &disk.users {
            let mut attachment = Attachment::to(zone_and_name(user));
            attachment.since = disk.last_attach_timestamp;
            if attachment.instance == self.instance.id {
                complete(&mut attachment, entry);
            }
            attachments.push(attachment);
        }
        let is_for_many = matches!(&disk.access_mode, Some(mode) if mode.ends_with("_MANY"));
        Ok(CloudVolume {
            id: volume_id(&disk.name)?,
            handle,
            is_in_reach: zone.is_none_or(|zone| zone == self.instance.zone),
            claims: labels::claims(&disk.labels),
            markers: markers(disk.labels.keys()),
            origin: origin(disk),
            new_disk_reads_as: Fill::Zeros,
            is_shareable: is_for_many || disk.multi_writer || zone.is_none(),
            is_ready: disk.status == "READY",
            device_hints: Vec::new(),
            attachments,
        })
    }
}

/// Only the instance knows the device's name, which need not be the disk's.
fn complete(attachment: &mut Attachment, entry: Option<&AttachedDisk>) {
    let Some(entry) = entry else {
        attachment.state = AttachmentState::Attaching;
        return;
    };
    attachment.is_root = entry.boot;
    attachment.dies_with_instance = entry.auto_delete;
    for stem in ["google-", "scsi-0Google_PersistentDisk_"] {
        let link = DeviceHint::by_id(&format!("{stem}{}", entry.device_name));
        attachment
            .device_hints
            .extend(link.map(DeviceHint::SlotLink));
    }
}

fn origin(disk: &Disk) -> Origin {
    let is_source = |field: &str| field.starts_with("source") || field == "asyncPrimaryDisk";
    match disk.others.iter().find(|(field, _)| is_source(field)) {
        Some((field, value)) => {
            let name = last_segment(value.as_str().unwrap_or("another disk"));
            Origin::CopyOf(format!("{name} ({field})"))
        }
        None => Origin::Empty,
    }
}

struct GceWriter {
    compute: Compute,
    instance: Instance,
    /// An instance takes one attach at a time.
    turn: Mutex<()>,
}

#[async_trait]
impl CloudWriter for GceWriter {
    async fn attach(&self, handle: &str, _: &[String]) -> Result<AttachOutcome> {
        let _turn = self.turn.lock().await;
        let operation = match self.compute.attach(handle, &self.instance.id).await {
            Ok(operation) => operation,
            Err(error) => {
                return failed_attach(error, |it| it.code() == "resourceInUseByAnotherResource");
            }
        };
        let failure = self.compute.failure_of(&self.instance.zone, operation);
        Ok(match failure.await? {
            None => AttachOutcome::Accepted,
            Some(it) if it.code == "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE" => AttachOutcome::InUse,
            Some(problem) => AttachOutcome::Refused(problem.into()),
        })
    }

    async fn mark(&self, handle: &str, marker: &Marker) -> Result<()> {
        let mut attempts = 0;
        let operation = loop {
            let mut disk = self.compute.disk(handle).await?;
            disk.labels.insert(marker_key(marker), MARKER_VALUE.into());
            attempts += 1;
            match self.compute.set_labels(handle, &disk).await {
                Err(error)
                    if has_status(&error, StatusCode::PRECONDITION_FAILED)
                        && attempts < LABEL_ATTEMPTS => {}
                result => break result?,
            }
        };
        let failure = self.compute.failure_of(&self.instance.zone, operation);
        failure.await?.map_or(Ok(()), |problem| Err(problem.into()))
    }
}
