//! The loop that settles etcd's CAs.

use std::sync::Arc;

use tokio::sync::watch::Sender;

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    etcd::Clusters,
    host::HostWriter,
    pki::{PkiExecutor, PkiPlanner, rotation::RotationServer},
    reconcile::Subject,
};

/// `None` on a worker, and where etcd runs without TLS.
pub fn authorities(wiring: &Wiring) -> Option<Loop> {
    if !wiring.settings.master || wiring.settings.etcd.plain_http {
        return None;
    }
    let store = wiring.state_store.clone();
    let kops = wiring.settings.etcd.kops.as_ref();
    let volumes = match kops {
        // The container's own files do not include the volumes, and kops' CAs are never on one.
        Some(_) => Sender::default().subscribe(),
        None => wiring.volumes.subscribe(),
    };
    let planner = PkiPlanner {
        host: wiring.etcd_root.clone(),
        pod_directory: kops.map(|kops| kops.pki_directory.clone()),
        settings: wiring.settings.certificates.clone(),
        store: store.as_ref().map(|store| store.reader()),
        volumes,
        local_members: wiring.local_members.subscribe(),
        trusts: wiring.trusts.clone(),
        stepped: Arc::default(),
        memory: Default::default(),
    };
    let encryption = wiring.settings.backups.encryption;
    let wiring = wiring.clone();
    Some(Loop::new(Subject::Pki, planner, move |planner, runtime| {
        answer_about_rotations(&wiring, planner, runtime.writer.clone());
        let store = store.map(|store| store.writer(encryption.into()));
        PkiExecutor::new(
            planner.host.clone(),
            runtime.writer.at(&planner.host),
            store,
        )
    }))
}

fn answer_about_rotations(wiring: &Wiring, planner: &PkiPlanner, writer: HostWriter) {
    let server = RotationServer {
        writer,
        volumes: planner.volumes.clone(),
        local_members: planner.local_members.clone(),
        trusts: planner.trusts.subscribe(),
        clusters: Clusters::new(&wiring.etcd),
        has_control_plane: wiring.settings.control_plane.is_some(),
        stepped: planner.stepped.clone(),
    };
    let handler = Arc::new(move |body: &[u8]| server.answer(body));
    wiring.etcd.rotation.send_replace(Some(handler));
}
