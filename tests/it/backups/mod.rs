//! Backups, restores and the database's upkeep.

mod disaster;
mod drill;
mod hashes;
mod hung_store;
mod interruptions;
mod protokube;
mod quota;
mod refusals;
mod runbook;
mod s3;
mod safety;
mod sharing;
mod support;

pub use support::{Runtime, old_data};
