//! The loop that makes this master a whole control plane, by driving the host's kubeadm.
//!
//! kubeadm writes every certificate, kubeconfig and manifest. kubeboot decides which phase runs
//! when, carries the cluster's keys between the masters, and has them take turns.
//!
//! `planner` observes, with `files` and `live`. `plan` and `kubeadm_config` are pure. `execute`
//! and `kubeadm` write.

mod actions;
mod api_servers;
mod cluster_record;
mod conditions;
mod execute;
mod files;
mod images;
mod keys;
mod kubeadm;
mod kubeadm_config;
mod live;
mod paths;
mod plan;
mod planner;
mod progress;
mod retired;
mod view;

pub use api_servers::ApiServersPlanner;
pub use execute::ControlPlaneExecutor;
pub use files::etcd_cas_in_use;
pub use images::images_for_first_boot;
pub use kubeadm_config::Machine;
#[cfg(feature = "fuzzing")]
pub use kubeadm_config::invariants;
pub use planner::{ControlPlaneInputs, ControlPlanePlanner};
