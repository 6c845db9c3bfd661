//! etcd members: `roster` finds which this node runs, and one `controller` loop runs each.
//!
//! `cluster` makes the decisions, `member` turns a record into a pod, and `client` and `peer`
//! talk to etcd and to the other agents. The `backups` and `maintenance` loops follow what the controller sees.

mod actions;
mod addresses;
mod admin;
mod backups;
mod client;
mod cluster;
mod connections;
mod controller;
mod execute;
mod fence;
mod hashes;
mod inspect;
mod layout;
mod maintenance;
mod member;
mod observation;
mod overrides;
mod peer;
mod plan;
mod pod_log;
mod provenance;
mod record;
mod restore;
mod roster;
mod scratch;
mod survey;

pub use backups::{BackupPlanner, subject as backup_subject};
pub use controller::{EtcdInputs, EtcdOutputs, EtcdPlanner};
pub use execute::EtcdExecutor;
pub use inspect::{Inspection, MemberRow};
pub use maintenance::{MaintenanceExecutor, MaintenancePlanner, subject as maintenance_subject};
pub use overrides::{Rejoin, Start};
pub use peer::{PeerRoutes, PeerServer};
pub use record::pins;
pub use restore::{Request, Restore};
pub use roster::DiscoveryPlanner;

use crate::model::ClusterKey;

pub fn subject(key: &ClusterKey) -> String {
    format!("etcd/{key}")
}
