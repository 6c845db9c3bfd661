//! Reports the agent's state to people and programs: the status endpoint, systemd, Events and the
//! journal.

mod client;
mod document;
pub mod events;
pub mod journal;
mod metrics;
mod server;
pub mod systemd;

pub use client::fetch;
pub use document::{Monitor, Status};
pub use server::StatusServer;
