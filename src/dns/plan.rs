//! Which names to write, and which do not resolve as they should. Nothing here does I/O or reads a
//! clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    actions::{DnsAction, DnsCondition},
    etcd_hosts::Detached,
    hosts::{self, HostsEntry, HostsFile, Mention},
    wanted::{Addresses, Wanted, WantedName},
};
use crate::{
    model::{DnsName, RecordChange, ZoneEntry},
    reconcile::{Plan, Subject},
};

/// One pass of the DNS loop.
pub type DnsPlan = Plan<DnsAction, DnsCondition>;
/// What the resolver gave for a name, or why it could not be asked.
pub type Lookup = Result<Addresses, String>;
/// The names that were looked up in this pass.
pub type Lookups = BTreeMap<DnsName, Lookup>;

/// The hosts files as they are now.
#[derive(Default)]
pub struct HostsFiles {
    /// `None` if there is no /etc/hosts.
    pub hosts: Option<HostsFile>,
    /// `None` on a node that runs no etcd.
    pub etcd_copy: Option<HostsFile>,
    pub detached: Vec<Detached>,
}

impl HostsFiles {
    /// Brings etcd's copy up to date, for when /etc/hosts is to stay as it is.
    pub fn refresh_copy(&self) -> Option<DnsAction> {
        let copy = self.etcd_copy.as_ref()?;
        let hosts = self.hosts.clone().unwrap_or_default();
        (copy.0 != hosts.0).then_some(DnsAction::CopyHosts(hosts))
    }
}

/// What the zone holds for one of our names.
#[derive(Clone)]
pub enum InZone {
    Found(ZoneEntry),
    /// As wanted, but not yet on all of the zone's servers.
    Spreading,
    /// kubeboot cannot keep it, for this reason.
    Unkeepable(String),
}

/// What to do, and what etcd is told meanwhile.
pub struct NamesPlan {
    pub plan: DnsPlan,
    /// Our own names that others may look up by now.
    pub published: BTreeSet<DnsName>,
}

/// The plan for `--dns hosts`.
pub fn in_hosts_file(wanted: &Wanted, files: &HostsFiles) -> NamesPlan {
    let file = files.hosts.clone().unwrap_or_default();
    let in_file = file.entries();
    let in_copy = match &files.etcd_copy {
        Some(copy) => copy.entries(),
        None => in_file.clone(),
    };
    let new = file.with(&wanted_entries(wanted, &in_file, &in_copy));

    let mut plan = Plan::default();
    note_shadowed(wanted, &new, |mention| !mention.is_ours, &mut plan);
    note_detached(wanted, files, &mut plan);
    if new.0 != file.0 {
        let write = DnsAction::WriteHosts {
            old: files.hosts.clone(),
            new,
            with_copy: files.etcd_copy.is_some(),
        };
        plan.act(Subject::Dns, write);
    } else if let Some(copy) = files.refresh_copy() {
        plan.act(Subject::Dns, copy);
    }

    // etcd caches the file for seconds, so its peers' names should be there before it starts.
    let in_both = &in_file & &in_copy;
    let mut published = BTreeSet::new();
    for own in wanted.known().filter(|name| name.is_ours) {
        let of_owner = wanted.known().filter(|name| name.owner == own.owner);
        let mut needed = of_owner.flat_map(entries_of);
        if needed.all(|entry| in_both.contains(&entry)) {
            published.insert(own.name.clone());
        }
    }
    conclude(wanted, plan, published, &format!("in {}", hosts::PATH))
}

/// The lines that our block should have. A name whose address is unknown keeps those that it has.
fn wanted_entries(
    wanted: &Wanted,
    in_file: &BTreeSet<HostsEntry>,
    in_copy: &BTreeSet<HostsEntry>,
) -> BTreeSet<HostsEntry> {
    let mut entries: BTreeSet<_> = wanted.known().flat_map(entries_of).collect();
    for entry in in_file {
        let keep = match wanted.names.iter().find(|name| name.name == entry.name) {
            Some(name) => name.addresses.is_empty(),
            None => !wanted.complete.contains(&entry.owner),
        };
        if keep {
            entries.insert(entry.clone());
        }
    }
    // A new /etc/hosts may lack our block. The copy still has the addresses that are unknown now.
    for name in wanted.unknown() {
        let is_for_name = |entry: &&HostsEntry| entry.name == name.name;
        if !in_file.iter().any(|entry| is_for_name(&entry)) {
            entries.extend(in_copy.iter().filter(is_for_name).cloned());
        }
    }
    entries
}

fn entries_of(name: &WantedName) -> impl Iterator<Item = HostsEntry> {
    name.addresses.iter().map(|address| HostsEntry {
        owner: name.owner.clone(),
        name: name.name.clone(),
        address: *address,
    })
}

/// The plan for a provider of zones or, with no `zone`, for `--dns none`.
pub fn in_zone(
    wanted: &Wanted,
    zone: Option<&BTreeMap<DnsName, InZone>>,
    files: &HostsFiles,
    lookups: &Lookups,
) -> NamesPlan {
    let mut plan = DnsPlan::default();
    let mut published = BTreeSet::new();
    let mut changes = Vec::new();
    for own in wanted.known().filter(|name| name.is_ours) {
        let name = own.name.clone();
        match zone.and_then(|zone| zone.get(&name)).cloned() {
            Some(InZone::Found(found)) if found.addresses() != own.addresses => {
                changes.push(RecordChange {
                    name,
                    addresses: own.addresses.clone(),
                    found,
                });
            }
            Some(InZone::Spreading) => plan.note(Subject::Dns, DnsCondition::Spreading(name)),
            Some(InZone::Unkeepable(problem)) => {
                plan.note(Subject::Dns, DnsCondition::Unkeepable { name, problem });
            }
            Some(InZone::Found(_)) | None => {
                published.insert(name);
            }
        }
    }

    let file = files.hosts.clone().unwrap_or_default();
    // Lines that `--dns hosts` left behind shadow the zone too.
    note_shadowed(wanted, &file, |_| true, &mut plan);
    note_detached(wanted, files, &mut plan);
    for name in wanted.known() {
        let is_due = name.should_resolve && (!name.is_ours || published.contains(&name.name));
        if is_due
            && file.mentions(&name.name).is_empty()
            && let Some(lookup) = lookups.get(&name.name)
            && let Some(condition) = check_lookup(name, lookup)
        {
            plan.note(Subject::Dns, condition);
        }
    }

    if let Some(copy) = files.refresh_copy() {
        plan.act(Subject::Dns, copy);
    }
    if !changes.is_empty() {
        plan.act(Subject::Dns, DnsAction::Publish(changes));
    }
    let place = match zone {
        Some(_) => "in the zone",
        None => "left to someone else",
    };
    conclude(wanted, plan, published, place)
}

fn check_lookup(name: &WantedName, lookup: &Lookup) -> Option<DnsCondition> {
    match lookup {
        Ok(found) if resolves(found, &name.addresses) => None,
        Ok(found) => Some(DnsCondition::Stale {
            name: name.name.clone(),
            wanted: name.addresses.clone(),
            found: found.clone(),
        }),
        Err(problem) => Some(DnsCondition::Unchecked {
            name: name.name.clone(),
            problem: problem.clone(),
        }),
    }
}

/// Someone else's zone may give a member an address of the other family too.
fn resolves(found: &Addresses, wanted: &Addresses) -> bool {
    let is_of_wanted_family =
        |address: &&IpAddr| wanted.iter().any(|own| own.is_ipv4() == address.is_ipv4());
    found.iter().filter(is_of_wanted_family).eq(wanted)
}

/// Notes each name's first line that `counts`, and that gives it an address which is not wanted.
fn note_shadowed(
    wanted: &Wanted,
    file: &HostsFile,
    counts: fn(&Mention) -> bool,
    plan: &mut DnsPlan,
) {
    for name in wanted.known() {
        let mut mentions = file.mentions(&name.name).into_iter().filter(counts);
        if let Some(found) = mentions.find(|found| !name.addresses.contains(&found.address)) {
            let condition = DnsCondition::Shadowed {
                name: name.name.clone(),
                line: found.line,
                found: found.address,
                wanted: name.addresses.clone(),
            };
            plan.note(Subject::Dns, condition);
        }
    }
}

fn note_detached(wanted: &Wanted, files: &HostsFiles, plan: &mut DnsPlan) {
    for etcd in &files.detached {
        // An etcd with no peer looks up no name.
        let is_peer = |name: &WantedName| name.owner == etcd.key.as_str() && !name.is_ours;
        if wanted.names.iter().any(is_peer) {
            plan.note(Subject::Dns, DnsCondition::Detached(etcd.clone()));
        }
    }
}

/// Notes our names that have no address yet or, if nothing is amiss, that all are in `place`.
fn conclude(
    wanted: &Wanted,
    mut plan: DnsPlan,
    published: BTreeSet<DnsName>,
    place: &str,
) -> NamesPlan {
    for name in wanted.unknown().filter(|name| name.is_ours) {
        plan.note(Subject::Dns, DnsCondition::NoMasters(name.name.clone()));
    }
    let count = wanted.known().count();
    if plan.actions.is_empty() && plan.conditions.is_empty() && count > 0 {
        let noun = if count == 1 { "name" } else { "names" };
        let summary = format!("{count} {noun} {place}");
        plan.note(Subject::Dns, DnsCondition::InPlace(summary));
    }
    NamesPlan { plan, published }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
