//! etcd members: `roster` finds which this node runs, and one `controller` loop runs each.
//!
//! `cluster` makes the decisions, `member` turns a record into a pod, and `client` and `peer`
//! talk to etcd and to the other agents.

mod actions;
mod addresses;
mod client;
mod cluster;
mod controller;
mod execute;
mod inspect;
mod layout;
mod member;
mod peer;
mod plan;
mod record;
mod roster;
mod survey;

pub use controller::{EtcdInputs, EtcdOutputs, EtcdPlanner};
pub use execute::EtcdExecutor;
pub use inspect::{Inspection, MemberRow};
pub use peer::{PeerServer, Switchboard};
pub use record::pins;
pub use roster::RosterPlanner;

use crate::model::ClusterKey;

pub fn subject(key: &ClusterKey) -> String {
    format!("etcd/{key}")
}
