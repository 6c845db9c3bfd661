//! Volumes and instances.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use aws_sdk_ec2::{
    Client,
    config::Builder,
    error::ProvideErrorMetadata,
    types::{self, Filter, Tag, VolumeAttachmentState, VolumeState},
};
use jiff::Timestamp;

use crate::{Session, answer_limit::AnswerLimit, failure::failure};

/// The starts of the codes with which EC2 turns an attach away.
const REFUSALS: [&str; 5] = [
    "RequestLimitExceeded",
    "UnauthorizedOperation",
    "IncorrectState",
    "AttachmentLimitExceeded",
    "InvalidVolume",
];
const PAGE_SIZE: i32 = 500;

/// A resource's tags, by key.
pub type Tags = BTreeMap<String, String>;

/// An EBS volume that is not being deleted.
#[derive(Clone, Debug)]
pub struct Volume {
    /// Such as `vol-0123`.
    pub id: String,
    /// Its availability zone.
    pub zone: String,
    /// All of its tags.
    pub tags: Tags,
    /// The snapshot that it was made from.
    pub snapshot: Option<String>,
    /// The volume that it is a copy of.
    pub source_volume: Option<String>,
    /// Several instances may have it attached at once.
    pub multi_attach: bool,
    /// False while it is being created, or in error.
    pub ready: bool,
    /// Those that have not ended.
    pub attachments: Vec<Attachment>,
}

/// A volume's attachment to one instance.
#[derive(Clone, Debug)]
pub struct Attachment {
    /// The instance's ID.
    pub instance: String,
    /// The name that the attach asked for, such as `/dev/xvdu`. The kernel may use another.
    pub device: String,
    /// How far it has come.
    pub state: AttachmentState,
    /// When it began.
    pub since: Option<Timestamp>,
    /// EC2 deletes the volume when the instance ends.
    pub dies_with_instance: bool,
}

/// How far an attachment has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachmentState {
    /// Accepted, but not complete.
    Attaching,
    /// Complete.
    Attached,
    /// Ending, or in a state that this client does not know.
    Detaching,
}

/// An instance, as EC2 describes it.
#[derive(Clone, Debug)]
pub struct Instance {
    /// Such as `i-0123`.
    pub id: String,
    /// Its private IPv4 address, or else its IPv6 address.
    pub address: Option<IpAddr>,
    /// All of its tags.
    pub tags: Tags,
}

/// The reading side of EC2.
#[derive(Clone)]
pub struct Ec2 {
    session: Session,
    /// Built on first use, since it costs memory and most workers never call EC2.
    client: Arc<OnceLock<Client>>,
}

impl Ec2 {
    /// Sends nothing yet.
    pub fn new(session: &Session) -> Self {
        Self {
            session: session.clone(),
            client: Arc::default(),
        }
    }

    fn client(&self) -> &Client {
        self.client.get_or_init(|| {
            let config = Builder::from(&*self.session.config)
                .interceptor(self.session.counter("ec2"))
                .interceptor(AnswerLimit);
            Client::from_conf(config.build())
        })
    }

    /// The region's volumes that have any of `tag_keys` and whose tags `keep` accepts, in the order
    /// of their IDs. It takes one request, unless they fill a page.
    pub async fn volumes(
        &self,
        tag_keys: &[&str],
        keep: impl Fn(&Tags) -> bool,
    ) -> Result<Vec<Volume>> {
        let tag_keys = tag_keys.iter().map(ToString::to_string).collect();
        let request = self
            .client()
            .describe_volumes()
            .filters(filter("tag-key", tag_keys))
            .max_results(PAGE_SIZE);
        let mut pages = request.into_paginator().send();
        // By ID, since order varies and a volume may show up on two pages.
        let mut volumes = BTreeMap::new();
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| failure("ec2:DescribeVolumes", &error))?;
            for volume in page.volumes().iter().filter_map(read_volume) {
                if keep(&volume.tags) {
                    volumes.insert(volume.id.clone(), volume);
                }
            }
        }
        Ok(volumes.into_values().collect())
    }

    /// Those of `ids` that exist. Asking by filter keeps one unknown ID from failing the call.
    pub async fn instances(&self, ids: Vec<String>) -> Result<Vec<Instance>> {
        let request = self
            .client()
            .describe_instances()
            .filters(filter("instance-id", ids));
        let reply = request.send().await;
        let reply = reply.map_err(|error| failure("ec2:DescribeInstances", &error))?;
        let mut instances = Vec::new();
        for reservation in reply.reservations() {
            instances.extend(reservation.instances().iter().filter_map(read_instance));
        }
        Ok(instances)
    }
}

fn filter(name: &str, values: Vec<String>) -> Filter {
    Filter::builder()
        .name(name)
        .set_values(Some(values))
        .build()
}

fn read_tags(list: &[Tag]) -> Tags {
    let mut tags = Tags::new();
    for tag in list {
        if let Some(key) = tag.key() {
            tags.insert(key.to_owned(), tag.value().unwrap_or_default().to_owned());
        }
    }
    tags
}

fn read_instance(instance: &types::Instance) -> Option<Instance> {
    // IPv4 first, as the instance itself chooses.
    let address = instance.private_ip_address().or(instance.ipv6_address());
    Some(Instance {
        id: instance.instance_id()?.to_owned(),
        address: address.and_then(|text| text.parse().ok()),
        tags: read_tags(instance.tags()),
    })
}

fn read_volume(volume: &types::Volume) -> Option<Volume> {
    let ready = match volume.state() {
        Some(VolumeState::Deleting | VolumeState::Deleted) => return None,
        Some(VolumeState::Available | VolumeState::InUse) => true,
        _ => false,
    };
    let snapshot = volume.snapshot_id().filter(|id| !id.is_empty());
    let source_volume = volume.source_volume_id().filter(|id| !id.is_empty());
    let attachments = volume.attachments().iter().filter_map(read_attachment);
    Some(Volume {
        id: volume.volume_id()?.to_owned(),
        zone: volume.availability_zone()?.to_owned(),
        tags: read_tags(volume.tags()),
        snapshot: snapshot.map(str::to_owned),
        source_volume: source_volume.map(str::to_owned),
        multi_attach: volume.multi_attach_enabled().unwrap_or(false),
        ready,
        attachments: attachments.collect(),
    })
}

fn read_attachment(attachment: &types::VolumeAttachment) -> Option<Attachment> {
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

/// How EC2 answered an attach.
#[derive(Debug)]
pub enum AttachReply {
    /// The attachment has begun.
    Accepted,
    /// The instance already uses that device name.
    NameTaken,
    /// The volume is attached already.
    InUse,
    /// Turned away before anything was tried.
    Refused(anyhow::Error),
}

/// The writing side of EC2.
pub struct Ec2Writer(Ec2);

impl Ec2Writer {
    /// It shares the reader's connections.
    pub fn new(reader: &Ec2) -> Self {
        Self(reader.clone())
    }

    /// An error leaves open whether the volume was attached.
    pub async fn attach(&self, volume: &str, instance: &str, device: &str) -> Result<AttachReply> {
        let request = self
            .0
            .client()
            .attach_volume()
            .volume_id(volume)
            .instance_id(instance)
            .device(device);
        let Err(error) = request.send().await else {
            return Ok(AttachReply::Accepted);
        };
        let message = error.message().unwrap_or_default();
        match error.code() {
            Some("VolumeInUse") => Ok(AttachReply::InUse),
            Some("InvalidParameterValue") if message.contains("already in use") => {
                Ok(AttachReply::NameTaken)
            }
            Some(code) if REFUSALS.iter().any(|refusal| code.starts_with(refusal)) => {
                Ok(AttachReply::Refused(failure("ec2:AttachVolume", &error)))
            }
            _ => Err(failure("ec2:AttachVolume", &error)),
        }
    }

    /// Sets one tag, and keeps the others.
    pub async fn tag(&self, volume: &str, key: &str, value: &str) -> Result<()> {
        let tag = Tag::builder().key(key).value(value).build();
        let request = self.0.client().create_tags().resources(volume).tags(tag);
        let reply = request.send().await;
        reply.map_err(|error| failure("ec2:CreateTags", &error))?;
        Ok(())
    }
}
