//! The loops of an agent that stands in for etcd-manager.

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    etcd::{
        backup::archive::BackupStoreWriter,
        kops::{ControlExecutor, ControlPlanner, DirectoryPlanner},
    },
    reconcile::Subject,
};

/// Follows kops' control files.
pub fn control(wiring: &Wiring) -> Option<Loop> {
    let key = wiring.settings.only_key()?;
    let planner = ControlPlanner {
        store: wiring.backup_store(key)?,
        cluster: wiring.cluster.clone(),
        founded: wiring.etcd.founded.subscribe(),
        spec: wiring.kops_spec.clone(),
    };
    let encryption = wiring.settings.backups.encryption;
    Some(Loop::new(
        Subject::Kops(key.clone()),
        planner,
        move |planner, runtime| {
            ControlExecutor(BackupStoreWriter::new(
                planner.store.clone(),
                &runtime.writer,
                encryption,
            ))
        },
    ))
}

/// `None` where a cloud finds the volume and the peers.
pub fn directory(wiring: &Wiring) -> Option<Loop> {
    let kops = wiring.settings.etcd.kops.as_ref()?;
    let planner = DirectoryPlanner {
        host: wiring.host.clone(),
        container: wiring.etcd_root.clone(),
        key: kops.key.clone(),
        volume: kops.data_directory.clone()?,
        address: wiring.identity.machine.address,
        grpc_port: kops.grpc_port,
        spec: wiring.kops_spec.subscribe(),
        inventory: wiring.inventory.clone(),
        peer_addresses: wiring.peer_addresses.clone(),
        refresh: wiring.etcd.refresh.clone(),
    };
    Some(Loop::new(Subject::Peers, planner, |planner, runtime| {
        runtime.writer.at(&planner.container)
    }))
}
