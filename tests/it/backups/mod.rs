//! Backups, restores and the database's upkeep.

mod disaster;
mod interruptions;
mod protokube;
mod quota;
mod refusals;
mod runbook;
mod s3;
mod support;

pub use support::{Runtime, old_data};
