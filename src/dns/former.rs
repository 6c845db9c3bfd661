//! Deleting the records of former members from a zone.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    actions::{DnsAction, DnsCondition},
    plan::DnsPlan,
    zone::Zone,
};
use crate::{
    model::{DnsName, RECORD_TTL, RecordChange, ZoneEntry},
    reconcile::Subject,
};

/// The former members' names under which the zone was found to hold nothing of ours. They are not
/// read again, so a new machine that takes such a name is not fought with.
#[derive(Default)]
pub struct Cleared(BTreeSet<DnsName>);

impl Cleared {
    /// Adds the deletions to `plan`, last, so that they hold up no name that is in use.
    pub async fn plan(
        &mut self,
        zone: &dyn Zone,
        former: &BTreeMap<DnsName, Option<IpAddr>>,
        plan: &mut DnsPlan,
    ) {
        self.0.retain(|name| former.contains_key(name));
        let mut deletions = Vec::new();
        for (name, address) in former {
            if self.0.contains(name) {
                continue;
            }
            match zone.read(name).await {
                Ok(Ok(found)) if is_ours(&found, *address) => deletions.push(RecordChange {
                    name: name.clone(),
                    addresses: BTreeSet::new(),
                    found,
                }),
                Ok(_) => {
                    self.0.insert(name.clone());
                }
                Err(error) => {
                    let problem = format!("cannot look for the record of {name}: {error:#}");
                    plan.note(Subject::Dns, DnsCondition::ZoneUnreadable(problem));
                }
            }
        }
        if !deletions.is_empty() {
            plan.act(Subject::Dns, DnsAction::Delete(deletions));
        }
    }
}

/// Whether this is what the member's agent would have written: one address, with kubeboot's TTL.
fn is_ours(found: &ZoneEntry, last_address: Option<IpAddr>) -> bool {
    let [set] = &found.sets[..] else {
        return false;
    };
    let [address] = set.addresses[..] else {
        return false;
    };
    set.ttl == RECORD_TTL && last_address.is_none_or(|last| last == address)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::RecordSet;

    #[test]
    fn only_a_record_that_the_member_could_have_written_is_deleted() {
        let (own, other): (IpAddr, IpAddr) = ([10, 0, 0, 3].into(), [10, 0, 0, 9].into());
        for (sets, last_address, expected) in [
            (vec![(10, vec![own])], Some(own), true),
            (vec![(10, vec![own])], None, true),
            (vec![(10, vec![other])], Some(own), false),
            (vec![(300, vec![own])], Some(own), false),
            (vec![(10, vec![own, other])], None, false),
            (vec![(10, vec![own]), (10, vec![other])], None, false),
            (vec![], None, false),
        ] {
            let as_set = |(ttl, addresses)| RecordSet { ttl, addresses };
            let found = ZoneEntry {
                zone: "x".to_owned(),
                sets: sets.into_iter().map(as_set).collect(),
            };
            assert_eq!(is_ours(&found, last_address), expected, "{found:?}");
        }
    }
}
