//! Which names to write, and which do not resolve as they should.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    actions::{DnsAction, DnsCondition},
    etcd_hosts::Detached,
    hosts::{self, HostsEntry, HostsFile},
    wanted::{Addresses, Wanted, WantedName},
};
use crate::{
    model::{DnsName, RecordChange, ZoneEntry},
    reconcile::{Plan, Subject},
};

pub type DnsPlan = Plan<DnsAction, DnsCondition>;
pub type Lookups = BTreeMap<DnsName, Result<Addresses, String>>;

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
    /// For when /etc/hosts is to stay as it is.
    pub fn refresh_copy(&self) -> Option<DnsAction> {
        let copy = self.etcd_copy.as_ref()?;
        let hosts = self.hosts.clone().unwrap_or_default();
        (copy.0 != hosts.0).then_some(DnsAction::CopyHosts(hosts))
    }
}

pub struct NamesPlan {
    pub plan: DnsPlan,
    /// Our own names that others may look up by now.
    pub published: BTreeSet<DnsName>,
}

/// `--dns hosts`.
pub fn in_hosts_file(wanted: &Wanted, files: &HostsFiles) -> NamesPlan {
    let file = files.hosts.clone().unwrap_or_default();
    let in_file = file.entries();
    let in_copy = files
        .etcd_copy
        .as_ref()
        .map_or_else(|| in_file.clone(), HostsFile::entries);
    let mut entries = in_file.clone();
    entries.retain(
        |entry| match wanted.names.iter().find(|name| name.name == entry.name) {
            Some(name) => name.addresses.is_empty(),
            None => !wanted.complete.contains(&entry.owner),
        },
    );
    entries.extend(wanted.known().flat_map(entries_of));
    // A new /etc/hosts may lack our block. The copy still knows the addresses that nobody can tell us just now.
    for name in wanted.names.iter().filter(|name| name.addresses.is_empty()) {
        if !in_file.iter().any(|entry| entry.name == name.name) {
            entries.extend(
                in_copy
                    .iter()
                    .filter(|entry| entry.name == name.name)
                    .cloned(),
            );
        }
    }

    let mut plan = Plan::default();
    let new = file.with(&entries);
    note_conflicts(wanted, &new, false, &mut plan);
    note_detached(wanted, files, &mut plan);
    if new.0 != file.0 {
        plan.act(
            Subject::Dns,
            DnsAction::WriteHosts {
                old: files.hosts.clone(),
                new,
                with_copy: files.etcd_copy.is_some(),
            },
        );
    } else if let Some(copy) = files.refresh_copy() {
        plan.act(Subject::Dns, copy);
    }
    // etcd caches the file for seconds, so its peers' names should be there before it starts.
    let is_written = |name: &WantedName| {
        entries_of(name).all(|entry| in_file.contains(&entry) && in_copy.contains(&entry))
    };
    let published = wanted.known().filter(|own| {
        own.is_ours
            && wanted
                .known()
                .filter(|name| name.owner == own.owner)
                .all(is_written)
    });
    conclude(
        wanted,
        plan,
        published.map(|name| name.name.clone()).collect(),
        &format!("in {}", hosts::PATH),
    )
}

fn entries_of(name: &WantedName) -> impl Iterator<Item = HostsEntry> {
    name.addresses.iter().map(|address| HostsEntry {
        owner: name.owner.clone(),
        name: name.name.clone(),
        address: *address,
    })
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
    files: &HostsFiles,
    lookups: &Lookups,
) -> NamesPlan {
    let file = &files.hosts.clone().unwrap_or_default();
    let (mut plan, mut published, mut changes) = (DnsPlan::default(), BTreeSet::new(), Vec::new());
    for WantedName {
        name, addresses, ..
    } in wanted.known().filter(|name| name.is_ours)
    {
        match zone.and_then(|zone| zone.get(name)).cloned() {
            Some(InZone::Found(found)) if found.addresses() != *addresses => {
                changes.push(RecordChange {
                    name: name.clone(),
                    addresses: addresses.clone(),
                    found,
                });
            }
            Some(InZone::Spreading) => {
                plan.note(Subject::Dns, DnsCondition::Spreading(name.clone()))
            }
            Some(InZone::Unkeepable(problem)) => plan.note(
                Subject::Dns,
                DnsCondition::Unkeepable {
                    name: name.clone(),
                    problem,
                },
            ),
            Some(InZone::Found(_)) | None => drop(published.insert(name.clone())),
        }
    }
    note_conflicts(wanted, file, true, &mut plan);
    note_detached(wanted, files, &mut plan);
    let is_due = |name: &&WantedName| {
        name.should_resolve
            && (!name.is_ours || published.contains(&name.name))
            && file.mentions(&name.name).is_empty()
    };
    for WantedName {
        name, addresses, ..
    } in wanted.known().filter(is_due)
    {
        match lookups.get(name).cloned() {
            Some(Ok(found)) if !resolves(&found, addresses) => {
                plan.note(
                    Subject::Dns,
                    DnsCondition::Stale {
                        name: name.clone(),
                        wanted: addresses.clone(),
                        found,
                    },
                );
            }
            Some(Err(problem)) => plan.note(
                Subject::Dns,
                DnsCondition::Unchecked {
                    name: name.clone(),
                    problem,
                },
            ),
            _ => {}
        }
    }
    if let Some(copy) = files.refresh_copy() {
        plan.act(Subject::Dns, copy);
    }
    if !changes.is_empty() {
        plan.act(Subject::Dns, DnsAction::Publish(changes));
    }
    conclude(
        wanted,
        plan,
        published,
        if zone.is_some() {
            "in the zone"
        } else {
            "left to someone else"
        },
    )
}

/// Someone else's zone may give a member an address of the other family too.
fn resolves(found: &Addresses, wanted: &Addresses) -> bool {
    found
        .iter()
        .filter(|found| {
            wanted
                .iter()
                .any(|wanted| wanted.is_ipv4() == found.is_ipv4())
        })
        .eq(wanted)
}

/// `ours_too` counts the lines that `--dns hosts` left behind.
fn note_conflicts(wanted: &Wanted, file: &HostsFile, ours_too: bool, plan: &mut DnsPlan) {
    for WantedName {
        name, addresses, ..
    } in wanted.known()
    {
        let mut mentions = file.mentions(name).into_iter();
        if let Some(found) = mentions
            .find(|found| (ours_too || !found.is_ours) && !addresses.contains(&found.address))
        {
            plan.note(
                Subject::Dns,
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

/// An etcd with no peer looks up no name.
fn note_detached(wanted: &Wanted, files: &HostsFiles, plan: &mut DnsPlan) {
    for etcd in &files.detached {
        if wanted
            .names
            .iter()
            .any(|name| name.owner == etcd.key.as_str() && !name.is_ours)
        {
            plan.note(Subject::Dns, DnsCondition::Detached(etcd.clone()));
        }
    }
}

fn conclude(
    wanted: &Wanted,
    mut plan: DnsPlan,
    published: BTreeSet<DnsName>,
    place: &str,
) -> NamesPlan {
    for name in wanted
        .names
        .iter()
        .filter(|name| name.is_ours && name.addresses.is_empty())
    {
        plan.note(Subject::Dns, DnsCondition::NoMasters(name.name.clone()));
    }
    let count = wanted.known().count();
    if plan.actions.is_empty() && plan.conditions.is_empty() && count > 0 {
        plan.note(
            Subject::Dns,
            DnsCondition::InPlace(format!(
                "{count} {} {place}",
                if count == 1 { "name" } else { "names" }
            )),
        );
    }
    NamesPlan { plan, published }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{MemberNames, PeerName};

    #[test]
    fn a_peer_whose_address_is_unknown_keeps_its_line_when_the_hosts_file_is_replaced() {
        let peers = [(
            "etcd-b.x".parse().unwrap(),
            PeerName {
                address: None,
                published: true,
            },
        )]
        .into();
        let names = MemberNames {
            own: ("etcd-a.x".parse().unwrap(), [10, 0, 0, 1].into()),
            peers,
            complete: true,
        };
        let wanted = Wanted::new(&[("main".parse().unwrap(), names)].into(), None, [].into());
        let files = HostsFiles {
            hosts: Some(HostsFile(b"127.0.0.1 localhost\n".to_vec())),
            etcd_copy: Some(HostsFile(b"10.0.0.2 etcd-b.x # kubeboot:main\n".to_vec())),
            detached: Vec::new(),
        };

        let actions = in_hosts_file(&wanted, &files).plan.actions;
        let [
            (
                _,
                DnsAction::WriteHosts {
                    new,
                    with_copy: true,
                    ..
                },
            ),
        ] = &actions[..]
        else {
            panic!("no single write")
        };
        let addresses: Vec<_> = new
            .entries()
            .iter()
            .map(|entry| entry.address.to_string())
            .collect();
        assert_eq!(addresses, ["10.0.0.1", "10.0.0.2"]);
    }
}
