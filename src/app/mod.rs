//! The only place that builds adapters and joins subsystems.
//!
//! `wiring` builds the planners. `agent` gives each an executor and runs them side by side;
//! `preview` runs each once, in order, with none.

mod agent;
mod api_loops;
mod backups;
mod identity;
mod once;
mod preview;
mod supervise;
mod wiring;

pub use agent::Agent;
pub use identity::Identity;
pub use once::until_converged;
pub use preview::{Survey, plan};
