//! Which etcd members this node runs, from the volumes' tags and specs and from what else is on the
//! machine.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    conditions::{Absence, Conflict, DiscoveryCondition},
    execute::VolumeWrite,
    neighbours::Neighbours,
    observe::{Flaw, MemberFiles, VolumeContents},
    offer::{Offer, offer},
};
use crate::{
    etcd::disk::Layout,
    model::{ClusterKey, LocalMember, Mount, Ports, VolumeId},
    reconcile::{Plan, Subject},
};

/// Everything that one pass plans from.
pub struct DiscoveryView {
    pub mounted: Vec<(Mount, Result<VolumeContents, String>)>,
    /// The clusters whose volume is not mounted.
    pub away: BTreeMap<ClusterKey, (VolumeId, Absence)>,
    /// The clusters that the volumes' tags ask for.
    pub tagged: BTreeSet<ClusterKey>,
    pub ports: BTreeMap<ClusterKey, Ports>,
    pub neighbours: Result<Neighbours, String>,
    /// The members that had a controller in the last pass.
    pub previous: BTreeMap<ClusterKey, LocalMember>,
}

/// The plan, and the members that get a controller.
#[derive(Default)]
pub struct Discovered {
    pub plan: Plan<VolumeWrite, DiscoveryCondition>,
    pub local_members: BTreeMap<ClusterKey, LocalMember>,
}

/// Pure: it does no I/O and reads no clock.
pub fn plan(view: &DiscoveryView) -> Discovered {
    let mut draft = Draft {
        view,
        outcome: Discovered::default(),
        offers: BTreeMap::new(),
        away: view.away.clone(),
    };
    for (mount, contents) in &view.mounted {
        match contents {
            Ok(contents) => draft.read_volume(mount, contents),
            Err(problem) => draft.miss_volume(mount, problem),
        }
    }
    let offers = draft.one_offer_each();
    let conflicts = draft.note_conflicts(&offers);
    for (key, offer) in offers {
        if draft.admits(&key, &offer, &conflicts) {
            draft.accept(key, offer);
        }
    }
    draft.finish()
}

/// The plan while it is being made.
struct Draft<'a> {
    view: &'a DiscoveryView,
    outcome: Discovered,
    offers: BTreeMap<ClusterKey, Vec<Offer>>,
    away: BTreeMap<ClusterKey, (VolumeId, Absence)>,
}

impl Draft<'_> {
    fn note(&mut self, key: &ClusterKey, condition: DiscoveryCondition) {
        self.outcome
            .plan
            .note(Subject::Etcd(key.clone()), condition);
    }

    fn note_volume(&mut self, mount: &Mount, condition: DiscoveryCondition) {
        self.outcome
            .plan
            .note(Subject::Volume(mount.volume.id.clone()), condition);
    }

    fn read_volume(&mut self, mount: &Mount, contents: &VolumeContents) {
        let keys: BTreeSet<_> = mount
            .volume
            .claimed_keys()
            .chain(contents.clusters.keys())
            .collect();
        if keys.is_empty() {
            self.note_volume(mount, DiscoveryCondition::NoSpec);
        }
        for key in keys {
            match self.read_member(Layout::new(mount, key), contents) {
                Ok(offer) => self.offers.entry(key.clone()).or_default().extend(offer),
                Err(condition) => {
                    if matches!(condition, DiscoveryCondition::Unreadable(_)) {
                        self.keep_member(mount, key);
                    }
                    self.note(key, condition);
                }
            }
        }
    }

    fn read_member(
        &mut self,
        layout: Layout,
        contents: &VolumeContents,
    ) -> Result<Option<Offer>, DiscoveryCondition> {
        let key = layout.key.clone();
        let nothing = MemberFiles::default();
        let stored = match contents.clusters.get(&key) {
            None => &nothing,
            Some(Ok(stored)) => stored,
            Some(Err(flaw)) => return Err(explain(flaw.clone(), layout)),
        };
        if let Some(path) = contents.misnamed.get(&key).cloned() {
            if stored.spec.is_none() {
                return Err(DiscoveryCondition::Misnamed {
                    key,
                    path,
                    spec: layout.spec(),
                });
            }
            self.note_volume(
                &layout.mount,
                DiscoveryCondition::Shadowed {
                    key: key.clone(),
                    path,
                },
            );
        }
        if !self.view.ports.contains_key(&key) {
            return Err(DiscoveryCondition::NoPorts {
                volume: layout.mount.volume.id,
                key,
            });
        }
        offer(&layout, stored, contents)
    }

    fn miss_volume(&mut self, mount: &Mount, problem: &str) {
        self.note_volume(mount, DiscoveryCondition::Unreadable(problem.to_owned()));
        for key in mount.volume.claimed_keys() {
            self.away
                .insert(key.clone(), (mount.volume.id.clone(), Absence::Unread));
        }
        for key in self.view.previous.keys() {
            self.keep_member(mount, key);
        }
    }

    /// A failed read is no evidence of a change. The controller goes on while the mount is the
    /// same.
    fn keep_member(&mut self, mount: &Mount, key: &ClusterKey) {
        let Some(local_member) = self.view.previous.get(key) else {
            return;
        };
        if local_member.mount.path == mount.path && local_member.mount.device == mount.device {
            let offer = Offer {
                local_member: local_member.clone(),
                edit: None,
                is_takeover: false,
                is_member: true,
            };
            self.offers.entry(key.clone()).or_default().push(offer);
        }
    }

    fn one_offer_each(&mut self) -> BTreeMap<ClusterKey, Offer> {
        let mut single = BTreeMap::new();
        for (key, mut offers) in std::mem::take(&mut self.offers) {
            if offers.len() > 1 {
                let volumes = offers
                    .into_iter()
                    .map(|offer| offer.local_member.mount.volume)
                    .collect();
                self.note(&key, DiscoveryCondition::Twice(volumes));
            } else if let Some(offer) = offers.pop() {
                single.insert(key, offer);
            }
        }
        single
    }

    /// Gives the clusters that have a conflict. A volume need not be mounted for that.
    fn note_conflicts(&mut self, offers: &BTreeMap<ClusterKey, Offer>) -> BTreeSet<ClusterKey> {
        let view = self.view;
        let wanted: BTreeSet<_> = view
            .tagged
            .iter()
            .chain(view.away.keys())
            .chain(offers.keys())
            .collect();
        let mut blocked = BTreeSet::new();
        let neighbours = match &view.neighbours {
            Ok(neighbours) => neighbours,
            Err(problem) => {
                self.outcome.plan.note(
                    Subject::Specs,
                    DiscoveryCondition::Unreadable(problem.clone()),
                );
                return blocked;
            }
        };
        for key in wanted {
            let Some(ports) = view.ports.get(key) else {
                continue;
            };
            let mut conflicts = neighbours.conflicts(key, *ports);
            // Its etcd listens for a moment longer when protokube's link is taken away for a
            // restart.
            if offers
                .get(key)
                .is_some_and(|offer| self.is_attended(key, offer))
            {
                conflicts.retain(|conflict| !matches!(conflict, Conflict::PortInUse { .. }));
            }
            for conflict in conflicts {
                blocked.insert(key.clone());
                self.note(key, DiscoveryCondition::Conflict(conflict));
            }
        }
        blocked
    }

    fn is_attended(&self, key: &ClusterKey, offer: &Offer) -> bool {
        offer.is_member && self.view.previous.contains_key(key)
    }

    /// Whether the offer gets a controller.
    ///
    /// A member that runs keeps its own beside any rival, since it needs backups and certificates.
    fn admits(&mut self, key: &ClusterKey, offer: &Offer, blocked: &BTreeSet<ClusterKey>) -> bool {
        let Ok(neighbours) = &self.view.neighbours else {
            return offer.is_member || self.view.previous.contains_key(key);
        };
        if neighbours.started.contains(key) || self.is_attended(key, offer) {
            return true;
        }
        if blocked.contains(key) {
            return false;
        }
        // The machine may be someone else's, and any new member would write a CA, a client
        // certificate and names to it.
        if let Some(sibling) = blocked.first()
            && neighbours.is_new_to_us()
            && !offer.is_member
        {
            self.note(key, DiscoveryCondition::ForSibling(sibling.clone()));
            return false;
        }
        true
    }

    fn accept(&mut self, key: ClusterKey, offer: Offer) {
        if let Some(edit) = offer.edit {
            self.outcome.plan.act(
                Subject::Etcd(key.clone()),
                VolumeWrite {
                    volume: offer.local_member.mount.volume.id.clone(),
                    edit,
                },
            );
        }
        if !offer.is_takeover {
            self.outcome.local_members.insert(key, offer.local_member);
        }
    }

    /// A cluster without a controller keeps a row of its own.
    fn finish(mut self) -> Discovered {
        for (key, (volume, absence)) in std::mem::take(&mut self.away) {
            let has_row = self
                .outcome
                .plan
                .conditions
                .iter()
                .any(|(noted, _)| *noted == Subject::Etcd(key.clone()));
            if !has_row && !self.outcome.local_members.contains_key(&key) {
                self.note(&key, DiscoveryCondition::ForVolume(volume, absence));
            }
        }
        self.outcome
    }
}

fn explain(flaw: Flaw, layout: Layout) -> DiscoveryCondition {
    match flaw {
        Flaw::Unread(problem) => DiscoveryCondition::Unreadable(problem),
        Flaw::Spec(problem) => DiscoveryCondition::BadSpec {
            path: layout.spec(),
            problem,
        },
        Flaw::Record(problem) => DiscoveryCondition::BadRecord {
            layout: Box::new(layout),
            problem,
        },
        Flaw::ManagerState(problem) => DiscoveryCondition::BadManagerState(problem),
        Flaw::Takeover(problem) => DiscoveryCondition::BadTakeover {
            manifest: layout.manifest(),
            problem,
        },
    }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
