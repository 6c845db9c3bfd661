//! Hosted zones and their address records. No call lists a whole zone.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use aws_sdk_route53::{
    Client,
    config::Builder,
    error::ProvideErrorMetadata,
    types::{
        self, Change, ChangeAction, ChangeBatch, ChangeInfo, ChangeStatus, ResourceRecord,
        ResourceRecordSet, RrType,
    },
};

use crate::{Session, answer_limit::AnswerLimit, failure::failure};

/// A name's A, AAAA and CNAME sets sort next to each other, with at most CAA between them.
const SETS_PER_NAME: i32 = 4;

/// A zone in Route 53.
#[derive(Clone, Debug)]
pub struct HostedZone {
    /// Without the prefix `/hostedzone/`.
    pub id: String,
    /// It answers only inside its VPCs.
    pub is_private: bool,
}

/// A record set that decides which addresses a name has.
#[derive(Clone, Debug)]
pub enum RecordSet {
    /// Plain A or AAAA records.
    Addresses {
        /// In seconds.
        ttl: Option<u32>,
        /// All of one family.
        addresses: Vec<IpAddr>,
    },
    /// A or AAAA records that are an alias, or have a routing policy.
    Routed,
    /// A CNAME record.
    Cname,
}

/// The A or the AAAA records of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressSet {
    /// Without a trailing dot.
    pub name: String,
    /// In seconds.
    pub ttl: u32,
    /// At least one, and all of one family.
    pub addresses: Vec<IpAddr>,
}

/// One part of a change to a zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordEdit {
    /// Creates the set, or replaces the one of that name and family.
    Upsert(AddressSet),
    /// It must repeat the set exactly.
    Delete(AddressSet),
}

/// The reading side of Route 53. Names are given without a trailing dot.
#[derive(Clone)]
pub struct Route53 {
    session: Session,
    /// Built on first use, since it costs memory and most commands never call Route 53.
    client: Arc<OnceLock<Client>>,
}

impl Route53 {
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
                .interceptor(self.session.counter("route53"))
                .interceptor(AnswerLimit);
            Client::from_conf(config.build())
        })
    }

    /// The A, AAAA and CNAME sets of `name` in the zone with this ID.
    pub async fn record_sets(&self, zone: &str, name: &str) -> Result<Vec<RecordSet>> {
        let request = self
            .client()
            .list_resource_record_sets()
            .hosted_zone_id(zone)
            .start_record_name(name)
            .start_record_type(RrType::A)
            .max_items(SETS_PER_NAME);
        let reply = request.send().await;
        let reply = reply.map_err(|error| failure("route53:ListResourceRecordSets", &error))?;
        // The reply goes on into other names.
        let sets = reply.resource_record_sets().iter();
        let of_name = sets.filter(|set| is_named(set.name(), name));
        Ok(of_name.filter_map(read_record_set).collect())
    }

    /// Every zone whose name is exactly `name`.
    pub async fn zones_named(&self, name: &str) -> Result<Vec<HostedZone>> {
        let mut found = Vec::new();
        let mut from_id = None;
        loop {
            let request = self
                .client()
                .list_hosted_zones_by_name()
                .dns_name(name)
                .set_hosted_zone_id(from_id);
            let page = match request.send().await {
                Ok(page) => page,
                Err(error) if error.code() == Some("AccessDenied") => {
                    return self.zones_named_among_all(name).await;
                }
                Err(error) => return Err(failure("route53:ListHostedZonesByName", &error)),
            };
            // The pages start at the name and go on into other zones.
            for zone in page.hosted_zones() {
                if is_named(zone.name(), name) {
                    found.push(read_zone(zone));
                }
            }
            from_id = page.next_hosted_zone_id().map(str::to_owned);
            let next_name = page.next_dns_name();
            let has_more = page.is_truncated()
                && from_id.is_some()
                && next_name.is_some_and(|next| is_named(next, name));
            if !has_more {
                return Ok(found);
            }
        }
    }

    /// The role that kops gives a master may list zones only in this way.
    async fn zones_named_among_all(&self, name: &str) -> Result<Vec<HostedZone>> {
        let mut found = Vec::new();
        let request = self.client().list_hosted_zones();
        let mut zones = request.into_paginator().items().send();
        while let Some(zone) = zones.next().await {
            let zone = zone.map_err(|error| {
                failure("route53:ListHostedZonesByName or ListHostedZones", &error)
            })?;
            if is_named(zone.name(), name) {
                found.push(read_zone(&zone));
            }
        }
        Ok(found)
    }

    /// Whether the change with this ID has yet to reach all of Route 53's servers.
    pub async fn is_pending(&self, change: &str) -> Result<bool> {
        match self.client().get_change().id(change).send().await {
            Ok(reply) => Ok(reply.change_info().is_some_and(is_pending)),
            Err(error) if error.code() == Some("NoSuchChange") => Ok(false),
            Err(error) => Err(failure("route53:GetChange", &error)),
        }
    }
}

fn is_named(found: &str, name: &str) -> bool {
    found.trim_end_matches('.').eq_ignore_ascii_case(name)
}

fn is_pending(change: &ChangeInfo) -> bool {
    *change.status() == ChangeStatus::Pending
}

fn read_zone(zone: &types::HostedZone) -> HostedZone {
    HostedZone {
        id: zone.id().trim_start_matches("/hostedzone/").to_owned(),
        is_private: zone.config().is_some_and(|config| config.private_zone()),
    }
}

fn read_record_set(set: &ResourceRecordSet) -> Option<RecordSet> {
    match set.r#type() {
        RrType::A | RrType::Aaaa => {}
        RrType::Cname => return Some(RecordSet::Cname),
        _ => return None,
    }
    if set.alias_target().is_some() || set.set_identifier().is_some() {
        return Some(RecordSet::Routed);
    }
    let values = set.resource_records().iter().map(ResourceRecord::value);
    Some(RecordSet::Addresses {
        ttl: set.ttl().and_then(|ttl| ttl.try_into().ok()),
        addresses: values.filter_map(|value| value.parse().ok()).collect(),
    })
}

/// The writing side of Route 53.
pub struct Route53Writer(Route53);

impl Route53Writer {
    /// It shares the reader's connections.
    pub fn new(reader: &Route53) -> Self {
        Self(reader.clone())
    }

    /// Makes all the edits or none. Gives the change's ID if it is still pending.
    pub async fn change(&self, zone: &str, edits: &[RecordEdit]) -> Result<Option<String>> {
        let mut batch = ChangeBatch::builder().comment("kubeboot");
        for edit in edits {
            batch = batch.changes(build_change(edit)?);
        }
        let request = self
            .0
            .client()
            .change_resource_record_sets()
            .hosted_zone_id(zone)
            .change_batch(batch.build()?);
        let reply = request.send().await;
        let reply = reply.map_err(|error| failure("route53:ChangeResourceRecordSets", &error))?;
        match reply.change_info() {
            Some(change) if is_pending(change) => Ok(Some(change.id().to_owned())),
            _ => Ok(None),
        }
    }
}

fn build_change(edit: &RecordEdit) -> Result<Change> {
    let (action, set) = match edit {
        RecordEdit::Upsert(set) => (ChangeAction::Upsert, set),
        RecordEdit::Delete(set) => (ChangeAction::Delete, set),
    };
    let is_ipv4 = set.addresses.iter().all(IpAddr::is_ipv4);
    let mut records = ResourceRecordSet::builder()
        .name(format!("{}.", set.name))
        .r#type(if is_ipv4 { RrType::A } else { RrType::Aaaa })
        .ttl(set.ttl.into());
    for address in &set.addresses {
        let record = ResourceRecord::builder().value(address.to_string());
        records = records.resource_records(record.build()?);
    }
    let change = Change::builder()
        .action(action)
        .resource_record_set(records.build()?);
    Ok(change.build()?)
}
