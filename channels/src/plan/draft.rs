//! Decides which of an addon's objects to apply, and whether that completes it.

use super::claims::ClaimedObjects;
use super::memory::after;
use super::{
    Apply, ApplyReason, Cause, Condition, Context, Edit, Finish, Job, Verdict, history, prune,
};
use crate::api::{Unserved, api_version};
use crate::compare::Rules;
use crate::format::manifest::Manifest;
use crate::object::Stage;
use crate::observe::catalog::Addon;
use crate::observe::live::{Live, Lookup};
use crate::observe::targets::{Role, Target};
use crate::state::{Inventory, Stamp};
use crate::{compare, ownership};

/// One addon's plan while its objects are considered one by one.
pub(super) struct Draft<'a> {
    context: &'a Context<'a>,
    addon: &'a Addon,
    /// A new release, rather than a repair of the one that is installed.
    changing: bool,
    verdict: Verdict,
    applies: Vec<Apply>,
    inventory: Inventory,
    /// With `applies` done, every object of the manifest is in place.
    complete: bool,
    exempted: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn of(
        context: &'a Context<'a>,
        addon: &'a Addon,
        targets: &[Target],
        verdict: Verdict,
    ) -> Self {
        let mut draft = Self {
            context,
            addon,
            changing: context.observation.is_changing(addon),
            verdict,
            applies: Vec::new(),
            inventory: Inventory::default(),
            complete: true,
            exempted: Vec::new(),
        };
        for target in targets {
            draft.consider(target);
        }
        draft
    }

    /// Decides whether to apply one object, and enters it in the new inventory.
    fn consider(&mut self, target: &Target) {
        let observation = self.context.observation;
        let id = &target.id;
        let resource = match &target.resource {
            Ok(resource) => resource.clone(),
            Err(unserved) => return self.wait(self.unserved(target, *unserved)),
        };
        let mut stamp = observation
            .inventory(&self.addon.id)
            .and_then(|old| old.objects.get(id))
            .cloned()
            .unwrap_or_default();
        let lookup = if target.served {
            observation.lookup(id)
        } else {
            Lookup::Absent
        };
        let why = match (&target.role, lookup) {
            (Role::SharedWith(owner), _) => {
                self.verdict.conditions.push(Condition::Warning(format!(
                    "{id} is left to addon {owner}, which has it too"
                )));
                stamp = Stamp::held(stamp.uid);
                None
            }
            (_, Lookup::Absent) if target.object.expires && !self.changing => {
                stamp = Stamp::held(stamp.uid);
                None
            }
            (_, Lookup::Absent) => Some(ApplyReason::Missing),
            (_, Lookup::Unknown(_)) if self.changing => Some(ApplyReason::Unread),
            (_, Lookup::Unknown(cause)) => {
                self.verdict.conditions.push(Condition::Unreadable {
                    what: id.to_string(),
                    cause,
                });
                None
            }
            (_, Lookup::Present(live)) if live.terminating => {
                return self.wait(Condition::Terminating(id.clone()));
            }
            (Role::Pki, Lookup::Present(_)) => None,
            (Role::Spared, Lookup::Present(live)) => {
                stamp = Stamp::held(live.stamp.uid);
                None
            }
            (Role::Managed, Lookup::Present(live)) => {
                if live.has_exemption && self.context.memory.running.is_empty() {
                    self.exempted.push(resource.path(id));
                }
                let why = self.difference(target, &live);
                // A new version alone is not worth a write: controllers change objects all the time.
                let is_outdated = !stamp.owns_as(&live.stamp) || stamp.version.is_empty();
                if why.is_some() {
                    stamp.uid = live.stamp.uid;
                } else if is_outdated || self.changing {
                    stamp = live.stamp;
                }
                why
            }
        };
        if let Some(why) = why {
            self.schedule(Apply {
                target: target.clone(),
                resource,
                why,
            });
        }
        if target.role != Role::Pki {
            self.inventory.objects.insert(id.clone(), stamp);
        }
    }

    /// Why a live object needs an apply, if it does.
    fn difference(&self, target: &Target, live: &Live) -> Option<ApplyReason> {
        let observation = self.context.observation;
        if observation.is_untouched(self.addon, &target.id, live) {
            return None;
        }
        let Some(whole) = &live.whole else {
            return Some(ApplyReason::Unread);
        };
        // A repair leaves alone the fields that someone added with `kubectl apply`.
        let adopt = ownership::applied_client_side(&whole.metadata)
            && (self.changing || !live.applied_by_us);
        let rules = Rules {
            built_in: target.stage != Stage::Custom,
            adopting: adopt,
            repairing: self.is_repair(target),
        };
        let prediction = compare::predict(
            target.object.value(),
            whole.value.clone(),
            &whole.metadata,
            rules,
        );
        (adopt || prediction.changes_anything()).then(|| ApplyReason::Differs {
            live: whole.clone(),
            prediction: Box::new(prediction),
            adopt,
        })
    }

    /// Whether this very manifest's object was applied before.
    fn is_repair(&self, target: &Target) -> bool {
        let stamp = self
            .context
            .observation
            .inventory(&self.addon.id)
            .and_then(|it| it.objects.get(&target.id));
        !self.changing && stamp.is_some_and(|stamp| !stamp.fields.is_empty())
    }

    /// Adds an apply to the job, unless it is a repair that has been needed too often.
    fn schedule(&mut self, apply: Apply) {
        let Context { memory, now, .. } = self.context;
        let until = match memory.backoff_until(&apply.target.id, *now) {
            Some(until) if !self.changing => until,
            _ => return self.applies.push(apply),
        };
        let editor = match &apply.why {
            ApplyReason::Differs { live, .. } => ownership::last_editor(&live.metadata),
            _ => None,
        };
        self.verdict.conditions.push(Condition::Contested {
            object: Box::new(apply.target.id.clone()),
            editor: editor.unwrap_or("something").to_owned(),
            until,
        });
        self.verdict.withheld.push(apply);
    }

    /// Notes that an object cannot be applied yet, so the addon cannot be finished.
    fn wait(&mut self, condition: Condition) {
        self.complete = false;
        self.verdict.conditions.push(condition);
    }

    fn unserved(&self, target: &Target, unserved: Unserved) -> Condition {
        let context = self.context;
        let object = target.id.clone();
        if unserved == Unserved::GroupSilent {
            return Condition::GroupSilent(object);
        }
        let since = context.memory.needs_crd_since.get(&self.addon.id.name);
        let deadline = after(*since.unwrap_or(&context.now), context.policy.crd_timeout);
        // A CRD's group has a dot, so no CRD can come for `v1` or `policy/v1beta1`.
        let is_hopeless = object.kind.is_built_in() || !object.kind.group.contains('.');
        let successor = context
            .observation
            .cluster
            .discovery
            .successor(&object.kind);
        Condition::NeedsCrd {
            api_version: api_version(&object.kind.group, &target.object.version),
            served_as: successor.map(|resource| resource.api_version().into()),
            object: Box::new(object),
            deadline,
            overdue: is_hopeless || deadline <= context.now,
        }
    }

    /// The verdict, with a job if there is anything to do.
    pub fn conclude(
        mut self,
        claims: &ClaimedObjects,
        manifest: &Manifest,
        targets: &[Target],
    ) -> Verdict {
        if !self.complete {
            // Hold back a new webhook. Its pods may need what is still missing, and until they run
            // it would reject other requests.
            self.applies.retain(|apply| {
                !apply.target.id.kind.is_admission()
                    || matches!(apply.why, ApplyReason::Differs { .. })
            });
        }
        let stored = self.context.observation.inventory(&self.addon.id);
        let intent = self.intent(stored);
        let finish = self.finish(claims, manifest, stored);
        let has_work = finish
            .as_ref()
            .is_some_and(|finish| finish.inventory != Edit::Keep || finish.record != Edit::Keep);
        let progress = history::Progress {
            health: self.verdict.health.as_ref(),
            is_settled: !self.changing && self.applies.is_empty(),
            will_finish: finish.is_some(),
        };
        let history = history::change(self.context, self.addon, manifest, targets, &progress);
        let has_notes = intent.is_some() || !history.is_empty() || !self.exempted.is_empty();
        if has_work || has_notes || !self.applies.is_empty() {
            self.verdict.job = Some(Job {
                addon: self.addon.id.clone(),
                source: self.addon.source.clone(),
                content_hash: manifest.content_hash.clone(),
                cause: self.cause(),
                may_delete: manifest.verified || self.context.policy.prune_unverified,
                intent,
                applies: self.applies,
                finish,
                history,
                spares_data: self.addon.rollback.is_some(),
                storage: self
                    .context
                    .observation
                    .cluster
                    .ledger
                    .storage(&self.addon.id),
                exempted: self.exempted,
            });
        }
        self.verdict
    }

    /// The inventory to store before a new release is applied, if it differs from the stored one.
    fn intent(&self, stored: Option<&Inventory>) -> Option<Inventory> {
        if !self.changing {
            return None;
        }
        let mut intent = stored.cloned().unwrap_or_default();
        // Store no new UID yet: until our apply succeeds, an object of that name may be someone
        // else's.
        for id in self.inventory.objects.keys() {
            let lookup = self.context.observation.lookup(id);
            let is_foreign = matches!(lookup, Lookup::Present(live) if !live.applied_by_us);
            if !is_foreign {
                intent.objects.entry(id.clone()).or_default();
            }
        }
        for apply in &self.applies {
            if let Some(stamp) = intent.objects.get_mut(&apply.target.id) {
                stamp.fields.clear();
            }
        }
        if stored == Some(&intent) || intent.objects.is_empty() {
            return None;
        }
        Some(intent)
    }

    /// What to prune and store after the applies. Nothing while part of the addon must wait.
    fn finish(
        &mut self,
        claims: &ClaimedObjects,
        manifest: &Manifest,
        stored: Option<&Inventory>,
    ) -> Option<Finish> {
        if !self.complete {
            return None;
        }
        let leftovers = match prune::leftovers(self.context, claims, self.addon, manifest) {
            Ok(leftovers) => leftovers,
            Err(condition) => {
                self.verdict.conditions.push(condition);
                return None;
            }
        };
        self.verdict.conditions.extend(leftovers.conditions);
        let mut inventory = std::mem::take(&mut self.inventory);
        inventory.objects.extend(leftovers.kept);
        inventory.content_hash = manifest.content_hash.clone();
        let did_owe = stored.is_some_and(|stored| stored.owes_pruning);
        inventory.owes_pruning = self.addon.spec.may_be_cut && (self.changing || did_owe);

        let installed = self.verdict.installed.as_ref();
        let new_content =
            !manifest.verified && self.context.observation.has_other_content(self.addon);
        let replaces = installed
            .is_some_and(|installed| !installed.is_same_release(&self.addon.record) || new_content);
        let mark_nodes = if replaces {
            self.addon.spec.needs_rolling_update
        } else {
            None
        };
        let recorded = installed.is_some_and(|installed| installed.satisfies(&self.addon.record));
        let storage = self
            .context
            .observation
            .cluster
            .ledger
            .storage(&self.addon.id);
        let unchanged = stored == Some(&inventory)
            && !storage.is_misplaced
            && self.applies.is_empty()
            && leftovers.prunes.is_empty();
        Some(Finish {
            prunes: leftovers.prunes,
            mark_nodes,
            inventory: if unchanged {
                Edit::Keep
            } else {
                Edit::Set(inventory)
            },
            record: if recorded {
                Edit::Keep
            } else {
                Edit::Set(self.addon.record.clone())
            },
        })
    }

    fn cause(&self) -> Cause {
        let wanted = &self.addon.record;
        match &self.verdict.installed {
            _ if self.changing && self.addon.rollback.is_some() => Cause::Rollback {
                to: format!("{} ({})", self.addon.source, wanted.label()),
            },
            None => Cause::Install,
            Some(installed) if !installed.satisfies(wanted) => Cause::Update {
                from: installed.label(),
                to: wanted.label(),
            },
            Some(_) if self.changing => Cause::NewContent,
            Some(_) if self.applies.is_empty() => Cause::Bookkeeping,
            Some(_) => Cause::Drift,
        }
    }
}
