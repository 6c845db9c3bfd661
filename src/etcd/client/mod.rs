//! Requests to etcd. `Endpoint` only reads, and `Admin` changes the cluster. A `Session` writes keys,
//! and is used for that only on a scratch etcd.

mod admin;
mod errors;
mod hashes;
mod leadership;
mod read;
mod session;
mod watch;

pub use admin::Admin;
pub use errors::Refusal;
pub use hashes::Voters;
pub use leadership::hand_over_leadership;
pub use read::{Endpoint, ProbeResult, Snapshot};
pub use session::{Entry, Progress, Session};
pub use watch::Gap;
