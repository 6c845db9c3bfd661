//! The loops that attach volumes and mount them.

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    config::Cloud,
    model::VolumeId,
    peers::PeerFinder,
    reconcile::Subject,
    volumes::{
        attach::{AttachExecutor, AttachPlanner, DiskProgress, RequestNote},
        disk::{DiskExecutor, DiskPlanner},
    },
};

/// `None` on metal, where the config file lists the volumes and the peers.
pub fn attach(wiring: &Wiring) -> Option<Loop> {
    let (filesystem, pinned, writes_markers) = match &wiring.settings.cloud {
        Cloud::Aws {
            filesystem,
            pinned_volumes,
            writes_tags,
        } => (*filesystem, pinned_volumes.clone(), *writes_tags),
        Cloud::Metal { .. } => return None,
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
        filesystem,
        pinned,
        master: wiring.settings.master,
        states: wiring.volumes.subscribe(),
        founded: wiring.etcd.founded.subscribe(),
        local_members: wiring.local_members.subscribe(),
        writes_markers,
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
    vec![Loop::new(Subject::Volume(id), planner, |_, runtime| {
        DiskExecutor(runtime.writer.clone())
    })]
}

/// Like [`disk`], for a volume that is to take over from the etcd pod that the guard would object to.
pub fn unguarded_disk(wiring: &Wiring, id: VolumeId) -> Loop {
    let planner = disk_planner(wiring, &id);
    Loop::new(Subject::Volume(id), planner, |_, runtime| {
        DiskExecutor(runtime.writer.clone())
    })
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
