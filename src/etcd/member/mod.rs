//! This node's own member: its data directory, its certificates and its static pod.

mod certificates;
mod database;
mod disk;
mod files;
mod observe;
mod pod;

pub use certificates::{Credential, Credentials};
pub use database::read_revision;
pub use disk::read_disk;
pub use files::{PodStep, plan_pod};
pub use observe::{Files, exit_reason, read_files};
pub use pod::{client_files, is_current};
