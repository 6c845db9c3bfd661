//! Table tests of what is pruned, and of an addon's removal.

use crate::format::entry::PruneKind;
use crate::observe::live::Lookup;
use crate::plan::fixture::*;
use crate::plan::removal;
use crate::source::Download;

const NAMESPACE: &str = "Namespace data";
const IN_NAMESPACE: &str = "ConfigMap data/c";
const LEDGER: &str = "ConfigMap kube-system/channels-inventory";

/// The plan of an update, without the lines that every update has.
fn pruning(world: &mut World) -> Vec<String> {
    let mut lines = describe(&world.plan());
    lines.retain(|line| line != "Update" && line != "record v2");
    lines
}

fn removing(world: &mut World) -> Vec<String> {
    describe(&removal(&world.observe(), &addon_id(ADDON), &world.policy))
}

#[test]
fn what_left_the_manifest_is_deleted_only_if_it_is_still_ours() {
    let cases: &[Case] = &[
        (
            "an object that we applied",
            |world| {
                world.update(&[A, B], &[A]);
            },
            &["delete ConfigMap apps/b", "inventory [a]"],
        ),
        (
            "one that was edited since",
            |world| {
                world.update(&[A, B], &[A]);
                world.edit(B, "2", "scaler");
            },
            &["delete ConfigMap apps/b", "inventory [a]"],
        ),
        (
            "one that someone has replaced",
            |world| {
                world.update(&[A, B], &[A]);
                world.replace(B);
            },
            &["inventory [a]"],
        ),
        (
            "one that has gone",
            |world| {
                world.update(&[A, B], &[A]);
                world.set(B, Lookup::Absent);
            },
            &["inventory [a]"],
        ),
        (
            "one that is going",
            |world| {
                world.update(&[A, B], &[A]);
                world.live(B).terminating = true;
            },
            &["inventory [a]"],
        ),
        (
            "one that cannot be read",
            |world| {
                world.update(&[A, B], &[A]);
                world.set(B, Lookup::Unknown("forbidden".into()));
            },
            &["inventory [a, b]", "Unreadable"],
        ),
        (
            "one that opts out",
            |world| {
                world.update(&[A, B], &[A]);
                world.live(B).prunable = Some(false);
            },
            &["inventory [a, b]", "keep ConfigMap apps/b: OptedOut"],
        ),
        (
            "one that has moved to another addon",
            |world| {
                world.update(&[A, B], &[A]);
                world.offer("heir", "v1", &[B]);
            },
            &["inventory [a]"],
        ),
        (
            "one that an addon of another channel lists",
            |world| {
                world.update(&[A, B], &[A]);
                world.install("other", "v1", &[B]);
            },
            &["inventory [a]"],
        ),
        (
            "one that a paused addon still lists",
            |world| {
                world.update(&[A, B], &[A]);
                world.install("other", "v1", &[B]);
                world.offer("other", "v2", &[]);
                world.pause("other");
            },
            &["inventory [a]"],
        ),
        (
            "one that two addons drop at once",
            |world| {
                world.update(&[A, B], &[A]);
                world.install("other", "v1", &[B]);
                world.offer("other", "v2", &[]);
            },
            &["delete ConfigMap apps/b", "inventory [a]"],
        ),
    ];
    check(cases, pruning);
}

#[test]
fn any_doubt_about_the_manifests_keeps_an_object() {
    let cases: &[Case] = &[
        (
            "an unverified manifest",
            |world| {
                unverify(world.update(&[A, B], &[A]));
            },
            &["inventory [a, b]", "keep ConfigMap apps/b: Unverified"],
        ),
        (
            "unless the policy allows it",
            |world| {
                unverify(world.update(&[A, B], &[A]));
                world.policy.prune_unverified = true;
            },
            &["delete ConfigMap apps/b", "inventory [a]"],
        ),
        (
            "an unread channel",
            |world| {
                world.update(&[A, B], &[A]);
                world.add_unread_channel("/other.yaml");
            },
            &[
                "inventory [a, b]",
                "keep ConfigMap apps/b: MayHaveMoved(\"/other.yaml\")",
            ],
        ),
        (
            "an unread new manifest",
            |world| {
                world.update(&[A, B], &[A]);
                world.offer("heir", "v1", &[]).manifest = Download::Running;
            },
            &[
                "inventory [a, b]",
                "keep ConfigMap apps/b: MayHaveMoved(\"addon heir\")",
            ],
        ),
        (
            "an earlier copy of a manifest",
            |world| {
                world.update(&[A, B], &[A]);
                world.offer("heir", "v1", &[]).outdated = Some("/heir.yaml".into());
            },
            &[
                "inventory [a, b]",
                "keep ConfigMap apps/b: MayHaveMoved(\"/heir.yaml\")",
            ],
        ),
        (
            "an unread manifest whose digest is recorded leaves no doubt",
            |world| {
                world.update(&[A, B], &[A]);
                world.install("other", "v1", &[]);
                world.offer("other", "v1", &[]).manifest = Download::Running;
            },
            &["delete ConfigMap apps/b", "inventory [a]"],
        ),
    ];
    check(cases, pruning);
}

#[test]
fn what_holds_data_needs_consent_and_must_be_unused() {
    let cases: &[Case] = &[
        (
            "a namespace",
            |world| {
                world.update(&[A, NAMESPACE], &[A]);
            },
            &["inventory [a, data]", "keep Namespace data: HoldsData"],
        ),
        (
            "with its annotation",
            |world| {
                world.update(&[A, NAMESPACE], &[A]);
                world.live(NAMESPACE).prunable = Some(true);
            },
            &["delete Namespace data", "inventory [a]"],
        ),
        (
            "with the policy",
            |world| {
                world.update(&[A, NAMESPACE], &[A]);
                world.policy.prune_data = true;
            },
            &["delete Namespace data", "inventory [a]"],
        ),
        (
            "with another addon's object in it",
            |world| {
                world.update(&[A, NAMESPACE], &[A]);
                world.policy.prune_data = true;
                world.offer("other", "v1", &[IN_NAMESPACE]);
            },
            &["inventory [a, data]", "keep Namespace data: StillUsed"],
        ),
        (
            "with another addon's record on it",
            |world| {
                world.update(&[A, NAMESPACE], &[A]);
                world.policy.prune_data = true;
                world.offer("other", "v1", &[]).id.namespace = "data".into();
            },
            &["inventory [a, data]", "keep Namespace data: StillUsed"],
        ),
        (
            "with a kept object in it",
            |world| {
                world.update(&[NAMESPACE, IN_NAMESPACE], &[]);
                world.policy.prune_data = true;
                world.live(IN_NAMESPACE).prunable = Some(false);
            },
            &[
                "inventory [c, data]",
                "keep ConfigMap data/c: OptedOut",
                "keep Namespace data: StillUsed",
            ],
        ),
        (
            "a CRD goes with its objects",
            |world| {
                world.update(&[CRD, WIDGET], &[]);
                world.policy.prune_data = true;
            },
            &[
                "delete Widget apps/w",
                "delete CustomResourceDefinition widgets.example.com",
                "inventory []",
            ],
        ),
        (
            "a CRD whose kind discovery lacks",
            |world| {
                world.update(&[CRD], &[]);
                world.list(WIDGET);
                world.policy.prune_data = true;
            },
            &[
                "inventory [widgets.example.com, w]",
                "Unreadable",
                "keep CustomResourceDefinition widgets.example.com: StillUsed",
            ],
        ),
    ];
    check(cases, pruning);
}

#[test]
fn a_prune_spec_reaches_beyond_the_inventory() {
    let cases: &[Case] = &[
        (
            "a selected object that no manifest has",
            |world| {
                world.update(&[A], &[A]);
                world.create(B);
                world.selected = Some(Ok(vec![A, B]));
            },
            &["delete ConfigMap apps/b", "inventory [a]"],
        ),
        (
            "one that a controller made",
            |world| {
                world.update(&[A], &[A]);
                world.create(B);
                world.selected = Some(Ok(vec![A, B]));
                world.live(B).controlled = true;
            },
            &[],
        ),
        (
            "one that is kept does not enter the inventory",
            |world| {
                world.update(&[A], &[A]);
                world.create(B);
                world.selected = Some(Ok(vec![A, B]));
                world.live(B).prunable = Some(false);
            },
            &["keep ConfigMap apps/b: OptedOut"],
        ),
        (
            "the ledger",
            |world| {
                world.update(&[A], &[A]);
                world.create(LEDGER);
                world.selected = Some(Ok(vec![LEDGER]));
            },
            &[],
        ),
        (
            "a list that fails stops all pruning",
            |world| {
                world.update(&[A, B], &[A]);
                world.selected = Some(Err("forbidden"));
            },
            &["Unreadable"],
        ),
        (
            "an entry with no selector",
            |world| {
                world.update(&[A, B], &[A]).spec.prune.kinds = vec![PruneKind::default()];
            },
            &["delete ConfigMap apps/b", "inventory [a]", "Warning"],
        ),
    ];
    check(cases, pruning);
}

#[test]
fn removal_deletes_only_what_is_the_addons_alone() {
    let cases: &[Case] = &[
        (
            "all its objects",
            |world| {
                world.install(ADDON, "v1", &[A, B]);
            },
            &[
                "Removal",
                "delete ConfigMap apps/a",
                "delete ConfigMap apps/b",
                "remove inventory",
                "remove record",
            ],
        ),
        (
            "a shared object stays",
            |world| {
                world.install(ADDON, "v1", &[A, B]);
                world.install("other", "v1", &[B]);
            },
            &[
                "Removal",
                "delete ConfigMap apps/a",
                "remove inventory",
                "remove record",
            ],
        ),
        (
            "data stays",
            |world| {
                world.install(ADDON, "v1", &[NAMESPACE]);
            },
            &[
                "Removal",
                "remove inventory",
                "remove record",
                "keep Namespace data: HoldsData",
                "Warning",
            ],
        ),
        (
            "no inventory",
            |world| {
                world.install(ADDON, "v1", &[A]);
                world.cluster.ledger.inventories.clear();
            },
            &[
                "Removal",
                "remove inventory",
                "remove record",
                "NoInventory",
            ],
        ),
        (
            "an object that cannot be read",
            |world| {
                world.install(ADDON, "v1", &[A, B]);
                world.set(B, Lookup::Unknown("forbidden".into()));
            },
            &["Unreadable"],
        ),
        (
            "another addon's damaged inventory",
            |world| {
                world.install(ADDON, "v1", &[A]);
                world.damage_inventory("other");
            },
            &["Refused"],
        ),
    ];
    check(cases, removing);
}
