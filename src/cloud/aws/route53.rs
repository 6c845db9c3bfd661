//! Route 53 behind the DNS seam: which hosted zone holds a name, and whether a change has spread.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use kubeboot_cloud_aws::{self as client, AddressSet, RecordEdit, Route53, Route53Writer};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    dns::{Zone, ZoneWriter},
    model::{DnsName, RECORD_TTL, RecordChange, RecordSet, ZoneEntry, join},
};

/// The pause between two questions about one change. The whole account shares an allowance of a
/// few requests a second.
const CHANGE_POLL: Duration = Duration::from_secs(2);

/// The change that last wrote each name, until it is in sync.
///
/// Only the reply to a write gives a change's ID, so the adapter's writer adds to this and its
/// reader removes. Losing it only makes a look-up come early.
type PendingChanges = Arc<Mutex<BTreeMap<DnsName, PendingChange>>>;

/// A change that has yet to reach all of Route 53's servers.
#[derive(Clone)]
struct PendingChange {
    id: String,
    last_asked: Instant,
}

/// The hosted zones that hold kubeboot's names.
pub struct Route53Zone {
    client: Route53,
    zone_name: Option<DnsName>,
    zone_id: Option<String>,
    /// The zone IDs that were found, by the domain at which the search began.
    found_ids: Mutex<BTreeMap<DnsName, String>>,
    pending: PendingChanges,
}

impl Route53Zone {
    pub fn new(client: Route53, zone_name: Option<DnsName>, zone_id: Option<String>) -> Self {
        Self {
            client,
            zone_name,
            zone_id,
            found_ids: Mutex::default(),
            pending: PendingChanges::default(),
        }
    }

    /// The ID of the zone that holds `name`. The inner error says why there is no single one.
    async fn zone_of(&self, name: &DnsName) -> Result<Result<String, String>> {
        if let Some(zone) = &self.zone_name
            && !name.is_within(zone)
        {
            return Ok(Err(format!("it lies outside the zone {zone}")));
        }
        if let Some(id) = &self.zone_id {
            return Ok(Ok(id.clone()));
        }
        let mut found_ids = self.found_ids.lock().await;
        let Some(start) = self.zone_name.clone().or_else(|| name.parent()) else {
            return Ok(Err("no zone can hold it".to_owned()));
        };
        if let Some(id) = found_ids.get(&start) {
            return Ok(Ok(id.clone()));
        }
        let found = self.search_from(start.clone()).await?;
        if let Ok(id) = &found {
            found_ids.insert(start, id.clone());
        }
        Ok(found)
    }

    /// Looks for a zone named `domain` and then, unless the settings name the zone, above it.
    async fn search_from(&self, mut domain: DnsName) -> Result<Result<String, String>> {
        loop {
            let ids = self.ids_of_zones_named(&domain).await?;
            match &ids[..] {
                [] => {}
                [id] => return Ok(Ok(id.clone())),
                _ => {
                    return Ok(Err(format!(
                        "the zones {} are all named {domain}; choose one with --dns-zone-id",
                        join(&ids, ", ")
                    )));
                }
            }
            if let Some(zone) = &self.zone_name {
                return Ok(Err(format!("Route 53 has no hosted zone named {zone}")));
            }
            let Some(parent) = domain.parent() else {
                return Ok(Err("no hosted zone in Route 53 holds it".to_owned()));
            };
            domain = parent;
        }
    }

    async fn ids_of_zones_named(&self, domain: &DnsName) -> Result<Vec<String>> {
        let mut zones = self.client.zones_named(domain.as_str()).await?;
        // Inside a VPC the private zone answers, and a record that it lacks does not exist.
        if zones.iter().any(|zone| zone.is_private) {
            zones.retain(|zone| zone.is_private);
        }
        Ok(zones.into_iter().map(|zone| zone.id).collect())
    }
}

#[async_trait]
impl Zone for Route53Zone {
    async fn read(&self, name: &DnsName) -> Result<Result<ZoneEntry, String>> {
        let zone = match self.zone_of(name).await? {
            Ok(zone) => zone,
            Err(problem) => return Ok(Err(problem)),
        };
        let mut sets = Vec::new();
        for set in self.client.record_sets(&zone, name.as_str()).await? {
            match set {
                client::RecordSet::Cname => return Ok(Err("it is a CNAME".to_owned())),
                client::RecordSet::Routed => {
                    return Ok(Err("it is an alias, or has a routing policy".to_owned()));
                }
                client::RecordSet::Addresses { ttl, addresses } => sets.push(RecordSet {
                    ttl: ttl.unwrap_or(RECORD_TTL),
                    addresses,
                }),
            }
        }
        Ok(Ok(ZoneEntry { zone, sets }))
    }

    async fn is_spreading(&self, name: &DnsName) -> Result<bool> {
        let mut pending = self.pending.lock().await;
        let Some(PendingChange { id, last_asked }) = pending.get(name).cloned() else {
            return Ok(false);
        };
        if last_asked.elapsed() < CHANGE_POLL {
            return Ok(true);
        }
        // One answer serves every name of that change.
        for change in pending.values_mut() {
            if change.id == id {
                change.last_asked = Instant::now();
            }
        }
        let is_pending = self.client.is_pending(&id).await?;
        if !is_pending {
            pending.retain(|_, change| change.id != id);
        }
        Ok(is_pending)
    }

    fn writer(&self) -> Box<dyn ZoneWriter> {
        Box::new(Route53ZoneWriter {
            client: Route53Writer::new(&self.client),
            pending: self.pending.clone(),
        })
    }
}

/// Sends a zone's changes as one batch: Route 53 refuses a second while it works on the first.
struct Route53ZoneWriter {
    client: Route53Writer,
    pending: PendingChanges,
}

#[async_trait]
impl ZoneWriter for Route53ZoneWriter {
    async fn publish(&self, zone: &str, changes: &[&RecordChange]) -> Result<()> {
        let mut edits = Vec::new();
        for change in changes {
            edits.extend(edit_of_family(change, IpAddr::is_ipv4));
            edits.extend(edit_of_family(change, IpAddr::is_ipv6));
        }
        let Some(id) = self.client.change(zone, &edits).await? else {
            return Ok(());
        };
        let sent = PendingChange {
            id,
            last_asked: Instant::now(),
        };
        let mut pending = self.pending.lock().await;
        for change in changes {
            pending.insert(change.name.clone(), sent.clone());
        }
        Ok(())
    }
}

/// What gives the name exactly its addresses of one family. `None` if it has and needs none.
fn edit_of_family(change: &RecordChange, is_of_family: fn(&IpAddr) -> bool) -> Option<RecordEdit> {
    let name = change.name.to_string();
    let all = change.addresses.iter().copied();
    let addresses: Vec<_> = all.filter(is_of_family).collect();
    if !addresses.is_empty() {
        return Some(RecordEdit::Upsert(AddressSet {
            name,
            ttl: RECORD_TTL,
            addresses,
        }));
    }
    let mut sets = change.found.sets.iter();
    let old = sets.find(|set| set.addresses.iter().any(is_of_family))?;
    Some(RecordEdit::Delete(AddressSet {
        name,
        ttl: old.ttl,
        addresses: old.addresses.clone(),
    }))
}
