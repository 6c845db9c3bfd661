//! Every loop, listed once for the agent and the dry run alike.
//!
//! The agent runs them side by side. A dry run plans them in this order, since each feeds the next.

mod adoption;
mod api;
mod control_plane;
mod dns;
mod etcd;
mod images;
mod kops;
mod kubelet;
mod pki;
mod ssh_keys;
mod volumes;

pub use api::api_loops;
pub use etcd::observer;
pub use kubelet::worker_kubelet;
pub use pki::authorities;
pub use ssh_keys::authorized_keys;
pub use volumes::{disk_executor, unguarded_disk};

use super::{runnable::Loop, wiring::Wiring};
use crate::model::{ClusterKey, VolumeId};

/// How to build the loops of one kind. A function gives none where the settings call for none.
#[derive(Clone, Copy)]
pub enum Entry {
    Single(fn(&Wiring) -> Option<Loop>),
    /// For each volume that this node holds.
    PerVolume(fn(&Wiring, VolumeId) -> Vec<Loop>),
    /// For each etcd cluster that has a member on this node.
    PerCluster(fn(&Wiring, ClusterKey) -> Vec<Loop>),
}

/// Asks the cloud for this node's volumes and for the other masters.
pub const CLOUD: [Entry; 3] = [
    Entry::Single(volumes::attach),
    Entry::Single(kops::directory),
    Entry::Single(adoption::volume),
];

/// All that must be known before etcd can be asked. Commands plan these too.
pub const LOCAL_STATE: [Entry; 4] = [
    Entry::Single(kops::control),
    Entry::PerVolume(volumes::disk),
    Entry::Single(etcd::discovery),
    Entry::Single(pki::authorities),
];

/// etcd, the control plane, and what they need in order to start.
pub const SERVICES: [Entry; 7] = [
    Entry::Single(adoption::offer),
    Entry::Single(images::ahead_of_need),
    Entry::PerCluster(etcd::cluster),
    Entry::Single(kubelet::master_kubelet),
    Entry::Single(control_plane::kubeadm),
    Entry::Single(control_plane::api_servers),
    Entry::Single(dns::names),
];
