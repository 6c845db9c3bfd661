//! This member's static pod: its manifest, its configuration and its certificates.

mod certificates;
pub mod child;
mod plan;
mod process;
mod read;
mod render;
pub mod trial_pod;

pub use certificates::{Credential, Credentials, Holder};
pub use plan::{PodStep, RestartPod, plan_pod, restart_again};
pub use process::{pause, restart};
pub use read::{Files, exit_reason, read_files};
pub use render::{
    CLIENT_FILES, CONFIG, FILES_IN_POD, PAUSED, config, is_current, manifest, restore_tool,
    security_context,
};
