//! Reports the agent's state to people and programs: the status endpoint, systemd, Events and the
//! journal.

pub mod bundle;
mod client;
mod cluster;
mod document;
pub mod events;
pub mod journal;
mod metrics;
mod server;
mod settings;
pub mod systemd;

pub use client::fetch;
pub use cluster::{ClusterStatus, Profile};
pub use document::{DatedFinding, Monitor, Status};
pub use server::StatusServer;
pub use settings::{SharedSettings, shared_settings};
