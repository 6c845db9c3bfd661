//! etcd members: `roster` finds which this node runs, and one `controller` loop runs each.
//!
//! `cluster` makes the decisions, `member` turns a record into a pod, and `client` and `peer`
//! talk to etcd and to the other agents. The `backups` and `maintenance` loops follow what the controller sees.

pub mod backup;
mod client;
mod commands;
mod controller;
mod decide;
mod discover;
mod disk;
mod maintenance;
mod observe;
mod peer;
mod pod;
mod restore;
mod scratch;
mod state;

pub use backup::{BackupExecutor, BackupPlanner};
pub use commands::{Inspection, MemberRow, Rejoin, Start};
pub use controller::{EtcdInputs, EtcdOutputs, EtcdPlanner, execute::EtcdExecutor};
pub use discover::DiscoveryPlanner;
pub use disk::pins;
pub use maintenance::{MaintenanceExecutor, MaintenancePlanner};
pub use observe::ObservationReceiver;
pub use peer::{PeerRoutes, PeerServer};
pub use restore::{Request, Restore};
