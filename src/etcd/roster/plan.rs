//! Which etcd members this node runs, from the volumes' tags and specs.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    observe::{Contents, Stored},
    spec::spec_text,
};
use crate::{
    config::no_ports,
    etcd::{layout::Layout, subject},
    host::FileEdit,
    model::{ClusterKey, HostPath, MemberName, Mount, Ports, Seat, VolumeId, join},
    reconcile::{Assessment, Condition, Plan},
};

#[derive(Debug, thiserror::Error)]
pub enum RosterCondition {
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    BadSpec(String),
    #[error("{path} is not read, since a spec must be named {key}.yaml")]
    Misnamed { key: ClusterKey, path: HostPath },
    #[error("{path} is ignored: the spec is {key}.yaml beside it")]
    Shadowed { key: ClusterKey, path: HostPath },
    #[error("it has no k8s.io/etcd/<key> tag and holds no spec, so no etcd runs on it")]
    NoSpec,
    #[error("the tag k8s.io/etcd/{key} of volume {volume} names member {tagged}, but the volume holds member {stored}")]
    OtherMember { key: ClusterKey, volume: VolumeId, tagged: MemberName, stored: MemberName },
    #[error("volume {volume} is tagged for this cluster, but holds a member of etcd cluster {held} instead")]
    OtherCluster { volume: VolumeId, held: ClusterKey },
    #[error("not founding a cluster on volume {volume}: it holds {found}")]
    Foreign { volume: VolumeId, found: String },
    #[error("volumes {} each hold a member of this cluster", join(.0, " and "))]
    Twice(Vec<VolumeId>),
    #[error("its member runs unattended: {link} leads to {volume}, which is no longer among the volumes in use")]
    Unattended { link: HostPath, volume: HostPath },
}

impl Condition for RosterCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::Unreadable(_) => Assessment::Unknown,
            Self::NoSpec | Self::Shadowed { .. } => Assessment::Skipped(None),
            Self::BadSpec(_) => Assessment::blocked("nothing was changed; correct that file or setting"),
            Self::OtherMember { .. } | Self::OtherCluster { .. } => {
                Assessment::blocked("nothing was changed; correct the tag, or check for swapped volumes")
            }
            Self::Foreign { .. } => Assessment::blocked(
                "nothing was changed; keep its own manager running it, or move those files off the volume",
            ),
            Self::Misnamed { .. } => {
                Assessment::blocked("nothing was changed; rename it, or move it away if it is no spec")
            }
            Self::Twice(_) => Assessment::blocked("a node runs one member of each cluster: take one volume away"),
            Self::Unattended { link, .. } => Assessment::Blocked(format!(
                "put the volume back in the config file, or on AWS restore its tags; or, to stop that etcd if its cluster can spare it: rm {link}"
            )),
        }
    }
}

pub struct Outcome {
    pub plan: Plan<FileEdit, RosterCondition>,
    pub seats: BTreeMap<ClusterKey, Seat>,
}

/// `known` are the cluster keys that have ports.
pub fn plan(volumes: &[(Mount, Result<Contents, String>)], known: &BTreeMap<ClusterKey, Ports>) -> Outcome {
    let mut plan = Plan::default();
    let mut offers: BTreeMap<ClusterKey, Vec<(Seat, Option<FileEdit>)>> = BTreeMap::new();
    for (mount, contents) in volumes {
        let about_volume = format!("volume/{}", mount.volume.id);
        let contents = match contents {
            Ok(contents) => contents,
            Err(problem) => {
                plan.note(about_volume, RosterCondition::Unreadable(problem.clone()));
                continue;
            }
        };
        let keys: BTreeSet<_> = mount.volume.claims.keys().chain(contents.clusters.keys()).collect();
        if keys.is_empty() {
            plan.note(&about_volume, RosterCondition::NoSpec);
        }
        for key in keys {
            let stored = contents.clusters.get(key).and_then(|stored| stored.as_ref().ok());
            if let Some((stored, path)) = stored.zip(contents.misnamed.get(key).cloned()) {
                if stored.spec.is_none() {
                    plan.note(subject(key), RosterCondition::Misnamed { key: key.clone(), path });
                    continue;
                }
                plan.note(&about_volume, RosterCondition::Shadowed { key: key.clone(), path });
            }
            let inherited = stored.and_then(|stored| stored.inherited.as_ref());
            if let Some(record) =
                inherited.filter(|record| mount.volume.claims.get(key).is_none_or(|spec| spec.member == record.member))
            {
                let text = match record.to_yaml() {
                    Ok(text) => text,
                    Err(error) => {
                        plan.note(subject(key), RosterCondition::Unreadable(format!("{error:#}")));
                        continue;
                    }
                };
                let edit = FileEdit::text(
                    Layout::new(mount, key).record(),
                    None,
                    text,
                    "protokube ran this member, and kubeboot takes it over as it is",
                );
                plan.act(subject(key), edit.on(mount));
                continue;
            }
            let offer = if known.contains_key(key) {
                offer(mount, key, contents)
            } else {
                Err(RosterCondition::BadSpec(format!("volume {}: {}", mount.volume.id, no_ports(key))))
            };
            match offer {
                Ok(offer) => offers.entry(key.clone()).or_default().extend(offer),
                Err(condition) => plan.note(subject(key), condition),
            }
        }
    }
    let mut seats = BTreeMap::new();
    for (key, mut offers) in offers {
        if offers.len() > 1 {
            plan.note(
                subject(&key),
                RosterCondition::Twice(offers.into_iter().map(|(seat, _)| seat.mount.volume.id).collect()),
            );
        } else if let Some((seat, edit)) = offers.pop() {
            plan.actions.extend(edit.map(|edit| (subject(&key), edit)));
            seats.insert(key, seat);
        }
    }
    Outcome { plan, seats }
}

/// The seat that this volume offers in one cluster, and the spec to write for it.
fn offer(
    mount: &Mount,
    key: &ClusterKey,
    contents: &Contents,
) -> Result<Option<(Seat, Option<FileEdit>)>, RosterCondition> {
    let (volume, layout, nothing) = (mount.volume.id.clone(), Layout::new(mount, key), Ok(Stored::default()));
    let stored = contents
        .clusters
        .get(key)
        .unwrap_or(&nothing)
        .as_ref()
        .map_err(|problem| RosterCondition::BadSpec(problem.clone()))?;
    let on_volume = stored.spec.as_ref().map(|(spec, _)| spec);
    let spec = match (mount.volume.claims.get(key).or(on_volume), &stored.recorded_member) {
        (Some(spec), _) => spec,
        (None, Some(_)) => {
            return Err(RosterCondition::BadSpec(format!("{} is missing, and no tag replaces it", layout.spec())));
        }
        (None, None) => return Ok(None),
    };
    let mut members = stored
        .recorded_member
        .iter()
        .chain(on_volume.map(|spec| &spec.member))
        .chain(stored.inherited.iter().map(|record| &record.member));
    if let Some(stored) = members.find(|member| **member != spec.member) {
        return Err(RosterCondition::OtherMember {
            key: key.clone(),
            volume,
            tagged: spec.member.clone(),
            stored: stored.clone(),
        });
    }
    if stored.recorded_member.is_none() {
        if let Some(found) = &contents.foreign {
            return Err(RosterCondition::Foreign { volume, found: found.clone() });
        }
        // Two swapped devices must not each get an empty cluster of the other's key.
        let untagged = contents.clusters.keys().find(|held| !mount.volume.claims.contains_key(held));
        if let Some(held) = untagged.filter(|_| on_volume.is_none()) {
            return Err(RosterCondition::OtherCluster { volume, held: held.clone() });
        }
    }
    let edit = (on_volume != Some(spec)).then(|| {
        let old = stored.spec.as_ref().map(|(_, text)| text.as_str());
        FileEdit::text(layout.spec(), old, spec_text(spec), format!("the tag k8s.io/etcd/{key} says {spec}")).on(mount)
    });
    Ok(Some((Seat { key: key.clone(), mount: mount.clone(), spec: spec.clone(), is_plain: stored.is_plain }, edit)))
}
