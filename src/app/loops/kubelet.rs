//! The loop that starts kubelet.

use crate::{
    app::{runnable::Loop, wiring::Wiring},
    config::Settings,
    host::Host,
    kubelet::{KubeletPlanner, Masters},
    reconcile::Subject,
};

/// A master's kubelet waits for the volumes.
pub fn master_kubelet(wiring: &Wiring) -> Option<Loop> {
    if !wiring.settings.start_kubelet || !wiring.settings.master {
        return None;
    }
    let volumes = Some(wiring.volumes.subscribe());
    let masters = Masters {
        standings: wiring.etcd.standings.subscribe(),
        addresses: wiring.peer_addresses.subscribe(),
    };
    let planner = KubeletPlanner::new(wiring.host.clone(), volumes);
    Some(start(planner.among(masters)))
}

/// A worker's kubelet waits for nothing.
pub fn worker_kubelet(settings: &Settings, host: &Host) -> Option<Loop> {
    if !settings.start_kubelet || settings.master {
        return None;
    }
    Some(start(KubeletPlanner::new(host.clone(), None)))
}

fn start(planner: KubeletPlanner) -> Loop {
    Loop::new(Subject::Kubelet, planner, |_, runtime| {
        runtime.writer.clone()
    })
}
