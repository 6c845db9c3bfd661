//! The dry run: each planner once, in the order in which they feed each other. No writer is built.

use std::sync::Arc;

use anyhow::Result;
use futures::future::join_all;

use super::{
    identity::Identity,
    loops::{CLOUD, Entry, LOCAL_STATE, SERVICES, api_loops, authorized_keys, worker_kubelet},
    runnable::Loop,
    wiring::{self, Wiring},
};
use crate::{
    config::Settings,
    host::Host,
    kubernetes::ApiAccess,
    reconcile::{Assessment, Finding, Report, Subject},
};

/// What `run` would do.
pub async fn plan(settings: &Arc<Settings>, host: &Host) -> Report {
    let identity = match Identity::find(settings, host).await {
        Ok(identity) => identity,
        Err(error) => return unknown_identity(&error),
    };
    let api = ApiAccess::new(host.clone(), settings.kubeconfigs.clone());
    let mut others = api_loops(settings, host, &api, &identity);
    others.extend(authorized_keys(settings, host, &identity));
    let (storage, other_reports) = tokio::join!(
        plan_storage(settings, host, identity),
        join_all(others.into_iter().map(Loop::preview))
    );

    let mut report = storage.unwrap_or_else(|error| unknown_identity(&error));
    if let Some(kubelet) = worker_kubelet(settings, host) {
        report.append(kubelet.preview().await);
    }
    for part in other_reports {
        report.append(part);
    }
    report
}

fn unknown_identity(error: &anyhow::Error) -> Report {
    let detail = format!("{error:#}");
    let finding = Finding::new(&Subject::Identity, Assessment::Unknown, detail);
    Report::from_findings(vec![finding])
}

/// Every loop that leads to a running etcd.
async fn plan_storage(settings: &Arc<Settings>, host: &Host, identity: Identity) -> Result<Report> {
    if !wiring::is_needed(settings) {
        return Ok(Report::default());
    }
    let wiring = Wiring::new(settings.clone(), host.clone(), identity, None).await?;
    let mut report = plan_local_state(&wiring).await;
    report.append(plan_entries(&SERVICES, &wiring).await);
    if wiring.inventory.borrow().is_none() {
        return Ok(report);
    }
    // The cloud loop is planned again, now that it is known which volumes are mounted.
    let mut whole = plan_entries(&CLOUD, &wiring).await;
    whole.append(report);
    Ok(whole)
}

/// Finds the volumes, the members and the CAs. The cloud's part is reported only if it stops there.
pub(super) async fn plan_local_state(wiring: &Wiring) -> Report {
    let cloud = plan_entries(&CLOUD, wiring).await;
    if wiring.inventory.borrow().is_none() {
        return cloud;
    }
    plan_entries(&LOCAL_STATE, wiring).await
}

/// Entries are planned in turn, and the volumes or clusters of one entry side by side.
async fn plan_entries(entries: &[Entry], wiring: &Wiring) -> Report {
    let mut report = Report::default();
    for entry in entries {
        let mut groups = Vec::new();
        match entry {
            Entry::Single(build) => groups.push(Vec::from_iter(build(wiring))),
            Entry::PerVolume(build) => {
                for id in wiring.track_inventory() {
                    groups.push(build(wiring, id));
                }
            }
            Entry::PerCluster(build) => {
                for key in wiring.keys() {
                    groups.push(build(wiring, key));
                }
            }
        }
        for part in join_all(groups.into_iter().map(plan_in_turn)).await {
            report.append(part);
        }
    }
    report
}

async fn plan_in_turn(loops: Vec<Loop>) -> Report {
    let mut report = Report::default();
    for each in loops {
        report.append(each.preview().await);
    }
    report
}
