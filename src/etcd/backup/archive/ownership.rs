//! Which of the backups in a store are a cluster's own.
//!
//! A backup names its cluster, and gives etcd's cluster ID. Older ones give only the ID, and
//! etcd-manager's neither.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    BackupName, Catalog,
    catalog::{Claim, SKEW},
    details::RecordLabel,
    stream::Base,
};

/// Whose backups are wanted.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// Everyone's, for a listing on a machine that knows of no cluster.
    All,
    /// This cluster's. It has no lineage while its disks are blank.
    Own {
        name: String,
        lineage: Option<Lineage>,
    },
    /// Those of the cluster that the operator has named, by its name or by its etcd cluster ID.
    Source(String),
}

/// The etcd cluster IDs that a cluster has had.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage {
    /// The one that has a quorum.
    pub current: Option<String>,
    /// That one, and those that it was restored over.
    pub ids: BTreeSet<String>,
    /// A time at which the current one was seen to serve.
    pub serving_at: Option<Timestamp>,
}

/// The label of each backup that has a record, or why that cannot be read.
pub(super) type Labels = BTreeMap<BackupName, Result<RecordLabel, String>>;
/// The labels that could be read.
type KnownLabels<'a> = BTreeMap<BackupName, &'a RecordLabel>;

/// Moves every entry that is outside `scope` from `catalog.entries` to `catalog.others`.
pub(super) fn divide(catalog: &mut Catalog, labels: &Labels, scope: &Scope, now: Timestamp) {
    let known: KnownLabels = labels
        .iter()
        .filter_map(|(name, label)| Some((*name, label.as_ref().ok()?)))
        .collect();
    let mut claims = match scope {
        Scope::All => BTreeMap::new(),
        Scope::Own { name, lineage } => claims_of_others(&known, name, lineage.as_ref(), now),
        Scope::Source(source) => claims_beside(&known, source),
    };
    let is_shared = !claims.is_empty();
    // The mark of a bootstrap names no cluster, so in a shared store it may be another's.
    catalog.cluster_was_created &= !is_shared;

    for (name, mut entry) in std::mem::take(&mut catalog.entries) {
        let label = known.get(&name);
        entry.keys = label.and_then(|label| label.keys);
        entry.base = label.and_then(|label| Base::of(name, label));
        entry.fingerprint = label.and_then(|label| Some(label.encryption.as_ref()?.fingerprint));
        let is_anonymous = label.is_none_or(|label| label.cluster_id.is_none());
        let claim = match (labels.get(&name), claims.remove(&name)) {
            (Some(Err(why)), _) => Some(Claim::Unreadable(why.clone())),
            (_, Some(claim)) => Some(claim),
            _ if is_anonymous && (is_shared || matches!(scope, Scope::Source(_))) => {
                Some(Claim::Unnamed)
            }
            _ => None,
        };
        match claim {
            Some(claim) => {
                catalog.others.insert(name, (entry, claim));
            }
            None => {
                catalog.entries.insert(name, entry);
            }
        }
    }
    catalog.doubt = doubt_about_latest(catalog, &known, scope);
}

/// The claims on all backups that are not of the cluster `source`.
fn claims_beside(known: &KnownLabels, source: &str) -> BTreeMap<BackupName, Claim> {
    let mut claims = BTreeMap::new();
    for (name, label) in known {
        if label.cluster_name.as_deref() != Some(source)
            && label.cluster_id.as_deref() != Some(source)
        {
            let owner = label.cluster_name.clone();
            claims.insert(*name, owner.map_or(Claim::Unnamed, Claim::Cluster));
        }
    }
    claims
}

/// The claims on all backups that name another cluster, or have an etcd cluster ID that is not
/// ours.
fn claims_of_others(
    known: &KnownLabels,
    our_name: &str,
    lineage: Option<&Lineage>,
    now: Timestamp,
) -> BTreeMap<BackupName, Claim> {
    let our_ids = lineage.map(|lineage| own_ids(known, our_name, lineage, now));
    let names = names_by_id(known, our_name, lineage);
    let mut claims = BTreeMap::new();
    for (backup, label) in known {
        let id = label.cluster_id.as_deref();
        let name = label
            .cluster_name
            .as_deref()
            .or_else(|| names.get(id?).copied());
        if let Some(other) = name.filter(|name| *name != our_name) {
            claims.insert(*backup, Claim::Cluster(other.to_owned()));
        } else if let Some(id) = id
            && let Some(our_ids) = &our_ids
            && !our_ids.contains(id)
        {
            let claim = if label.cluster_name.is_some() {
                Claim::Namesake(id.to_owned())
            } else {
                Claim::Unnamed
            };
            claims.insert(*backup, claim);
        }
    }
    claims
}

/// The name that goes with each etcd cluster ID, for the backups that give only the ID. Ours wins
/// where two do.
fn names_by_id<'a>(
    known: &KnownLabels<'a>,
    our_name: &'a str,
    lineage: Option<&'a Lineage>,
) -> BTreeMap<&'a str, &'a str> {
    let mut names = BTreeMap::new();
    if let Some(id) = lineage.and_then(|lineage| lineage.current.as_deref()) {
        names.insert(id, our_name);
    }
    for label in known.values() {
        let Some(name) = label.cluster_name.as_deref() else {
            continue;
        };
        for id in label.cluster_id.iter().chain(&label.supersedes) {
            if name == our_name || !names.contains_key(id.as_str()) {
                names.insert(id.as_str(), name);
            }
        }
    }
    names
}

/// The etcd cluster IDs whose backups are this cluster's.
fn own_ids(
    known: &KnownLabels,
    our_name: &str,
    lineage: &Lineage,
    now: Timestamp,
) -> BTreeSet<String> {
    let mut ids = lineage.ids.clone();
    // A cluster that was restored onto blank disks knows its earlier IDs only from the backups.
    for label in known.values().rev() {
        let is_in_lineage = label.cluster_id.as_ref().is_some_and(|id| ids.contains(id));
        if is_in_lineage && label.cluster_name.as_deref() == Some(our_name) {
            ids.extend(label.supersedes.iter().cloned());
        }
    }
    let Some(current) = &lineage.current else {
        return ids;
    };
    let first_backup = known
        .iter()
        .find(|(_, label)| label.cluster_id.as_ref() == Some(current));
    let first_backup = first_backup.map(|(name, _)| name.time);
    let Some(began) = first_backup.into_iter().chain(lineage.serving_at).min() else {
        return ids;
    };
    // An earlier cluster that still takes backups was copied and not replaced, so they stay its
    // own.
    for (name, label) in known {
        let is_later = name.time.duration_since(began) > SKEW && !name.is_future(now);
        if is_later
            && let Some(id) = &label.cluster_id
            && id != current
        {
            ids.remove(id);
        }
    }
    ids
}

/// Why the newest of `catalog.entries` may not be the backup that the operator means by `latest`.
fn doubt_about_latest(catalog: &Catalog, known: &KnownLabels, scope: &Scope) -> Option<String> {
    let newest = catalog.newest().map(|(name, _)| name);
    let lineage = match scope {
        Scope::Own { lineage, .. } => lineage.as_ref(),
        Scope::All | Scope::Source(_) => None,
    };
    for (name, claim) in catalog
        .whole_others()
        .filter(|(name, _)| Some(*name) > newest)
    {
        let supersedes = known.get(&name).map_or(&[][..], |label| &label.supersedes);
        let is_successor =
            lineage.is_some_and(|lineage| supersedes.iter().any(|id| lineage.ids.contains(id)));
        match claim {
            Claim::Unreadable(why) => {
                return Some(format!(
                    "the record of backup {name} cannot be read ({why})"
                ));
            }
            Claim::Namesake(id) if is_successor => {
                return Some(format!(
                    "backup {name} is of etcd cluster {id}, which was restored from this one"
                ));
            }
            _ => {}
        }
    }
    if lineage.is_some() {
        return None;
    }
    if let Some(id) = unvouched_newest(catalog, known) {
        return Some(format!(
            "the newest backup names no cluster, and its etcd cluster {id} may be another's"
        ));
    }
    // One cluster's IDs follow each other. Those of two clusters take turns.
    let mut ids: Vec<_> = catalog
        .whole()
        .filter_map(|(name, _)| known.get(&name)?.cluster_id.as_deref())
        .collect();
    ids.dedup();
    let last = ids.pop()?;
    if !ids.contains(&last) {
        return None;
    }
    let other = ids.last()?;
    Some(format!(
        "etcd clusters {other} and {last} have both been taking backups"
    ))
}

/// The etcd cluster ID of the newest backup, if others name the cluster and none of those goes with
/// that ID.
fn unvouched_newest<'a>(catalog: &Catalog, known: &KnownLabels<'a>) -> Option<&'a String> {
    let newest = known
        .get(&catalog.newest()?.0)
        .filter(|label| label.cluster_name.is_none())?;
    let id = newest.cluster_id.as_ref()?;
    let labels = catalog.whole().filter_map(|(name, _)| known.get(&name));
    let named: Vec<_> = labels
        .filter(|label| label.cluster_name.is_some())
        .collect();
    let is_vouched_for = named
        .iter()
        .any(|label| label.cluster_id.as_ref() == Some(id));
    (!named.is_empty() && !is_vouched_for).then_some(id)
}

#[cfg(test)]
#[path = "ownership_tests.rs"]
mod tests;
