//! What is remembered of a zone, so that an idle node need not ask it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::{
    plan::{InZone, Lookup},
    wanted::WantedName,
    zone::Zone,
};
use crate::model::{DnsName, ZoneEntry};

/// How often the zone is asked again about a name that goes on resolving wrongly in the same way.
const RECHECK: Duration = Duration::from_secs(300);

/// The names that were found as wanted. A whole account may share a provider's allowance of
/// requests.
#[derive(Default)]
pub struct Confirmed(BTreeMap<DnsName, Confirmation>);

/// One answer from the zone that was as wanted.
struct Confirmation {
    entry: ZoneEntry,
    at: Instant,
    /// What the resolver said last.
    lookup: Option<Lookup>,
}

impl Confirmed {
    /// Whether the zone was last found to have exactly the addresses that are wanted now.
    pub fn holds(&self, name: &WantedName) -> bool {
        self.0
            .get(&name.name)
            .is_some_and(|known| known.entry.addresses() == name.addresses)
    }

    /// Asks the zone only if the name is not confirmed, or `lookup` gives new cause for doubt.
    pub async fn read(
        &mut self,
        zone: &dyn Zone,
        name: &WantedName,
        lookup: Option<&Lookup>,
    ) -> Result<InZone> {
        if self.holds(name)
            && let Some(known) = self.0.get_mut(&name.name)
        {
            let agrees = lookup.is_some_and(|found| found.as_ref() == Ok(&name.addresses));
            let is_unchanged = known.lookup.as_ref() == lookup && known.at.elapsed() < RECHECK;
            if agrees || is_unchanged {
                known.lookup = lookup.cloned();
                return Ok(InZone::Found(known.entry.clone()));
            }
        }
        self.0.remove(&name.name);
        if zone.is_spreading(&name.name).await? {
            return Ok(InZone::Spreading);
        }
        let entry = match zone.read(&name.name).await? {
            Ok(entry) => entry,
            Err(problem) => return Ok(InZone::Unkeepable(problem)),
        };
        if entry.addresses() == name.addresses {
            let confirmation = Confirmation {
                entry: entry.clone(),
                at: Instant::now(),
                lookup: lookup.cloned(),
            };
            self.0.insert(name.name.clone(), confirmation);
        }
        Ok(InZone::Found(entry))
    }
}
