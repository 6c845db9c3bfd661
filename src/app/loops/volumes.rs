//! The loops that attach volumes and mount them.

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    model::VolumeId,
    reconcile::Subject,
    volumes::disk::{DiskExecutor, DiskPlanner},
};

/// `None` on metal, where the config file lists the volumes and the peers.
#[cfg(feature = "aws")]
pub fn attach(wiring: &Wiring) -> Option<Loop> {
    use crate::{
        cloud::aws::{Ec2, Ec2Writer},
        config::Cloud,
        volumes::attach::{AttachExecutor, AttachPlanner},
    };

    let Cloud::Aws {
        filesystem,
        pinned_volumes,
    } = &wiring.settings.cloud
    else {
        return None;
    };
    let planner = AttachPlanner {
        host: wiring.host.clone(),
        ec2: Ec2::new(wiring.identity.session.as_ref()?),
        instance: wiring.identity.instance.clone()?,
        cluster: wiring.cluster.clone(),
        filesystem: *filesystem,
        pinned: pinned_volumes.clone(),
        master: wiring.settings.master,
        states: wiring.volumes.subscribe(),
        founded: wiring.etcd.founded.subscribe(),
        refresh: wiring.etcd.refresh.clone(),
        inventory: wiring.inventory.clone(),
        directory: wiring.peer_addresses.clone(),
        memory: Default::default(),
    };
    Some(Loop::new(Subject::Volumes, planner, |planner, runtime| {
        AttachExecutor {
            ec2: Ec2Writer::new(&planner.ec2),
            writer: runtime.writer.clone(),
            instance: planner.instance.id.clone(),
        }
    }))
}

#[cfg(not(feature = "aws"))]
pub fn attach(_: &Wiring) -> Option<Loop> {
    None
}

/// Formats, checks, mounts and grows one volume.
pub fn disk(wiring: &Wiring, id: VolumeId) -> Vec<Loop> {
    let planner = DiskPlanner::new(
        wiring.host.clone(),
        wiring.cluster.clone(),
        id.clone(),
        wiring.inventory.subscribe(),
        wiring.volumes.clone(),
    );
    let planner = wiring.discovery().guard_format(id.clone(), planner);
    vec![Loop::new(Subject::Volume(id), planner, |_, runtime| {
        DiskExecutor(runtime.writer.clone())
    })]
}
