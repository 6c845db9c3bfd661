//! What an agent does only where it stands in for etcd-manager, in kops' pod.
//!
//! `control` follows the control files in the backup store. `supervisor` runs etcd as a child.
//! `directory` finds the volume and the peers where no cloud does.

mod control;
mod directory;
#[cfg(any(test, feature = "fuzzing"))]
pub mod invariants;
mod supervisor;

pub use control::{ControlExecutor, ControlPlanner, member_count};
pub use directory::DirectoryPlanner;
pub use supervisor::Supervisor;
