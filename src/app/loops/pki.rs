//! The loop that settles etcd's CAs.

use tokio::sync::watch::Sender;

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    pki::{PkiExecutor, PkiPlanner},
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
        memory: Default::default(),
    };
    let encryption = wiring.settings.backups.encryption;
    Some(Loop::new(Subject::Pki, planner, move |planner, runtime| {
        let store = store.map(|store| store.writer(encryption.into()));
        PkiExecutor::new(
            planner.host.clone(),
            runtime.writer.at(&planner.host),
            store,
        )
    }))
}
