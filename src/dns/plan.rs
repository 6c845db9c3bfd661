//! Which names to write, and which do not resolve as they should.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    actions::{DnsAction, DnsCondition},
    hosts::{self, Entry, HostsFile},
    wanted::{Addresses, Name, Wanted},
};
use crate::{
    model::{DnsName, RecordChange, ZoneEntry},
    reconcile::Plan,
};

pub const SUBJECT: &str = "dns";

pub type DnsPlan = Plan<DnsAction, DnsCondition>;
pub type Lookups = BTreeMap<DnsName, Result<Addresses, String>>;

pub struct Planned {
    pub plan: DnsPlan,
    /// Our own names that others may look up by now.
    pub published: BTreeSet<DnsName>,
}

/// `--dns hosts`.
pub fn in_hosts_file(wanted: &Wanted, old: Option<HostsFile>) -> Planned {
    let file = old.clone().unwrap_or_default();
    let mut entries = file.entries();
    let present = entries.clone();
    entries.retain(|entry| match wanted.names.iter().find(|name| name.name == entry.name) {
        Some(name) => name.addresses.is_empty(),
        None => !wanted.complete.contains(&entry.owner),
    });
    entries.extend(wanted.known().flat_map(entries_of));

    let mut plan = Plan::default();
    let new = file.with(&entries);
    note_conflicts(wanted, &new, false, &mut plan);
    if new.0 != file.0 {
        plan.act(SUBJECT, DnsAction::WriteHosts { old, new });
    }
    // etcd caches the file for seconds, so its peers' names should be there before it starts.
    let is_written = |name: &Name| entries_of(name).all(|entry| present.contains(&entry));
    let published = wanted
        .known()
        .filter(|own| own.is_ours && wanted.known().filter(|name| name.owner == own.owner).all(is_written));
    conclude(wanted, plan, published.map(|name| name.name.clone()).collect(), &format!("in {}", hosts::PATH))
}

fn entries_of(name: &Name) -> impl Iterator<Item = Entry> {
    name.addresses.iter().map(|address| Entry { owner: name.owner.clone(), name: name.name.clone(), address: *address })
}

/// What the zone holds for one of our names.
#[derive(Clone)]
pub enum InZone {
    Found(ZoneEntry),
    /// As wanted, but not yet on all of the zone's servers.
    #[cfg_attr(not(feature = "aws"), expect(dead_code))]
    Spreading,
    Unkeepable(String),
}

/// `--dns aws-route53` and `rfc2136`; and, with no `zone`, `none`.
pub fn in_zone(
    wanted: &Wanted,
    zone: Option<&BTreeMap<DnsName, InZone>>,
    file: &HostsFile,
    lookups: &Lookups,
) -> Planned {
    let (mut plan, mut published, mut changes) = (DnsPlan::default(), BTreeSet::new(), Vec::new());
    for Name { name, addresses, .. } in wanted.known().filter(|name| name.is_ours) {
        match zone.and_then(|zone| zone.get(name)).cloned() {
            Some(InZone::Found(found)) if found.addresses() != *addresses => {
                changes.push(RecordChange { name: name.clone(), addresses: addresses.clone(), found });
            }
            Some(InZone::Spreading) => plan.note(SUBJECT, DnsCondition::Spreading(name.clone())),
            Some(InZone::Unkeepable(problem)) => {
                plan.note(SUBJECT, DnsCondition::Unkeepable { name: name.clone(), problem })
            }
            Some(InZone::Found(_)) | None => drop(published.insert(name.clone())),
        }
    }
    note_conflicts(wanted, file, true, &mut plan);
    let is_due = |name: &&Name| {
        name.should_resolve && (!name.is_ours || published.contains(&name.name)) && file.mentions(&name.name).is_empty()
    };
    for Name { name, addresses, .. } in wanted.known().filter(is_due) {
        match lookups.get(name).cloned() {
            Some(Ok(found)) if !resolves(&found, addresses) => {
                plan.note(SUBJECT, DnsCondition::Stale { name: name.clone(), wanted: addresses.clone(), found });
            }
            Some(Err(problem)) => plan.note(SUBJECT, DnsCondition::Unchecked { name: name.clone(), problem }),
            _ => {}
        }
    }
    if !changes.is_empty() {
        plan.act(SUBJECT, DnsAction::Publish(changes));
    }
    conclude(wanted, plan, published, if zone.is_some() { "in the zone" } else { "left to someone else" })
}

/// Someone else's zone may give a member an address of the other family too.
fn resolves(found: &Addresses, wanted: &Addresses) -> bool {
    found.iter().filter(|found| wanted.iter().any(|wanted| wanted.is_ipv4() == found.is_ipv4())).eq(wanted)
}

/// `ours_too` counts the lines that `--dns hosts` left behind.
fn note_conflicts(wanted: &Wanted, file: &HostsFile, ours_too: bool, plan: &mut DnsPlan) {
    for Name { name, addresses, .. } in wanted.known() {
        let mut mentions = file.mentions(name).into_iter();
        if let Some(found) = mentions.find(|found| (ours_too || !found.is_ours) && !addresses.contains(&found.address))
        {
            plan.note(
                SUBJECT,
                DnsCondition::Shadowed {
                    name: name.clone(),
                    line: found.line,
                    found: found.address,
                    wanted: addresses.clone(),
                },
            );
        }
    }
}

fn conclude(wanted: &Wanted, mut plan: DnsPlan, published: BTreeSet<DnsName>, place: &str) -> Planned {
    for name in wanted.names.iter().filter(|name| name.is_ours && name.addresses.is_empty()) {
        plan.note(SUBJECT, DnsCondition::NoMasters(name.name.clone()));
    }
    let count = wanted.known().count();
    if plan.actions.is_empty() && plan.conditions.is_empty() && count > 0 {
        plan.note(
            SUBJECT,
            DnsCondition::InPlace(format!("{count} {} {place}", if count == 1 { "name" } else { "names" })),
        );
    }
    Planned { plan, published }
}
