//! The loop that takes one cluster's backups on schedule, verifies them and deletes old ones.
//!
//! The leader's agent does this. Another stands in when a backup is overdue.
//!
//! `planner` gathers the inputs, `plan` holds the pure schedule, and `actions` carries it out.
//! `job` takes one backup and `verify` tries one out; commands use those two as well. `changes`
//! stores what is written between backups.

mod actions;
mod agreement;
pub mod archive;
mod attempts;
mod changes;
mod conditions;
mod demand;
mod expiry;
mod job;
mod lineage;
mod plan;
mod planner;
mod replay_check;
mod verify;

pub use actions::BackupExecutor;
pub use changes::{ChangesPlanner, Recorder};
pub use demand::Demand;
pub use job::{BackupJob, BackupReason, REUSE_WINDOW, block_snapshots};
pub use lineage::lineage;
pub use planner::BackupPlanner;
pub use verify::Verifier;
