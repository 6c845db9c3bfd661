//! The only place that builds adapters and joins subsystems.
//!
//! `loops` lists every loop once. `agent` gives each its executor and runs them side by side.
//! `preview` plans each once, in order, and builds no executor.

mod agent;
mod identity;
mod load;
mod loops;
mod once;
mod preview;
mod queries;
mod runnable;
mod stores;
mod supervise;
mod survey;
mod wiring;

pub use agent::Agent;
pub use identity::Identity;
pub use load::{has_default_file, load, load_for_kops, load_without_file, open_host, read_config};
pub use once::until_converged;
pub use preview::plan;
pub use stores::{backup_backend, backup_store, backup_store_problem};
pub use survey::Survey;
