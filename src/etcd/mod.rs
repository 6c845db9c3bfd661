//! etcd members, on five levels. Each level uses only itself and those above it in this table.
//!
//! | Level | Modules | Job |
//! |---|---|---|
//! | 1. State | `state` | Plain data: what a volume stores, agents report and a pass sees |
//! | 2. Rules | `decide` | Pure functions, with no async and no `Host` |
//! | 2. Access | `disk`, `pod`, `client`, `peer`, `scratch`, `backup::archive` | The volume, the pod, etcd, other agents, scratch space and the backup store |
//! | 3. Observation | `observe` | One look at a cluster |
//! | 4. Loops | `discover`, `controller`, `trial`, `maintenance`, `backup`, `kops` | Find this node's members, and keep each |
//! | 5. Commands | `commands`, `restore`, `objects`, `adoption`, `service` | What an operator types, and what the control plane asks |

pub mod adoption;
pub mod backup;
mod client;
mod commands;
mod controller;
mod decide;
mod discover;
mod disk;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
pub mod kops;
mod maintenance;
pub mod objects;
mod observe;
mod peer;
mod pod;
mod restore;
mod scratch;
mod service;
mod state;
mod trial;

pub use backup::{BackupExecutor, BackupPlanner};
pub use commands::{
    ClusterMembers, Inspection, MemberList, MemberRow, Rejoin, Retire, RetireStep, Start,
};
pub use controller::{Controller, EtcdExecutor, EtcdOutputs};
pub use discover::DiscoveryPlanner;
pub use disk::{AdoptionNote, kubeadm_manifest, link_stamp, pins};
pub use maintenance::{MaintenanceExecutor, MaintenancePlanner};
pub use observe::{ObservationReceiver, Observer, ObserverInputs, image_for_new_cluster};
pub use peer::{Answer, Master, PeerRoutes, PeerServer, Query, QueryHandler, ReaderClient, Roster};
pub use restore::{Prepared, Request, Restore, Wanted};
pub use service::{Cluster, Clusters};
pub use trial::{TrialExecutor, TrialPlanner};
