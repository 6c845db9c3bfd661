//! This member's static pod: its manifest, its configuration and its certificates.

mod certificates;
mod plan;
mod read;
mod render;

pub use certificates::{Credential, Credentials, Holder};
pub use plan::{PodStep, plan_pod};
pub use read::{Files, exit_reason, read_files};
pub use render::{CLIENT_FILES, is_current};
