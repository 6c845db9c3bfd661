//! The two kinds of zone, and what is remembered of one so that an idle node need not ask it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::{
    plan::InZone,
    rfc2136::{NameServer, Updater},
    wanted::{Addresses, WantedName},
};
#[cfg(feature = "aws")]
use crate::cloud::aws::{Route53, Route53Writer};
use crate::model::{DnsName, RecordChange, ZoneEntry};

/// How often the zone is asked again about a name that goes on resolving wrongly in the same way.
const RECHECK: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub enum Zone {
    #[cfg(feature = "aws")]
    Route53(Route53),
    Rfc2136(NameServer),
}

type Lookup = Result<Addresses, String>;

/// The names that were found as wanted. Route 53's request allowance is shared by the whole account.
#[derive(Default)]
pub struct Confirmed(BTreeMap<DnsName, Confirmation>);

struct Confirmation {
    entry: ZoneEntry,
    at: Instant,
    /// What the resolver said then.
    lookup: Option<Lookup>,
}

impl Confirmed {
    pub fn holds(&self, name: &WantedName) -> bool {
        self.0
            .get(&name.name)
            .is_some_and(|known| known.entry.addresses() == name.addresses)
    }

    /// Asks the zone only if the name is not confirmed, or `lookup` gives new cause for doubt.
    pub async fn read(
        &mut self,
        zone: &Zone,
        name: &WantedName,
        lookup: Option<&Lookup>,
    ) -> Result<InZone> {
        let is_confirmed = self.holds(name);
        if let Some(known) = self.0.get_mut(&name.name).filter(|_| is_confirmed) {
            let agrees = lookup.is_some_and(|found| found.as_ref() == Ok(&name.addresses));
            if agrees || (known.lookup.as_ref() == lookup && known.at.elapsed() < RECHECK) {
                known.lookup = lookup.cloned();
                return Ok(InZone::Found(known.entry.clone()));
            }
        }
        self.0.remove(&name.name);
        let found = match zone {
            #[cfg(feature = "aws")]
            Zone::Route53(route53) if route53.is_spreading(&name.name).await? => {
                return Ok(InZone::Spreading);
            }
            #[cfg(feature = "aws")]
            Zone::Route53(route53) => route53.read(&name.name).await?,
            Zone::Rfc2136(server) => server.read(&name.name).await?,
        };
        if let Some(entry) = found
            .as_ref()
            .ok()
            .filter(|entry| entry.addresses() == name.addresses)
        {
            self.0.insert(
                name.name.clone(),
                Confirmation {
                    entry: entry.clone(),
                    at: Instant::now(),
                    lookup: lookup.cloned(),
                },
            );
        }
        Ok(found.map_or_else(InZone::Unkeepable, InZone::Found))
    }
}

pub enum ZoneWriter {
    #[cfg(feature = "aws")]
    Route53(Route53Writer),
    Rfc2136(Updater),
}

impl ZoneWriter {
    pub fn new(zone: &Zone) -> Self {
        match zone {
            #[cfg(feature = "aws")]
            Zone::Route53(route53) => Self::Route53(Route53Writer::new(route53)),
            Zone::Rfc2136(server) => Self::Rfc2136(Updater(server.clone())),
        }
    }

    pub async fn publish(&self, changes: &[RecordChange]) -> Result<()> {
        let mut by_zone: BTreeMap<&str, Vec<&RecordChange>> = BTreeMap::new();
        for change in changes {
            by_zone.entry(&change.found.zone).or_default().push(change);
        }
        // One that is refused holds up no other.
        let mut outcome = Ok(());
        for changes in by_zone.into_values() {
            match self {
                #[cfg(feature = "aws")]
                Self::Route53(writer) => {
                    outcome = outcome.and(writer.change(&changes[0].found.zone, &changes).await)
                }
                Self::Rfc2136(updater) => {
                    for change in changes {
                        outcome = outcome.and(updater.update(change).await);
                    }
                }
            }
        }
        outcome
    }
}
