//! Address records, as every kind of zone gives and takes them.

use std::{collections::BTreeSet, net::IpAddr};

use super::DnsName;

/// Seconds. Short, since a replaced master's peers cannot reach it until their caches expire.
pub const RECORD_TTL: u32 = 10;

/// The A or the AAAA records of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordSet {
    pub ttl: u32,
    pub addresses: Vec<IpAddr>,
}

/// What a zone holds for one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneEntry {
    /// The provider's own name for the zone, such as its domain or its ID.
    pub zone: String,
    pub sets: Vec<RecordSet>,
}

impl ZoneEntry {
    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        self.sets
            .iter()
            .flat_map(|set| &set.addresses)
            .copied()
            .collect()
    }
}

/// Gives a name exactly these addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordChange {
    pub name: DnsName,
    pub addresses: BTreeSet<IpAddr>,
    /// What the zone holds before the change.
    pub found: ZoneEntry,
}
