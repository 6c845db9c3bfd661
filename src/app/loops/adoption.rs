//! The loops about members that another program runs, or ran.

use crate::{
    app::{
        runnable::Loop,
        wiring::{Wiring, listed_inventory},
    },
    etcd::adoption::{InPlacePlanner, OfferPlanner},
    reconcile::Subject,
};

fn is_ordinary_master(wiring: &Wiring) -> bool {
    wiring.settings.master && wiring.settings.etcd.kops.is_none()
}

/// Finds a member that was adopted in place. `None` except on metal.
pub fn volume(wiring: &Wiring) -> Option<Loop> {
    let listed = listed_inventory(&wiring.settings).filter(|_| is_ordinary_master(wiring))?;
    let planner = InPlacePlanner::new(
        wiring.host.clone(),
        wiring.inventory.clone(),
        listed,
        wiring.rediscover.clone(),
    );
    Some(Loop::new(Subject::Volumes, planner, |_, _| ()))
}

/// Says what an adoption would do.
pub fn offer(wiring: &Wiring) -> Option<Loop> {
    if !is_ordinary_master(wiring) {
        return None;
    }
    let asked = wiring.clone();
    let planner = OfferPlanner {
        host: wiring.host.clone(),
        cluster: wiring.cluster.clone(),
        surroundings: Box::new(move || asked.surroundings()),
        volumes: wiring.volumes.subscribe(),
        local_members: wiring.local_members.subscribe(),
        reads: Default::default(),
    };
    Some(Loop::new(Subject::Adoption, planner, |_, _| ()))
}
