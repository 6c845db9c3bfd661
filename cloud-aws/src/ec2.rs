//! Volumes and instances.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Result;
use aws_sdk_ec2::{
    Client,
    error::ProvideErrorMetadata,
    types::{self, Filter, Tag, VolumeAttachmentState, VolumeState},
};
use channels::AwsAnswerLimit;
use jiff::Timestamp;

use super::{Session, failure};
use crate::model::VolumeId;

/// kops wrote only the first until 1.18, and writes both today.
const ROLE_TAGS: [&str; 2] = ["k8s.io/role/master", "k8s.io/role/control-plane"];
/// The starts of the codes with which EC2 turns an attach away.
const REFUSALS: [&str; 5] = [
    "RequestLimitExceeded",
    "UnauthorizedOperation",
    "IncorrectState",
    "AttachmentLimitExceeded",
    "InvalidVolume",
];
const PAGE_SIZE: i32 = 500;

pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct EbsVolume {
    pub id: VolumeId,
    pub zone: String,
    pub tags: Tags,
    pub snapshot: Option<String>,
    pub multi_attach: bool,
    /// False while it is being created, or in error.
    pub ready: bool,
    pub attachments: Vec<Attachment>,
}

#[derive(Clone, Debug)]
pub struct Attachment {
    pub instance: String,
    pub device: String,
    pub state: AttachmentState,
    pub since: Option<Timestamp>,
    pub dies_with_instance: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachmentState {
    Attaching,
    Attached,
    Detaching,
}

pub struct InstanceFacts {
    pub id: String,
    pub address: Option<IpAddr>,
    pub tags: Tags,
}

/// The reading side of EC2.
#[derive(Clone)]
pub struct Ec2(Client);

impl Ec2 {
    pub fn new(session: &Session) -> Self {
        let config =
            aws_sdk_ec2::config::Builder::from(&*session.0).interceptor(session.counter("ec2"));
        Self(Client::from_conf(
            config.interceptor(AwsAnswerLimit).build(),
        ))
    }

    /// The region's control-plane volumes whose tags `keep` accepts. One request, unless they fill a page.
    pub async fn master_volumes(&self, keep: impl Fn(&Tags) -> bool) -> Result<Vec<EbsVolume>> {
        let filter = Filter::builder()
            .name("tag-key")
            .set_values(Some(ROLE_TAGS.map(String::from).into()))
            .build();
        let mut pages = self
            .0
            .describe_volumes()
            .filters(filter)
            .max_results(PAGE_SIZE)
            .into_paginator()
            .send();
        // By ID, since order varies and a volume may show up on two pages.
        let mut volumes = BTreeMap::new();
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| failure("ec2:DescribeVolumes", &error))?;
            let kept = page
                .volumes()
                .iter()
                .filter_map(volume)
                .filter(|volume| keep(&volume.tags));
            volumes.extend(kept.map(|volume| (volume.id.clone(), volume)));
        }
        Ok(volumes.into_values().collect())
    }

    /// Those of `ids` that exist. Asking by filter keeps one unknown ID from failing the call.
    pub async fn instances(&self, ids: Vec<String>) -> Result<Vec<InstanceFacts>> {
        let filter = Filter::builder()
            .name("instance-id")
            .set_values(Some(ids))
            .build();
        let reply = self.0.describe_instances().filters(filter).send().await;
        let reply = reply.map_err(|error| failure("ec2:DescribeInstances", &error))?;
        let instances = reply
            .reservations()
            .iter()
            .flat_map(|reservation| reservation.instances());
        let facts = |instance: &types::Instance| {
            // IPv4 first, as the instance itself chooses.
            let address = instance
                .private_ip_address()
                .or(instance.ipv6_address())
                .and_then(|text| text.parse().ok());
            Some(InstanceFacts {
                id: instance.instance_id()?.to_owned(),
                address,
                tags: tags(instance.tags()),
            })
        };
        Ok(instances.filter_map(facts).collect())
    }
}

fn tags(list: &[Tag]) -> Tags {
    list.iter()
        .filter_map(|tag| {
            Some((
                tag.key()?.to_owned(),
                tag.value().unwrap_or_default().to_owned(),
            ))
        })
        .collect()
}

fn volume(volume: &types::Volume) -> Option<EbsVolume> {
    if matches!(
        volume.state(),
        Some(VolumeState::Deleting | VolumeState::Deleted)
    ) {
        return None;
    }
    Some(EbsVolume {
        id: volume.volume_id()?.parse().ok()?,
        zone: volume.availability_zone()?.to_owned(),
        tags: tags(volume.tags()),
        snapshot: volume
            .snapshot_id()
            .filter(|id| !id.is_empty())
            .map(str::to_owned),
        multi_attach: volume.multi_attach_enabled().unwrap_or(false),
        ready: matches!(
            volume.state(),
            Some(VolumeState::Available | VolumeState::InUse)
        ),
        attachments: volume.attachments().iter().filter_map(attachment).collect(),
    })
}

fn attachment(attachment: &types::VolumeAttachment) -> Option<Attachment> {
    let state = match attachment.state()? {
        VolumeAttachmentState::Detached => return None,
        VolumeAttachmentState::Attaching => AttachmentState::Attaching,
        VolumeAttachmentState::Attached => AttachmentState::Attached,
        _ => AttachmentState::Detaching,
    };
    Some(Attachment {
        instance: attachment.instance_id().unwrap_or_default().to_owned(),
        device: attachment.device().unwrap_or_default().to_owned(),
        state,
        since: attachment
            .attach_time()
            .and_then(|time| Timestamp::from_second(time.secs()).ok()),
        dies_with_instance: attachment.delete_on_termination().unwrap_or(false),
    })
}

/// How EC2 answered an attach. An error, in contrast, leaves open whether it happened.
pub enum AttachOutcome {
    Accepted,
    NameTaken,
    /// The volume is in use: normally another node was quicker.
    InUse,
    /// Turned away before anything was tried.
    Refused(anyhow::Error),
}

/// The writing side of EC2.
pub struct Ec2Writer(Client);

impl Ec2Writer {
    pub fn new(reader: &Ec2) -> Self {
        Self(reader.0.clone())
    }

    pub async fn attach(
        &self,
        volume: &VolumeId,
        instance: &str,
        device: &str,
    ) -> Result<AttachOutcome> {
        let request = self
            .0
            .attach_volume()
            .volume_id(volume.as_str())
            .instance_id(instance)
            .device(device);
        let Err(error) = request.send().await else {
            return Ok(AttachOutcome::Accepted);
        };
        match error.code() {
            Some("VolumeInUse") => Ok(AttachOutcome::InUse),
            Some("InvalidParameterValue")
                if error
                    .message()
                    .is_some_and(|text| text.contains("already in use")) =>
            {
                Ok(AttachOutcome::NameTaken)
            }
            Some(code) if REFUSALS.iter().any(|refusal| code.starts_with(refusal)) => {
                Ok(AttachOutcome::Refused(failure("ec2:AttachVolume", &error)))
            }
            _ => Err(failure("ec2:AttachVolume", &error)),
        }
    }

    pub async fn tag(&self, volume: &VolumeId, key: &str, value: &str) -> Result<()> {
        let request = self
            .0
            .create_tags()
            .resources(volume.as_str())
            .tags(Tag::builder().key(key).value(value).build());
        request
            .send()
            .await
            .map(drop)
            .map_err(|error| failure("ec2:CreateTags", &error))
    }
}
