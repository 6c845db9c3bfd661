//! The loops that attach volumes and mount them.

use anyhow::{Context, Result};
use async_trait::async_trait;

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    config::Cloud,
    etcd::kops::member_count,
    host::HostWriter,
    model::{ClusterKey, VolumeId},
    peers::PeerFinder,
    reconcile::Subject,
    volumes::{
        attach::{
            AttachExecutor, AttachPlanner, ClusterSizes, DiskProgress, MemberLists, RequestNote,
        },
        disk::{DiskExecutor, DiskPlanner, SlotCheck},
    },
};

#[async_trait]
impl ClusterSizes for Wiring {
    async fn member_count(&self, key: &ClusterKey) -> Result<usize> {
        let store = self.backup_store(key);
        member_count(&store.context("no backup store is set")?).await
    }
}

/// `None` on metal, where the config file lists the volumes and the peers.
pub fn attach(wiring: &Wiring) -> Option<Loop> {
    let Cloud::Hosted(settings) = &wiring.settings.cloud else {
        return None;
    };
    let cloud = wiring.identity.cloud.clone()?;
    let peers = PeerFinder::new(
        cloud.clone(),
        wiring.identity.machine.address,
        wiring.peer_addresses.clone(),
        wiring.etcd.refresh.clone(),
    );
    let planner = AttachPlanner {
        host: wiring.host.clone(),
        cloud,
        cluster: wiring.cluster.clone(),
        filesystem: settings.filesystem,
        pinned: settings.pinned_volumes.clone(),
        member_lists: MemberLists::new(settings.members.clone(), Box::new(wiring.clone())),
        master: wiring.settings.master,
        states: wiring.volumes.subscribe(),
        founded: wiring.etcd.founded.subscribe(),
        local_members: wiring.local_members.subscribe(),
        writes_markers: settings.writes_tags,
        refusals: Default::default(),
        only: wiring.settings.only_key().cloned(),
        inventory: wiring.inventory.clone(),
        peers,
        progress: DiskProgress::default(),
    };
    Some(Loop::new(Subject::Volumes, planner, |planner, runtime| {
        AttachExecutor {
            cloud: planner.cloud.writer(),
            writer: runtime.writer.clone(),
            note: RequestNote::new(planner.only.as_ref()),
        }
    }))
}

/// Formats, checks, mounts and grows one volume.
pub fn disk(wiring: &Wiring, id: VolumeId) -> Vec<Loop> {
    let planner = wiring
        .discovery()
        .guard_format(id.clone(), disk_planner(wiring, &id));
    let wiring = wiring.clone();
    vec![Loop::new(
        Subject::Volume(id),
        planner,
        move |_, runtime| disk_executor(&wiring, runtime.writer.clone()),
    )]
}

/// Like [`disk`], for a volume that is to take over from the etcd pod that the guard would object to.
pub fn unguarded_disk(wiring: &Wiring, id: VolumeId) -> Loop {
    let planner = disk_planner(wiring, &id);
    let wiring = wiring.clone();
    Loop::new(Subject::Volume(id), planner, move |_, runtime| {
        disk_executor(&wiring, runtime.writer.clone())
    })
}

pub fn disk_executor(wiring: &Wiring, writer: HostWriter) -> DiskExecutor {
    let slots = SlotCheck {
        cloud: wiring.identity.cloud.clone(),
        cluster: wiring.cluster.clone(),
    };
    DiskExecutor::new(writer, slots)
}

fn disk_planner(wiring: &Wiring, id: &VolumeId) -> DiskPlanner {
    DiskPlanner::new(
        wiring.host.clone(),
        wiring.cluster.clone(),
        id.clone(),
        wiring.inventory.subscribe(),
        wiring.volumes.clone(),
    )
}
