//! Table tests of the plan for one addon.

use std::time::Duration;

use crate::format::entry::Nodes;
use crate::observe::live::Lookup;
use crate::plan::fixture::*;
use crate::source::Download;

const WEBHOOK: &str = "ValidatingWebhookConfiguration hook";
const JOB: &str = "Job apps/once";

fn plan(world: &mut World) -> Vec<String> {
    describe(&world.plan())
}

/// Installs `A` and lets someone change it.
fn drift(world: &mut World) {
    world.up_to_date(&[A]);
    world.edit(A, "2", "scaler");
}

/// Has the world remember that the repair of `A` ended like this, several times over.
fn remember_repairs(world: &mut World, times: usize, result: Result<(), String>, ago: Duration) {
    let mut earlier = World::default();
    drift(&mut earlier);
    let job = earlier.plan().job.unwrap();
    for _ in 0..times {
        world.memory.job_ended(&job, &result, NOW - ago);
    }
}

#[test]
fn a_new_release_is_applied_and_recorded() {
    let cases: &[Case] = &[
        (
            "a first install",
            |world| {
                world.offer(ADDON, "v1", &[A]);
            },
            &[
                "Install",
                "intent [a]",
                "create ConfigMap apps/a",
                "inventory [a]",
                "record v1",
            ],
        ),
        (
            "an update applies only what differs",
            |world| {
                world.update(&[A], &[A, B]);
            },
            &[
                "Update",
                "intent [a, b]",
                "create ConfigMap apps/b",
                "inventory [a, b]",
                "record v2",
            ],
        ),
        (
            "a changed manifest under the same entry",
            |world| {
                world.install(ADDON, "v1", &[A]);
                let record = world.cluster.records[&addon_id(ADDON)].clone();
                world.offer(ADDON, "v1", &[A, B]).record = record;
            },
            &[
                "NewContent",
                "intent [a, b]",
                "create ConfigMap apps/b",
                "inventory [a, b]",
            ],
        ),
        (
            "an unread object is applied all the same",
            |world| {
                world.update(&[A], &[A]);
                world.set(A, Lookup::Unknown("forbidden".into()));
            },
            &[
                "Update",
                "intent [a]",
                "apply ConfigMap apps/a",
                "inventory [a]",
                "record v2",
            ],
        ),
        (
            "someone else's object stays out of the intent",
            |world| {
                world.create(A);
                world.replace(A);
                world.offer(ADDON, "v1", &[A, B]);
            },
            &[
                "Install",
                "intent [b]",
                "update ConfigMap apps/a",
                "create ConfigMap apps/b",
                "inventory [a, b]",
                "record v1",
            ],
        ),
        (
            "an object of client-side kubectl is adopted",
            |world| {
                world.create(A);
                world.edit(A, "1", "kubectl-client-side-apply");
                world.offer(ADDON, "v1", &[A]);
            },
            &[
                "Install",
                "adopt ConfigMap apps/a",
                "inventory [a]",
                "record v1",
            ],
        ),
        (
            "what kops installed only gets an inventory",
            |world| {
                world.up_to_date(&[A]);
                world.cluster.ledger.inventories.clear();
            },
            &["Bookkeeping", "inventory [a]"],
        ),
        (
            "an update marks nodes",
            |world| {
                world.update(&[A], &[A]).spec.needs_rolling_update = Some(Nodes::All);
            },
            &["Update", "mark All", "record v2"],
        ),
        (
            "a first install marks none",
            |world| {
                world.offer(ADDON, "v1", &[A]).spec.needs_rolling_update = Some(Nodes::All);
            },
            &[
                "Install",
                "intent [a]",
                "create ConfigMap apps/a",
                "inventory [a]",
                "record v1",
            ],
        ),
        (
            "an object of an earlier addon is left to it",
            |world| {
                world.offer("cni", "v1", &[A]);
                world.offer(ADDON, "v1", &[A, B]);
            },
            &[
                "Install",
                "intent [a, b]",
                "create ConfigMap apps/b",
                "inventory [a, b]",
                "record v1",
                "Warning",
            ],
        ),
    ];
    check(cases, plan);
}

#[test]
fn drift_is_repaired_unless_something_holds_the_repair_back() {
    let cases: &[Case] = &[
        (
            "nothing has changed",
            |world| {
                world.up_to_date(&[A]);
            },
            &[],
        ),
        (
            "a deleted object",
            |world| {
                world.up_to_date(&[A]);
                world.set(A, Lookup::Absent);
            },
            &["Drift", "create ConfigMap apps/a", "inventory [a]"],
        ),
        (
            "an edited object",
            |world| {
                drift(world);
            },
            &["Drift", "update ConfigMap apps/a", "inventory [a]"],
        ),
        (
            "the right value under another owner",
            |world| {
                world.up_to_date(&[A]);
                world.edit(A, "1", "scaler");
            },
            &["Drift", "claim ConfigMap apps/a", "inventory [a]"],
        ),
        (
            "an object that cannot be read",
            |world| {
                world.up_to_date(&[A]);
                world.set(A, Lookup::Unknown("forbidden".into()));
            },
            &["Unreadable"],
        ),
        (
            "a Job that has expired is not run again",
            |world| {
                world.up_to_date(&[JOB]);
                world.set(JOB, Lookup::Absent);
            },
            &["Bookkeeping", "inventory [once]"],
        ),
        (
            "a pause",
            |world| {
                drift(world);
                world.pause(ADDON);
            },
            &["withhold ConfigMap apps/a", "Paused"],
        ),
        (
            "too many repairs",
            |world| {
                drift(world);
                remember_repairs(world, 4, Ok(()), Duration::ZERO);
            },
            &["withhold ConfigMap apps/a", "Contested by scaler"],
        ),
        (
            "too many repairs hold back no update",
            |world| {
                world.update(&[A], &[A]);
                world.edit(A, "2", "scaler");
                remember_repairs(world, 4, Ok(()), Duration::ZERO);
            },
            &[
                "Update",
                "intent [a]",
                "update ConfigMap apps/a",
                "inventory [a]",
                "record v2",
            ],
        ),
        (
            "a repair that has just failed",
            |world| {
                drift(world);
                remember_repairs(world, 1, Err("denied".into()), Duration::ZERO);
            },
            &["Failed"],
        ),
        (
            "a repair that failed a while ago",
            |world| {
                drift(world);
                remember_repairs(world, 1, Err("denied".into()), Duration::from_secs(1));
            },
            &[
                "Drift",
                "update ConfigMap apps/a",
                "inventory [a]",
                "Failed",
            ],
        ),
    ];
    check(cases, plan);
}

#[test]
fn an_addon_is_not_finished_while_an_object_must_wait() {
    let cases: &[Case] = &[
        (
            "a kind that nothing serves",
            |world| {
                world.offer(ADDON, "v1", &[A, WIDGET]);
            },
            &[
                "Install",
                "intent [a]",
                "create ConfigMap apps/a",
                "NeedsCrd",
            ],
        ),
        (
            "a CRD that has not come in time",
            |world| {
                world.offer(ADDON, "v1", &[WIDGET]);
                let since = NOW - world.policy.crd_timeout;
                world.memory.needs_crd_since.insert(ADDON.into(), since);
            },
            &["NeedsCrd, overdue"],
        ),
        (
            "a CRD of another addon needs no wait",
            |world| {
                world.offer("crds", "v1", &[CRD]);
                world.offer(ADDON, "v1", &[WIDGET]);
            },
            &[
                "Install",
                "intent [w]",
                "create Widget apps/w",
                "inventory [w]",
                "record v1",
            ],
        ),
        (
            "a new webhook is held back",
            |world| {
                world.offer(ADDON, "v1", &[A, WIDGET, WEBHOOK]);
            },
            &[
                "Install",
                "intent [a, hook]",
                "create ConfigMap apps/a",
                "NeedsCrd",
            ],
        ),
        (
            "nothing is pruned meanwhile",
            |world| {
                world.update(&[A, B], &[A, WIDGET]);
            },
            &["NeedsCrd"],
        ),
        (
            "an object that is being deleted",
            |world| {
                world.up_to_date(&[A]);
                world.live(A).terminating = true;
            },
            &["Terminating"],
        ),
    ];
    check(cases, plan);
}

#[test]
fn an_addon_with_no_usable_manifest_is_left_alone() {
    let cases: &[Case] = &[
        (
            "a failed download",
            |world| {
                world.update(&[A], &[B]).manifest = Download::Failed("404".into());
            },
            &["Refused"],
        ),
        (
            "a running download",
            |world| {
                world.update(&[A], &[B]).manifest = Download::Running;
            },
            &["Downloading"],
        ),
        (
            "an earlier copy serves for no update",
            |world| {
                world.update(&[A], &[B]).outdated = Some("/dns.yaml".into());
            },
            &["Downloading"],
        ),
        (
            "but it serves for a repair",
            |world| {
                world.up_to_date(&[A]).outdated = Some("/dns.yaml".into());
                world.set(A, Lookup::Absent);
            },
            &["Drift", "create ConfigMap apps/a", "inventory [a]"],
        ),
        (
            "a job that still runs",
            |world| {
                drift(world);
                world.memory.running.insert(ADDON.into());
            },
            &["Applying"],
        ),
        (
            "a damaged inventory",
            |world| {
                drift(world);
                world.damage_inventory(ADDON);
            },
            &["Refused"],
        ),
        (
            "the channel that it came from cannot be read",
            |world| {
                world.update(&[A], &[B]);
                world.add_unread_channel("/channel.yaml");
            },
            &["OtherChannel"],
        ),
    ];
    check(cases, plan);
}
