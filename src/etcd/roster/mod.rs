//! The loop that reads the etcd specs on the mounted volumes, and writes them from the tags.

mod observe;
mod plan;
mod protokube;
mod spec;
mod unattended;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use futures::future::join_all;
use plan::RosterCondition;
use tokio::{sync::watch, time::timeout};
use unattended::Unattended;

use super::subject;
use crate::{
    host::{FileEdit, Host, Lane},
    model::{ClusterKey, HostPath, Inventory, Mount, Ports, Seat, VolumeId, VolumeState},
    reconcile::{Plan, Planner, changed, publish},
};

/// How long a hung volume may hold up the others.
const READ_PATIENCE: Duration = Duration::from_secs(5);

pub struct RosterPlanner {
    pub host: Host,
    /// The cluster keys that have ports.
    pub known: BTreeMap<ClusterKey, Ports>,
    pub inventory: watch::Receiver<Option<Inventory>>,
    pub volumes: watch::Receiver<BTreeMap<VolumeId, VolumeState>>,
    pub seats: watch::Sender<BTreeMap<ClusterKey, Seat>>,
    pub lanes: BTreeMap<VolumeId, Lane>,
    pub links_lane: Lane,
}

impl RosterPlanner {
    async fn unattended(&self, attended: Vec<HostPath>) -> Result<Vec<Unattended>> {
        let host = self.host.clone();
        let found = timeout(READ_PATIENCE, self.links_lane.blocking(move || unattended::find(&host, &attended))).await;
        let mut found = found.ok().context("following the links to etcd's manifests hangs")??;
        // A member's controller sees to its own link.
        found.retain(|member| !self.seats.borrow().contains_key(&member.key));
        Ok(found)
    }
}

impl Planner for RosterPlanner {
    type Action = FileEdit;
    type Condition = RosterCondition;

    async fn plan(&mut self) -> Result<Plan<FileEdit, RosterCondition>> {
        let states = self.volumes.borrow_and_update().clone();
        let attended = self
            .inventory
            .borrow_and_update()
            .as_ref()
            .and_then(|inventory| unattended::all_mount_points(inventory, &states));
        let mounts: Vec<_> = states.values().filter_map(VolumeState::mount).cloned().collect();
        let lanes: Vec<_> =
            mounts.iter().map(|mount| self.lanes.entry(mount.volume.id.clone()).or_default().clone()).collect();
        let read = async |(mount, lane): (Mount, Lane)| {
            let (host, examined, known) = (self.host.clone(), mount.clone(), self.known.clone());
            let contents =
                match timeout(READ_PATIENCE, lane.blocking(move || observe::observe(&host, &examined, &known))).await {
                    Ok(contents) => contents.map_err(|error| format!("{error:#}")),
                    Err(_) => Err(format!("reading {} hangs", mount.path)),
                };
            (mount, contents)
        };
        let mut outcome = plan::plan(&join_all(mounts.into_iter().zip(lanes).map(read)).await, &self.known);
        publish(&self.seats, outcome.seats);
        if let Some(attended) = attended {
            match self.unattended(attended).await {
                Ok(found) => {
                    for Unattended { key, link, volume } in found {
                        outcome.plan.note(subject(&key), RosterCondition::Unattended { link, volume });
                    }
                }
                Err(error) => outcome.plan.note("specs", RosterCondition::Unreadable(format!("{error:#}"))),
            }
        }
        Ok(outcome.plan)
    }

    async fn triggered(&mut self) {
        tokio::select! {
            () = changed(&mut self.volumes) => {}
            () = changed(&mut self.inventory) => {}
        }
    }
}
