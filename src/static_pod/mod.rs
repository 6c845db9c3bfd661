//! Static pods: those that kubelet runs from its manifests directory, with or without an API server.

mod log;
mod resources;

pub use log::PodLog;
pub use resources::PodResources;
