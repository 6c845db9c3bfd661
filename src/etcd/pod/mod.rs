//! This member's static pod: its manifest, its configuration and its certificates.

mod certificates;
mod plan;
mod read;
mod render;

pub use certificates::{Credential, Credentials};
pub use plan::{PodStep, plan_pod};
pub use read::{Files, exit_reason, read_files};
pub use render::{client_files, is_current};
