//! Requests to etcd. `Endpoint` only reads, and `Admin` changes the cluster.

mod admin;
mod errors;
mod hashes;
mod leadership;
mod read;

pub use admin::Admin;
pub use errors::Refusal;
pub use hashes::Voters;
pub use leadership::hand_over_leadership;
pub use read::{Endpoint, ProbeResult, Snapshot};
