//! EC2 behind the compute seam.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use kubeboot_cloud_aws::{self as client, AttachReply, Ec2, Ec2Writer, InstanceMetadata, Tags};

use super::{devices, labels, wording::AwsWording};
use crate::{
    cloud::{
        AttachOutcome, Attachment, AttachmentState, Cloud, CloudVolume, CloudWriter, Machine,
        VolumeList,
    },
    model::{CloudWording, DnsName, Fill, Instance, Marker, Origin},
};

/// EC2, as one of its instances sees it.
pub struct Ec2Cloud {
    client: Ec2,
    machine: Machine,
    instance: Instance,
}

impl Ec2Cloud {
    pub fn new(client: Ec2, metadata: InstanceMetadata) -> Self {
        // kubelet registers under the private DNS name or, in newer kops clusters, the instance ID.
        let mut node_names = Vec::from_iter(metadata.hostname);
        node_names.push(metadata.id.clone());
        Self {
            client,
            machine: Machine {
                node_names,
                address: metadata.address,
            },
            instance: Instance {
                id: metadata.id,
                zone: metadata.zone,
                region: metadata.region,
            },
        }
    }
}

#[async_trait]
impl Cloud for Ec2Cloud {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn instance(&self) -> &Instance {
        &self.instance
    }

    fn wording(&self) -> &'static dyn CloudWording {
        &AwsWording
    }

    /// EC2 allows far more than the loops' own pauses let them send.
    fn pause_owed(&self) -> Duration {
        Duration::ZERO
    }

    async fn cluster_name(&self) -> Result<DnsName> {
        let id = &self.instance.id;
        let found = self.client.instances(vec![id.clone()]).await?;
        let ours = found.iter().find(|instance| instance.id == *id);
        let ours = ours.with_context(|| format!("EC2 does not list instance {id} yet"))?;
        labels::cluster_of_instance(id, &ours.tags)
    }

    async fn volumes(&self, cluster: &DnsName) -> Result<VolumeList> {
        let is_ours = |tags: &Tags| labels::belongs_to(tags, cluster);
        let found = self.client.volumes(&labels::ROLE_TAGS, is_ours).await?;
        let mut volumes = Vec::new();
        let mut names_taken = Vec::new();
        for volume in &found {
            volumes.extend(decode_volume(volume, &self.instance.zone));
            for attachment in &volume.attachments {
                if attachment.instance == self.instance.id {
                    names_taken.push(attachment.device.as_str());
                }
            }
        }
        Ok(VolumeList {
            volumes,
            free_slots: devices::free_names(&names_taken),
        })
    }

    async fn addresses(&self, instances: Vec<String>) -> Result<BTreeMap<String, IpAddr>> {
        let mut addresses = BTreeMap::new();
        for instance in self.client.instances(instances).await? {
            if let Some(address) = instance.address {
                addresses.insert(instance.id, address);
            }
        }
        Ok(addresses)
    }

    fn writer(&self) -> Box<dyn CloudWriter> {
        Box::new(Ec2CloudWriter {
            client: Ec2Writer::new(&self.client),
            instance: self.instance.id.clone(),
        })
    }
}

/// `None` if its ID could not stand in a path.
fn decode_volume(volume: &client::Volume, own_zone: &str) -> Option<CloudVolume> {
    let id = volume.id.parse().ok()?;
    let origin = match (&volume.snapshot, &volume.source_volume) {
        (Some(snapshot), _) => Origin::CopyOf(format!("snapshot {snapshot}")),
        (None, Some(source)) => Origin::CopyOf(format!("volume {source}")),
        (None, None) => Origin::Empty,
    };
    Some(CloudVolume {
        device_hints: vec![devices::nvme_hint(&id)],
        id,
        handle: volume.id.clone(),
        is_in_reach: volume.zone == own_zone,
        claims: labels::claims(&volume.tags),
        markers: labels::markers(&volume.tags),
        origin,
        new_disk_reads_as: Fill::ZerosOrNoise,
        is_shareable: volume.multi_attach,
        is_ready: volume.ready,
        attachments: volume.attachments.iter().map(decode_attachment).collect(),
    })
}

fn decode_attachment(attachment: &client::Attachment) -> Attachment {
    Attachment {
        instance: attachment.instance.clone(),
        state: match attachment.state {
            client::AttachmentState::Attaching => AttachmentState::Attaching,
            client::AttachmentState::Attached => AttachmentState::Attached,
            client::AttachmentState::Detaching => AttachmentState::Detaching,
        },
        since: attachment.since,
        is_root: devices::is_root(&attachment.device),
        dies_with_instance: attachment.dies_with_instance,
        device_hints: devices::xen_hints(&attachment.device),
    }
}

/// Attaches volumes to one instance, and tags them.
struct Ec2CloudWriter {
    client: Ec2Writer,
    instance: String,
}

#[async_trait]
impl CloudWriter for Ec2CloudWriter {
    async fn attach(&self, handle: &str, slots: &[String]) -> Result<AttachOutcome> {
        for device in slots {
            match self.client.attach(handle, &self.instance, device).await? {
                AttachReply::Accepted => return Ok(AttachOutcome::Accepted),
                AttachReply::InUse => return Ok(AttachOutcome::InUse),
                AttachReply::Refused(error) => return Ok(AttachOutcome::Refused(error)),
                // A volume that is not the cluster's may use the name.
                AttachReply::NameTaken => {}
            }
        }
        bail!(
            "every device name that kubeboot uses is already in use on this instance; \
             detach a volume"
        )
    }

    async fn mark(&self, handle: &str, marker: &Marker) -> Result<()> {
        let key = labels::marker_key(marker);
        self.client.tag(handle, &key, labels::MARKER_VALUE).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_a_volume_does_not_count_as_new() {
        let copy = client::Volume {
            id: "vol-2".to_owned(),
            zone: "a".to_owned(),
            tags: Tags::new(),
            snapshot: None,
            source_volume: Some("vol-1".to_owned()),
            multi_attach: false,
            ready: true,
            attachments: Vec::new(),
        };
        let origin = decode_volume(&copy, "a").unwrap().origin;
        assert_eq!(origin, Origin::CopyOf("volume vol-1".to_owned()));
    }
}
