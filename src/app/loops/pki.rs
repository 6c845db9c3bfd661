//! The loop that settles etcd's CAs.

use kubeboot_store::Encryption;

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
    let planner = PkiPlanner {
        host: wiring.host.clone(),
        settings: wiring.settings.certificates.clone(),
        store: store.as_ref().map(|store| store.reader()),
        volumes: wiring.volumes.subscribe(),
        local_members: wiring.local_members.subscribe(),
        trusts: wiring.trusts.clone(),
        memory: Default::default(),
    };
    Some(Loop::new(Subject::Pki, planner, |planner, runtime| {
        let store = store.map(|store| store.writer(Encryption::BucketDefault));
        PkiExecutor::new(planner.host.clone(), runtime.writer.clone(), store)
    }))
}
