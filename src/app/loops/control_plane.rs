//! The loops of `controlPlane`.

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    control_plane::{
        ApiServersPlanner, ControlPlaneExecutor, ControlPlaneInputs, ControlPlanePlanner, Machine,
    },
    etcd::{Clusters, backup::archive::BackupStoreWriter},
    kubernetes::ApiAccess,
    reconcile::Subject,
};

/// Drives kubeadm. `None` on a worker.
pub fn kubeadm(wiring: &Wiring) -> Option<Loop> {
    let settings = wiring.settings.control_plane.clone()?;
    if !wiring.settings.master {
        return None;
    }
    let machine = &wiring.identity.machine;
    let state_store = wiring.state_store.clone();
    let backup_store = wiring.backup_store(&"main".parse().ok()?);
    let encryption = wiring.settings.backups.encryption;
    let planner = ControlPlanePlanner::new(ControlPlaneInputs {
        host: wiring.host.clone(),
        settings,
        machine: Machine {
            node_name: machine.node_names.first()?.clone(),
            address: machine.address,
            api_name: wiring.api_name.clone()?,
        },
        state_store: state_store.as_ref().map(|store| store.reader()),
        has_backup_store: backup_store.is_some(),
        inventory: wiring.inventory.subscribe(),
        etcd: Clusters::new(&wiring.etcd),
        standings: wiring.etcd.standings.subscribe(),
        offer: wiring.etcd.offer.clone(),
    });
    Some(Loop::new(
        Subject::ControlPlane,
        planner,
        move |planner, runtime| {
            let writer = &runtime.writer;
            ControlPlaneExecutor {
                writer: writer.clone(),
                api: planner.api(),
                state_store: state_store.map(|store| store.writer(encryption.into())),
                backups: backup_store
                    .map(|store| BackupStoreWriter::new(store, writer, encryption)),
            }
        },
    ))
}

/// Finds the addresses for the API's name. A worker needs them too.
pub fn api_servers(wiring: &Wiring) -> Option<Loop> {
    wiring.settings.control_plane.as_ref()?;
    let planner = ApiServersPlanner {
        api: ApiAccess::new(wiring.host.clone(), wiring.settings.kubeconfigs.clone()),
        peer_addresses: wiring.peer_addresses.subscribe(),
        standings: wiring.etcd.standings.subscribe(),
        ready: wiring.api_servers.clone(),
    };
    Some(Loop::new(Subject::ApiServers, planner, |_, _| ()))
}
