//! Address records in Route 53. No call lists a whole zone.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::Result;
use aws_sdk_route53::{
    Client,
    error::ProvideErrorMetadata,
    types::{
        Change, ChangeAction, ChangeBatch, ChangeStatus, HostedZone, ResourceRecord,
        ResourceRecordSet, RrType,
    },
};
use channels::AwsAnswerLimit;
use tokio::{sync::Mutex, time::Instant};

use super::{Session, failure};
use crate::model::{DnsName, RECORD_TTL, RecordChange, RecordSet, ZoneEntry, join};

/// A name's A, AAAA and CNAME sets sort next to each other, with at most CAA between them.
const SETS_PER_NAME: i32 = 4;
/// Between two questions about one change. The allowance of a few requests a second is the whole account's.
const CHANGE_POLL: Duration = Duration::from_secs(2);

/// The reading side of Route 53.
#[derive(Clone)]
pub struct Route53 {
    client: Client,
    zone_name: Option<DnsName>,
    zone_id: Option<String>,
    /// The ID of the zone of each name that was tried, where there is one.
    zones: Arc<Mutex<BTreeMap<DnsName, String>>>,
    /// The change that last wrote each name, until it is in sync. Losing this only makes a look-up come early.
    pending: Arc<Mutex<BTreeMap<DnsName, PendingChange>>>,
}

#[derive(Clone)]
struct PendingChange {
    id: String,
    last_asked: Instant,
}

fn is_named(found: &str, name: &DnsName) -> bool {
    found
        .trim_end_matches('.')
        .eq_ignore_ascii_case(name.as_str())
}

impl Route53 {
    pub fn new(session: &Session, zone_name: Option<DnsName>, zone_id: Option<String>) -> Self {
        let config = aws_sdk_route53::config::Builder::from(&*session.0)
            .interceptor(session.counter("route53"))
            .interceptor(AwsAnswerLimit);
        Self {
            client: Client::from_conf(config.build()),
            zone_name,
            zone_id,
            zones: Arc::default(),
            pending: Arc::default(),
        }
    }

    /// The inner error says why kubeboot cannot keep this name.
    pub async fn read(&self, name: &DnsName) -> Result<Result<ZoneEntry, String>> {
        let zone = match self.zone_of(name).await? {
            Ok(zone) => zone,
            Err(problem) => return Ok(Err(problem)),
        };
        let request = self
            .client
            .list_resource_record_sets()
            .hosted_zone_id(&zone)
            .start_record_name(name.as_str());
        let reply = request
            .start_record_type(RrType::A)
            .max_items(SETS_PER_NAME)
            .send()
            .await;
        let reply = reply.map_err(|error| failure("route53:ListResourceRecordSets", &error))?;
        let mut sets = Vec::new();
        // The listing goes on into other names.
        for set in reply
            .resource_record_sets()
            .iter()
            .filter(|set| is_named(set.name(), name))
        {
            match set.r#type() {
                RrType::Cname => return Ok(Err("it is a CNAME".to_owned())),
                RrType::A | RrType::Aaaa
                    if set.alias_target().is_some() || set.set_identifier().is_some() =>
                {
                    return Ok(Err("it is an alias, or has a routing policy".to_owned()));
                }
                RrType::A | RrType::Aaaa => sets.push(RecordSet {
                    ttl: set
                        .ttl()
                        .and_then(|ttl| ttl.try_into().ok())
                        .unwrap_or(RECORD_TTL),
                    addresses: set
                        .resource_records()
                        .iter()
                        .filter_map(|record| record.value().parse().ok())
                        .collect(),
                }),
                _ => {}
            }
        }
        Ok(Ok(ZoneEntry { zone, sets }))
    }

    async fn zone_of(&self, name: &DnsName) -> Result<Result<String, String>> {
        if let Some(zone) = self.zone_name.as_ref().filter(|zone| !name.is_within(zone)) {
            return Ok(Err(format!("it lies outside the zone {zone}")));
        } else if let Some(id) = &self.zone_id {
            return Ok(Ok(id.clone()));
        }
        let mut zones = self.zones.lock().await;
        let Some(parent) = self.zone_name.clone().or_else(|| name.parent()) else {
            return Ok(Err("no zone can hold it".to_owned()));
        };
        if let Some(id) = zones.get(&parent) {
            return Ok(Ok(id.clone()));
        }
        for candidate in std::iter::successors(Some(parent.clone()), |zone| {
            zone.parent().filter(|_| self.zone_name.is_none())
        }) {
            let mut found = self.zones_named(&candidate).await?;
            // Inside a VPC the private zone answers, and a record that it lacks does not exist.
            let is_private =
                |zone: &HostedZone| zone.config().is_some_and(|config| config.private_zone());
            if found.iter().any(is_private) {
                found.retain(is_private);
            }
            let ids: Vec<_> = found
                .iter()
                .map(|zone| zone.id().trim_start_matches("/hostedzone/").to_owned())
                .collect();
            match &ids[..] {
                [] => {}
                [id] => return Ok(Ok(zones.entry(parent).or_insert(id.clone()).clone())),
                _ => {
                    return Ok(Err(format!(
                        "the zones {} are all named {candidate}; choose one with --dns-zone-id",
                        join(&ids, ", ")
                    )));
                }
            }
        }
        Ok(Err(match &self.zone_name {
            Some(zone) => format!("Route 53 has no hosted zone named {zone}"),
            None => "no hosted zone in Route 53 holds it".to_owned(),
        }))
    }

    /// The listing starts at the name and goes on into other zones.
    async fn zones_named(&self, name: &DnsName) -> Result<Vec<HostedZone>> {
        let (mut found, mut from_id) = (Vec::new(), None);
        loop {
            let page = self
                .client
                .list_hosted_zones_by_name()
                .dns_name(name.as_str())
                .set_hosted_zone_id(from_id)
                .send()
                .await;
            let page = match page {
                Err(error) if error.code() == Some("AccessDenied") => {
                    return self.zones_named_among_all(name).await;
                }
                page => page.map_err(|error| failure("route53:ListHostedZonesByName", &error))?,
            };
            found.extend(
                page.hosted_zones()
                    .iter()
                    .filter(|zone| is_named(zone.name(), name))
                    .cloned(),
            );
            from_id = page.next_hosted_zone_id().map(str::to_owned);
            if !page.is_truncated()
                || from_id.is_none()
                || !page
                    .next_dns_name()
                    .is_some_and(|next| is_named(next, name))
            {
                return Ok(found);
            }
        }
    }

    /// The role that kops gives a master may list zones only in this way.
    async fn zones_named_among_all(&self, name: &DnsName) -> Result<Vec<HostedZone>> {
        let (mut found, mut zones) = (
            Vec::new(),
            self.client
                .list_hosted_zones()
                .into_paginator()
                .items()
                .send(),
        );
        while let Some(zone) = zones.next().await {
            let zone = zone.map_err(|error| {
                failure("route53:ListHostedZonesByName or ListHostedZones", &error)
            })?;
            found.extend(is_named(zone.name(), name).then_some(zone));
        }
        Ok(found)
    }

    /// Whether our last change to this name has yet to reach all of Route 53's servers.
    pub async fn is_spreading(&self, name: &DnsName) -> Result<bool> {
        let mut pending = self.pending.lock().await;
        let Some(PendingChange { id, last_asked }) = pending.get(name).cloned() else {
            return Ok(false);
        };
        if last_asked.elapsed() < CHANGE_POLL {
            return Ok(true);
        }
        pending
            .values_mut()
            .filter(|other| other.id == id)
            .for_each(|other| other.last_asked = Instant::now());
        let is_pending = match self.client.get_change().id(&id).send().await {
            Ok(reply) => reply
                .change_info()
                .is_some_and(|info| *info.status() == ChangeStatus::Pending),
            Err(error) if error.code() == Some("NoSuchChange") => false,
            Err(error) => return Err(failure("route53:GetChange", &error)),
        };
        pending.retain(|_, other| is_pending || other.id != id);
        Ok(is_pending)
    }
}

/// The writing side of Route 53.
pub struct Route53Writer(Route53);

impl Route53Writer {
    pub fn new(reader: &Route53) -> Self {
        Self(reader.clone())
    }

    /// Gives each name exactly its addresses, in one atomic batch.
    pub async fn change(&self, zone: &str, changes: &[&RecordChange]) -> Result<()> {
        let mut batch = ChangeBatch::builder().comment("kubeboot");
        for RecordChange {
            name,
            addresses,
            found,
        } in changes
        {
            for (kind, is_v4) in [(RrType::A, true), (RrType::Aaaa, false)] {
                let wanted: Vec<_> = addresses
                    .iter()
                    .filter(|address| address.is_ipv4() == is_v4)
                    .copied()
                    .collect();
                let old = found.sets.iter().find(|set| {
                    set.addresses
                        .iter()
                        .any(|address| address.is_ipv4() == is_v4)
                });
                if !wanted.is_empty() {
                    batch = batch.changes(change(
                        ChangeAction::Upsert,
                        name,
                        kind,
                        RECORD_TTL,
                        &wanted,
                    )?);
                } else if let Some(old) = old {
                    // A deletion must repeat the set exactly.
                    batch = batch.changes(change(
                        ChangeAction::Delete,
                        name,
                        kind,
                        old.ttl,
                        &old.addresses,
                    )?);
                }
            }
        }
        let reply = self
            .0
            .client
            .change_resource_record_sets()
            .hosted_zone_id(zone)
            .change_batch(batch.build()?)
            .send()
            .await;
        let reply = reply.map_err(|error| failure("route53:ChangeResourceRecordSets", &error))?;
        if let Some(info) = reply
            .change_info()
            .filter(|info| *info.status() == ChangeStatus::Pending)
        {
            let pending = PendingChange {
                id: info.id().to_owned(),
                last_asked: Instant::now(),
            };
            self.0.pending.lock().await.extend(
                changes
                    .iter()
                    .map(|change| (change.name.clone(), pending.clone())),
            );
        }
        Ok(())
    }
}

fn change(
    action: ChangeAction,
    name: &DnsName,
    kind: RrType,
    ttl: u32,
    addresses: &[IpAddr],
) -> Result<Change> {
    let records = addresses
        .iter()
        .map(|address| ResourceRecord::builder().value(address.to_string()).build());
    let set = ResourceRecordSet::builder()
        .name(format!("{name}."))
        .r#type(kind)
        .ttl(ttl.into());
    let set = set
        .set_resource_records(Some(records.collect::<Result<_, _>>()?))
        .build()?;
    Ok(Change::builder()
        .action(action)
        .resource_record_set(set)
        .build()?)
}
