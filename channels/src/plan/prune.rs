//! Decides what to delete. Any doubt keeps an object.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use super::condition::Reason;
use super::{Cause, Condition, Context, Edit, Finish, Job, Policy, Prune, Verdict};
use crate::format::hash;
use crate::format::manifest::Manifest;
use crate::object::ObjectId;
use crate::observe::Observation;
use crate::observe::catalog::Addon;
use crate::observe::live::{Live, Seen};
use crate::source::Download;
use crate::state::{AddonId, LEDGER, SYSTEM_NAMESPACE, Stamp};

/// Every object that some addon wants, or may want.
pub(super) struct Claims<'a> {
    objects: HashSet<&'a ObjectId>,
    /// Namespaces in which records are kept.
    homes: HashSet<&'a str>,
    /// A new file that could not be read, and so might claim anything.
    unread: Option<String>,
}

impl<'a> Claims<'a> {
    pub fn of(observation: &'a Observation, now: Timestamp) -> Self {
        let (catalog, ledger) = (&observation.catalog, &observation.cluster.ledger);
        let is_read = |addon: &Addon| matches!(addon.manifest, Download::Done(_));
        let speaks_for_itself = |id: &AddonId| {
            let is_placed = |(addon, targets): (&Addon, &[crate::observe::targets::Target])| {
                addon.id.name == id.name
                    && is_read(addon)
                    && targets.iter().all(|target| target.resource.is_ok())
            };
            observation.addons().any(is_placed) && ledger.paused_until(&id.name, now).is_none()
        };
        let mut claims = Self::of_inventories(observation, |id| !speaks_for_itself(id));
        claims.objects.extend(
            observation
                .targets
                .iter()
                .flatten()
                .map(|target| &target.id),
        );
        claims.homes.extend(
            catalog
                .addons
                .iter()
                .map(|addon| addon.id.namespace.as_str()),
        );

        let channels = catalog
            .channels
            .iter()
            .filter(|channel| !matches!(channel.file, Download::Done(_)));
        // Only a recorded digest shows that an unread manifest has just what its inventory says.
        let is_known = |addon: &Addon| {
            hash::is_digest(&addon.spec.manifest_hash)
                && !observation.is_changing(addon)
                && observation.inventory(&addon.id).is_some()
        };
        let addons = catalog
            .addons
            .iter()
            .filter(|addon| !is_read(addon) && !is_known(addon));
        let mut unread = channels
            .map(|channel| channel.location.short())
            .chain(
                catalog
                    .addons
                    .iter()
                    .filter_map(|addon| addon.outdated.clone()),
            )
            .chain(addons.map(|addon| format!("addon {}", addon.id.name)));
        Self {
            unread: unread.next(),
            ..claims
        }
    }

    fn of_inventories(observation: &'a Observation, counts: impl Fn(&AddonId) -> bool) -> Self {
        let mut claims = Self {
            objects: HashSet::new(),
            homes: [SYSTEM_NAMESPACE].into(),
            unread: None,
        };
        for (id, inventory) in observation
            .cluster
            .ledger
            .inventories
            .iter()
            .filter(|(id, _)| counts(id))
        {
            claims.objects.extend(inventory.objects.keys());
            claims.homes.insert(&id.namespace);
        }
        claims
    }

    /// Whether deleting this namespace or CRD would take a claimed or a kept object with it.
    fn depend_on(
        &self,
        id: &ObjectId,
        kept: &[ObjectId],
        addon: &AddonId,
        observation: &Observation,
    ) -> bool {
        let others = observation
            .cluster
            .ledger
            .inventories
            .iter()
            .filter(|(other, _)| other.name != addon.name);
        let listed = others.flat_map(|(_, inventory)| inventory.objects.keys());
        let mut objects = self.objects.iter().copied().chain(kept).chain(listed);
        if id.kind.is_namespace() {
            self.homes.contains(id.name.as_str())
                || objects.any(|object| object.namespace == id.name)
        } else {
            id.kind.is_crd()
                && objects.any(|object| {
                    observation
                        .cluster
                        .discovery
                        .may_define(&id.name, &object.kind)
                })
        }
    }
}

#[derive(Default)]
pub(super) struct Leftovers {
    pub prunes: Vec<Prune>,
    /// These stay in the inventory, to be looked at again.
    pub kept: BTreeMap<ObjectId, Stamp>,
    pub conditions: Vec<Condition>,
}

/// What the addon once applied, or its `prune` spec selects, and no manifest has any more.
pub(super) fn leftovers(
    context: &Context,
    claims: &Claims,
    addon: &Addon,
    manifest: &Manifest,
) -> Result<Leftovers, Condition> {
    let Context {
        observation,
        policy,
        ..
    } = context;
    let mut leftovers = Leftovers::default();
    let mut candidates = leftovers.still_ours(observation, claims, &addon.id);
    match observation.matches.get(&addon.id) {
        Some(Err(cause)) => {
            return Err(Condition::Unreadable {
                what: "what to prune".into(),
                cause: cause.clone(),
            });
        }
        Some(Ok(selected)) => {
            let is_ledger = |id: &ObjectId| {
                (id.namespace.as_str(), id.name.as_str()) == (SYSTEM_NAMESPACE, LEDGER)
            };
            let loose = selected.iter().filter(|(id, live)| {
                !claims.objects.contains(id) && !live.controlled && !is_ledger(id)
            });
            candidates.extend(loose.map(|(id, live)| (id.clone(), live.clone())));
        }
        None => {}
    }
    for spec in addon
        .spec
        .prune
        .kinds
        .iter()
        .filter(|spec| !spec.is_selective())
    {
        let warning = format!(
            "the prune entry for {} has no selector; only what this addon applied is pruned",
            spec.kind
        );
        leftovers.conditions.push(Condition::Warning(warning));
    }
    let unverified = (!manifest.verified && !policy.prune_unverified).then_some(Reason::Unverified);
    let doubt = unverified.or_else(|| claims.unread.clone().map(Reason::MayHaveMoved));
    leftovers.judge(observation, claims, policy, &addon.id, candidates, doubt);
    Ok(leftovers)
}

fn is_ours(listed: &Stamp, live: &Live) -> bool {
    live.stamp.uid == listed.uid || live.applied_by_us
}

impl Leftovers {
    /// The unclaimed objects of an inventory that exist, and that nobody has replaced with their own.
    fn still_ours(
        &mut self,
        observation: &Observation,
        claims: &Claims,
        addon: &AddonId,
    ) -> BTreeMap<ObjectId, Live> {
        let mut ours = BTreeMap::new();
        let listed = observation
            .inventory(addon)
            .into_iter()
            .flat_map(|inventory| &inventory.objects);
        for (id, stamp) in listed.filter(|(id, _)| !claims.objects.contains(id)) {
            match observation.seen_to_prune(id) {
                Seen::Present(live) if is_ours(stamp, &live) => {
                    ours.insert(id.clone(), live);
                }
                Seen::Present(_) | Seen::Absent => {}
                Seen::Unknown(cause) => {
                    self.kept.insert(id.clone(), stamp.clone());
                    self.conditions.push(Condition::Unreadable {
                        what: id.to_string(),
                        cause,
                    });
                }
            }
        }
        ours
    }

    fn judge(
        &mut self,
        observation: &Observation,
        claims: &Claims,
        policy: &Policy,
        addon: &AddonId,
        candidates: BTreeMap<ObjectId, Live>,
        doubt: Option<Reason>,
    ) {
        let mut candidates: Vec<_> = candidates
            .into_iter()
            .filter(|(_, live)| !live.terminating)
            .collect();
        // What holds other objects is judged after them.
        candidates.sort_by_key(|(id, _)| id.kind.is_namespace() || id.kind.is_crd());
        let mut staying: Vec<_> = self.kept.keys().cloned().collect();
        for (id, live) in candidates {
            let reason = match live.prunable {
                Some(false) => Some(Reason::OptedOut),
                None if id.kind.holds_data() && !policy.prune_data => Some(Reason::HoldsData),
                _ if claims.depend_on(&id, &staying, addon, observation) => Some(Reason::StillUsed),
                _ => doubt.clone(),
            };
            if let Some(reason) = reason {
                // What a spec merely selects must not become ours: the spec may be wrong.
                let listed = observation
                    .inventory(addon)
                    .and_then(|inventory| inventory.objects.get(&id));
                if listed.is_some_and(|stamp| is_ours(stamp, &live)) {
                    self.kept.insert(
                        id.clone(),
                        Stamp {
                            uid: live.stamp.uid,
                            fields: String::new(),
                        },
                    );
                }
                staying.push(id.clone());
                self.conditions.push(Condition::Kept(id, reason));
            } else if let Ok(resource) = observation.cluster.discovery.find(&id.kind, None) {
                self.prunes.push(Prune {
                    id,
                    resource,
                    uid: live.stamp.uid,
                });
            }
        }
    }
}

/// Removes an addon on request: its objects, then its inventory and its record.
pub(crate) fn removal(observation: &Observation, addon: &AddonId, policy: &Policy) -> Verdict {
    // Another addon's might claim any object.
    if let Some(problem) = observation.cluster.ledger.unreadable.values().next() {
        let conditions = vec![Condition::Refused(problem.clone())];
        return Verdict {
            name: addon.name.clone(),
            conditions,
            ..Verdict::default()
        };
    }
    let claims = Claims::of_inventories(observation, |other| other.name != addon.name);
    let mut leftovers = Leftovers::default();
    let candidates = leftovers.still_ours(observation, &claims, addon);
    let all_seen = leftovers.conditions.is_empty();
    leftovers.judge(observation, &claims, policy, addon, candidates, None);
    if all_seen && !leftovers.kept.is_empty() {
        let warning = "once the addon is removed, what is kept can only be deleted by hand";
        leftovers
            .conditions
            .push(Condition::Warning(warning.into()));
    }
    if observation.inventory(addon).is_none() {
        leftovers
            .conditions
            .push(Condition::NoInventory(addon.name.clone()));
    }
    let job = all_seen.then(|| Job {
        addon: addon.clone(),
        source: String::new(),
        content_hash: String::new(),
        cause: Cause::Removal,
        may_delete: true,
        intent: None,
        applies: Vec::new(),
        finish: Some(Finish {
            prunes: leftovers.prunes,
            mark_nodes: None,
            inventory: Edit::Remove,
            record: Edit::Remove,
        }),
    });
    Verdict {
        name: addon.name.clone(),
        conditions: leftovers.conditions,
        job,
        ..Verdict::default()
    }
}
