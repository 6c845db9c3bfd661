//! The loop that settles etcd's CAs.

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    cloud::StoreWriter,
    etcd,
    pki::{PkiExecutor, PkiPlanner},
    reconcile::Subject,
};

/// `None` on a worker, and where etcd runs without TLS.
pub fn authorities(wiring: &Wiring) -> Option<Loop> {
    if !wiring.settings.master || wiring.settings.etcd.plain_http {
        return None;
    }
    let planner = PkiPlanner {
        host: wiring.host.clone(),
        settings: wiring.settings.certificates.clone(),
        store: wiring.state_store(),
        pins: etcd::pins,
        volumes: wiring.volumes.subscribe(),
        local_members: wiring.local_members.subscribe(),
        trusts: wiring.trusts.clone(),
        memory: Default::default(),
    };
    Some(Loop::new(Subject::Pki, planner, |planner, runtime| {
        PkiExecutor {
            writer: runtime.writer.clone(),
            store: planner.store.as_ref().map(StoreWriter::new),
        }
    }))
}
