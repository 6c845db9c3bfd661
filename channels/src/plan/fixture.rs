//! An observation built by hand, and a plan put into words, for the planners' table tests.
//!
//! Objects are written as messages name them: `ConfigMap apps/a`, or `Namespace apps`.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::memory::Memory;
use super::{Cause, Condition, Edit, Job, Policy, Verdict};
use crate::format::entry::Spec;
use crate::format::hash;
use crate::format::manifest::Manifest;
use crate::object::{Kind, ObjectId, Resource};
use crate::observe::Observation;
use crate::observe::catalog::{Addon, Catalog, ChannelStatus};
use crate::observe::cluster::Cluster;
use crate::observe::live::{Live, Lookup};
use crate::source::{Download, Location};
use crate::state::ledger::{Ledger, Pause, pause_key};
use crate::state::{AddonId, Inventory, SYSTEM_NAMESPACE, Stamp, encode};

pub(super) const NOW: Timestamp = Timestamp::UNIX_EPOCH;
/// The addon whose plan is looked at.
pub(super) const ADDON: &str = "dns";
pub(super) const A: &str = "ConfigMap apps/a";
pub(super) const B: &str = "ConfigMap apps/b";
pub(super) const CRD: &str = "CustomResourceDefinition widgets.example.com";
/// Of the kind that `CRD` defines. The cluster serves that kind only once one is created.
pub(super) const WIDGET: &str = "Widget apps/w";

/// What the case shows, how to set it up, and the plan that it must give.
pub(super) type Case = (&'static str, fn(&mut World), &'static [&'static str]);

/// The inputs of a plan.
#[derive(Default)]
pub(super) struct World {
    pub cluster: Cluster,
    pub memory: Memory,
    pub policy: Policy,
    /// What the addon's `prune` spec selects, or why that is not known.
    pub selected: Option<Result<Vec<&'static str>, &'static str>>,
    catalog: Catalog,
    objects: HashMap<ObjectId, Lookup>,
}

impl World {
    /// Puts an addon in the channel, with a verified manifest. Its new objects are absent.
    pub fn offer(&mut self, name: &str, release: &str, objects: &[&str]) -> &mut Addon {
        for object in objects {
            self.objects.entry(id(object)).or_insert(Lookup::Absent);
            if *object != WIDGET {
                self.serve(object);
            }
        }
        self.catalog.addons.push(addon(name, release, objects));
        self.catalog.addons.last_mut().unwrap()
    }

    /// Leaves the cluster as a successful job for this release would.
    pub fn install(&mut self, name: &str, release: &str, objects: &[&str]) {
        let addon = addon(name, release, objects);
        let mut inventory = Inventory::default();
        inventory.content_hash = addon.spec.manifest_hash;
        for object in objects {
            let stamp = self.create(object).stamp.clone();
            inventory.objects.insert(id(object), stamp);
        }
        let cluster = &mut self.cluster;
        cluster.records.insert(addon.id.clone(), addon.record);
        cluster.ledger.inventories.insert(addon.id, inventory);
    }

    /// Installs `old` as release v1 of the addon, and offers `new` as v2.
    pub fn update(&mut self, old: &[&str], new: &[&str]) -> &mut Addon {
        self.install(ADDON, "v1", old);
        self.offer(ADDON, "v2", new)
    }

    /// Installs the same release of the addon that the channel offers.
    pub fn up_to_date(&mut self, objects: &[&str]) -> &mut Addon {
        self.install(ADDON, "v1", objects);
        self.offer(ADDON, "v1", objects)
    }

    /// Makes an object that we have applied. Its one field is `spec: "1"`.
    pub fn create(&mut self, object: &str) -> &mut Live {
        self.serve(object);
        let live = Live::of_whole(live_value(object, "1", "kops", "Apply"));
        self.set(object, Lookup::Present(live));
        self.live(object)
    }

    /// Has another field manager write the object's one field.
    pub fn edit(&mut self, object: &str, value: &str, manager: &str) {
        *self.live(object) = Live::of_whole(live_value(object, value, manager, "Update"));
    }

    /// Puts someone else's object in the place of this one.
    pub fn replace(&mut self, object: &str) {
        self.edit(object, "2", "helm");
        self.live(object).stamp.uid = "another".into();
    }

    pub fn live(&mut self, object: &str) -> &mut Live {
        match self.objects.get_mut(&id(object)) {
            Some(Lookup::Present(live)) => live,
            _ => panic!("there is no {object}"),
        }
    }

    pub fn set(&mut self, object: &str, lookup: Lookup) {
        self.objects.insert(id(object), lookup);
    }

    /// Lists an object in the addon's inventory without making its kind known to the cluster.
    pub fn list(&mut self, object: &str) {
        let inventory = self.cluster.ledger.inventories.get_mut(&addon_id(ADDON));
        let objects = &mut inventory.unwrap().objects;
        objects.insert(id(object), Stamp::default());
    }

    pub fn pause(&mut self, name: &str) {
        let pause = encode(&Pause::until(Timestamp::MAX));
        let mut ledger = Ledger::parse(&[(pause_key(name), pause)].into());
        ledger.inventories = std::mem::take(&mut self.cluster.ledger.inventories);
        self.cluster.ledger = ledger;
    }

    pub fn damage_inventory(&mut self, name: &str) {
        let unreadable = &mut self.cluster.ledger.unreadable;
        unreadable.insert(name.into(), "damaged".into());
    }

    /// Adds a channel of which no download has ever succeeded.
    pub fn add_unread_channel(&mut self, path: &str) {
        self.catalog.channels.push(ChannelStatus {
            location: Location::parse(path).unwrap(),
            file: Download::Failed("refused".into()),
            copy: None,
            warnings: Vec::new(),
        });
    }

    fn serve(&mut self, object: &str) {
        let id = id(object);
        let plural = format!("{}s", id.kind.name.to_lowercase());
        let resource = Resource::builtin(&id.kind.group, &plural, !id.namespace.is_empty());
        self.cluster.discovery.add(id.kind, resource);
    }

    /// Takes the channels and the cluster, and leaves the memory and the policy.
    pub fn observe(&mut self) -> Observation {
        if self.cluster.ledger.histories.is_empty() {
            self.cluster.ledger.must_share = Some("the case is not about history".into());
        }
        let matches = self.selected.take().map(|selected| {
            let with_live = |object| (id(object), self.live(object).clone());
            Ok(selected?.into_iter().map(with_live).collect())
        });
        let mut observation = Observation::with_objects(
            std::mem::take(&mut self.catalog),
            std::mem::take(&mut self.cluster),
            std::mem::take(&mut self.objects),
        );
        if let Some(matches) = matches {
            observation.matches.insert(addon_id(ADDON), matches);
        }
        observation
    }

    /// The verdict on the addon.
    pub fn plan(&mut self) -> Verdict {
        let verdicts = super::plan(&self.observe(), &self.memory, &self.policy, NOW);
        verdicts
            .into_iter()
            .find(|verdict| verdict.name == ADDON)
            .unwrap()
    }
}

/// Sets up each case in a world of its own, and compares what `outcome` says of it.
pub(super) fn check(cases: &[Case], outcome: fn(&mut World) -> Vec<String>) {
    let mut failures = Vec::new();
    for (name, set_up, expected) in cases {
        let mut world = World::default();
        set_up(&mut world);
        let actual = outcome(&mut world);
        if actual != *expected {
            failures.push(format!("{name}: {actual:?}, not {expected:?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

pub(super) fn addon_id(name: &str) -> AddonId {
    AddonId::new(SYSTEM_NAMESPACE, name)
}

/// Takes away the proof that the addon's manifest is whole.
pub(super) fn unverify(addon: &mut Addon) {
    if let Download::Done(manifest) = &mut addon.manifest {
        Arc::get_mut(manifest).unwrap().verified = false;
    }
}

fn id(object: &str) -> ObjectId {
    let (kind, place) = object.split_once(' ').unwrap();
    let (namespace, name) = place.split_once('/').unwrap_or(("", place));
    let group = match kind {
        "CustomResourceDefinition" => "apiextensions.k8s.io",
        "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io",
        "Job" => "batch",
        "Widget" => "example.com",
        _ => "",
    };
    ObjectId::new(Kind::new(group, kind), namespace, name)
}

/// The object as its manifest gives it.
fn manifest_value(object: &str) -> Value {
    let id = id(object);
    let spec = match id.kind.name.as_str() {
        "CustomResourceDefinition" => json!({
            "group": "example.com",
            "names": {"kind": "Widget", "plural": "widgets"},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": true}],
        }),
        "Job" => json!({"ttlSecondsAfterFinished": 0}),
        _ => json!("1"),
    };
    json!({
        "apiVersion": format!("{}/v1", id.kind.group).trim_start_matches('/'),
        "kind": id.kind.name,
        "metadata": {"name": id.name, "namespace": id.namespace},
        "spec": spec,
    })
}

fn live_value(object: &str, spec: &str, manager: &str, operation: &str) -> Value {
    let owner = json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {}}});
    json!({"metadata": {"uid": format!("uid of {object}"), "generation": 1, "managedFields": [owner]}, "spec": spec})
}

fn addon(name: &str, release: &str, objects: &[&str]) -> Addon {
    let mut file = Vec::new();
    for object in objects {
        file.extend(format!("{}\n", manifest_value(object)).bytes());
    }
    let spec = Spec {
        id: release.into(),
        manifest_hash: hash::content_hash(&file),
        ..Spec::default()
    };
    Addon {
        id: addon_id(name),
        record: spec.record(&Location::parse("/channel.yaml").unwrap()),
        spec,
        source: format!("/{name}.yaml"),
        manifest: Download::Done(Arc::new(Manifest::parse(&file, true).unwrap())),
        outdated: None,
        rollback: None,
    }
}

/// The whole verdict: its job, what is withheld, and its conditions.
pub(super) fn describe(verdict: &Verdict) -> Vec<String> {
    let mut lines = verdict.job.as_ref().map(describe_job).unwrap_or_default();
    for apply in &verdict.withheld {
        lines.push(format!("withhold {}", apply.target.id));
    }
    lines.extend(verdict.conditions.iter().map(describe_condition));
    lines
}

fn describe_job(job: &Job) -> Vec<String> {
    let mut lines = vec![match &job.cause {
        Cause::Update { .. } => "Update".to_owned(),
        cause => format!("{cause:?}"),
    }];
    if let Some(intent) = &job.intent {
        lines.push(format!("intent {}", names(intent)));
    }
    for apply in &job.applies {
        lines.push(format!("{} {}", apply.verb(), apply.target.id));
    }
    let Some(finish) = &job.finish else {
        return lines;
    };
    for prune in &finish.prunes {
        assert_eq!(prune.uid, format!("uid of {}", prune.id));
        lines.push(format!("delete {}", prune.id));
    }
    if let Some(nodes) = finish.mark_nodes {
        lines.push(format!("mark {nodes:?}"));
    }
    match &finish.inventory {
        Edit::Keep => {}
        Edit::Set(inventory) => lines.push(format!("inventory {}", names(inventory))),
        Edit::Remove => lines.push("remove inventory".into()),
    }
    match &finish.record {
        Edit::Keep => {}
        Edit::Set(record) => lines.push(format!("record {}", record.id)),
        Edit::Remove => lines.push("remove record".into()),
    }
    lines
}

fn names(inventory: &Inventory) -> String {
    let names: Vec<_> = inventory.objects.keys().map(|id| &*id.name).collect();
    format!("[{}]", names.join(", "))
}

/// The variant and what tells its cases apart, so that the tests do not depend on messages.
fn describe_condition(condition: &Condition) -> String {
    match condition {
        Condition::Kept(id, reason) => format!("keep {id}: {reason:?}"),
        Condition::Contested { editor, .. } => format!("Contested by {editor}"),
        Condition::NeedsCrd { overdue: true, .. } => "NeedsCrd, overdue".into(),
        other => format!("{other:?}")
            .chars()
            .take_while(char::is_ascii_alphabetic)
            .collect(),
    }
}
