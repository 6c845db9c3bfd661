//! Requests to etcd. `Endpoint` only reads, and `Admin` changes the cluster.

mod admin;
mod hashes;
mod read;

pub use admin::Admin;
pub use hashes::Voters;
pub use read::*;
